import json
import os
import signal
import subprocess
import sys

import pytest
from helpers import COMMAND, FIXTURES, write

from onelook.cli.main import main

WEIGHTS = FIXTURES / "run-v1/best.safetensors"


def test_the_demo_learns_and_says_what_to_do_next(tmp_path, capsys):
    assert main(["demo", "--out", str(tmp_path)]) == 0
    assert "onelook train" in capsys.readouterr().out and list(tmp_path.glob("seen/*.jpg"))
    assert (
        main(
            [
                "val",
                str(tmp_path / "shapes"),
                "--model",
                str(tmp_path / "run/best.safetensors"),
                "--json",
            ]
        )
        == 0
    )
    assert json.loads(capsys.readouterr().out)["AP50"] >= 0.8


@pytest.mark.parametrize(
    ("line", "word"),
    [
        ("train nowhere", "nowhere"),
        ("train {data} --epochs 0", "epochs"),
        ("train {data} --epochs many", "many"),
        ("train {data} --epoch 3", "--epoch"),
        ("train {data} --model q", "no such model"),
        ("train {data} --device 99", "99"),
        ("train --resume {data}", "config.yaml"),
        ("train", "data set"),
        ("val {data} --model {data}/data.yaml", "a model is"),
        ("val {data} --model {weights} --split test", "test"),
        ("predict missing.jpg --model {weights}", "missing.jpg"),
        ("predict {data} --model n", "untrained"),
        ("predict {data} --model {weights} --out {data}/data.yaml/seen", "cannot write"),
        ("export {weights} --format tflite", "tflite"),
        ("check {weights}", "data.yaml"),
    ],
)
def test_a_mistake_gets_one_message_and_status_2(shapes, capsys, line, word):
    assert main([part.format(data=shapes, weights=WEIGHTS) for part in line.split()]) == 2
    output = capsys.readouterr()
    assert not output.out and len(output.err.splitlines()) == 1 and word in output.err


def test_predict_goes_on_past_an_unreadable_file(weights, photo, tmp_path, capsys):
    bad = write(tmp_path / "bad.jpg", "404")
    assert main(["predict", str(bad), str(photo), "--model", str(weights), "--json"]) == 2
    output = capsys.readouterr()
    line = json.loads(output.out)
    assert f"{bad}: this is not an image" in output.err
    assert (line["source"], line["frame"], line["width"], line["height"]) == (
        str(photo),
        0,
        640,
        480,
    )
    assert line["detections"][0].keys() == {"class_id", "name", "score", "xyxy"}


def test_val_and_check_print_tables_or_json(shapes, tmp_path, capsys):
    for arguments in (["val", shapes, "--model", WEIGHTS, "--out", tmp_path], ["check", shapes]):
        assert main(list(map(str, arguments))) == 0 and "triangle" in capsys.readouterr().out
        assert main([*map(str, arguments), "--json"]) == 0 and json.loads(capsys.readouterr().out)
    assert (tmp_path / "report.html").exists() and json.loads(
        (tmp_path / "detections.json").read_text()
    )


def test_one_image_gets_a_table_and_several_a_line_each(weights, photo, capsys):
    assert main(["predict", str(photo), "--model", str(weights)]) == 0
    summary, header, *rows = capsys.readouterr().out.splitlines()
    assert "640x480" in summary and "2 circle" in summary
    assert header.split() == ["class", "score", "x1", "y1", "x2", "y2"] and len(rows) == 5
    assert main(["predict", str(photo), str(photo), "--model", str(weights)]) == 0
    assert capsys.readouterr().out.splitlines() == [summary] * 2


def run_into_closed_pipe(*arguments):
    reader, writer = os.pipe()
    os.close(reader)
    try:
        return subprocess.run([*COMMAND, *arguments], stdout=writer, stderr=writer, timeout=120)
    finally:
        os.close(writer)


def test_a_closed_pipe_stops_printing_but_not_saving(weights, photo, tmp_path):
    write(tmp_path / "in/0.jpg", "404")
    for number in range(1, 40):
        write(tmp_path / f"in/{number}.jpg", photo.read_bytes())
    arguments = ["predict", tmp_path / "in", "--model", weights, "--json"]
    assert run_into_closed_pipe(*arguments).returncode == 141
    assert run_into_closed_pipe(*arguments, "--out", tmp_path / "out").returncode == 2
    assert len(list(tmp_path.glob("out/*.jpg"))) == 39


@pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell")
def test_closed_standard_streams(shapes):
    def check(redirection, *arguments):
        shell = ["sh", "-c", f'"$@" {redirection}', "sh"]
        return subprocess.run([*shell, *COMMAND, "check", *arguments], capture_output=True)

    without_output = check(">&-", shapes)
    assert without_output.returncode == 0 and b"Traceback" not in without_output.stderr
    without_errors = check("2>&-", "nowhere", "--json")
    assert (without_errors.returncode, without_errors.stdout) == (2, b"")


@pytest.mark.skipif(sys.platform == "win32", reason="there is no SIGHUP")
@pytest.mark.parametrize(("handler", "status"), [(signal.SIG_DFL, 130), (signal.SIG_IGN, 0)])
def test_a_hangup_stops_tidily_unless_under_nohup(monkeypatch, handler, status):
    monkeypatch.setattr("onelook.cli.check.run", lambda **_: signal.raise_signal(signal.SIGHUP))
    before = signal.signal(signal.SIGHUP, handler)
    try:
        assert main(["check", "data"]) == status
        assert signal.getsignal(signal.SIGHUP) == handler
    finally:
        signal.signal(signal.SIGHUP, before)


def test_help_imports_nothing_heavy():
    script = (
        "import sys, onelook.cli.main as cli; cli.make_parser().format_help(); print(*sys.modules)"
    )
    assert not {"numpy", "torch", "yaml"} & set(
        subprocess.check_output([sys.executable, "-c", script], text=True).split()
    )
