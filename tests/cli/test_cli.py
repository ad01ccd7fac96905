import json
import subprocess
import sys

import pytest
from helpers import COMMAND, FIXTURES, run_command, write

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


def test_predict_goes_on_past_an_unreadable_file(checkpoint, photo, tmp_path):
    result = run_command(
        "predict", write(tmp_path / "bad.jpg", "404"), photo, "--model", checkpoint, "--json"
    )
    line = json.loads(result.stdout)
    assert result.returncode == 2 and "bad.jpg" in result.stderr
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


def test_a_closed_pipe_is_quiet(shared, checkpoint):
    command = [
        *COMMAND,
        "predict",
        shared / "videos/car-detection.mp4",
        "--model",
        checkpoint,
        "--json",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""


def test_help_imports_nothing_heavy():
    script = (
        "import sys, onelook.cli.main as cli; cli.make_parser().format_help(); print(*sys.modules)"
    )
    assert not {"numpy", "torch", "yaml"} & set(
        subprocess.check_output([sys.executable, "-c", script], text=True).split()
    )
