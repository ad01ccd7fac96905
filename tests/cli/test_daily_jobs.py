"""Comparing models, doubting labels, pre-labelling, strides, windows and reruns."""

import json
import os
import pty
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from helpers import COMMAND, FIXTURES, TINY, film, flags, orientation, write
from PIL import Image

import onelook
from onelook.cli.main import main
from onelook.io.images import read_image


def run(*arguments):
    return main([str(argument) for argument in arguments])


@pytest.fixture
def clip(photo, tmp_path):
    return film(tmp_path / "clip.mp4", [read_image(photo)] * 7)


def test_val_prints_the_confusion_matrix_and_compares_models(weights, shapes, tmp_path, capsys):
    assert run("val", "--model", weights, shapes) == 0
    assert "true \\ predicted" in capsys.readouterr().out
    other = FIXTURES / "run-v2/best.safetensors"
    assert run("val", shapes, "--model", weights, other, "--out", tmp_path) == 0
    assert "AP of circle" in capsys.readouterr().out
    assert (tmp_path / "report.html").read_text().count("<h2>Confusion matrix") == 2
    assert run("val", shapes, "--model", weights, "--model", other, "--json") == 0
    good, bad = json.loads(capsys.readouterr().out)
    assert good["AP"] > bad["AP"] and bad["model"] == str(other)
    counts = np.array(good["confusion"])
    assert good["per_class_recall"]["circle"] == counts[0, 0] / counts[0].sum()
    assert good["per_class_precision"]["circle"] == counts[0, 0] / counts[:, 0].sum()


def test_a_model_puts_spoiled_labels_first(detector, shapes):
    dataset = onelook.load_dataset(shapes)
    train = list(dataset.splits["train"])
    train[0] = replace(train[0], xyxy=train[0].xyxy[1:], class_ids=train[0].class_ids[1:])
    train[1] = replace(train[1], class_ids=train[1].class_ids.copy())
    train[1].class_ids[0] = (train[1].class_ids[0] + 1) % 3
    train[2] = replace(train[2], xyxy=train[2].xyxy.copy())
    train[2].xyxy[0] += (-5, -5, 5, 5)
    mistakes = detector.find_label_mistakes(replace(dataset, splits={"train": train}))
    wanted = zip(train, ("missing", "wrong class", "loose"), strict=False)
    assert {(each.path, each.kind) for each in mistakes[:3]} == {(s.path, k) for s, k in wanted}


def test_check_with_a_model_lists_and_shows_them(weights, shapes, tmp_path, capsys):
    data = shutil.copytree(shapes, tmp_path / "data")
    write(data / "labels/train/0003.txt", "")
    assert run("check", data, "--model", weights, "--json", "--out", tmp_path / "out") == 0
    worst = json.loads(capsys.readouterr().out)["label_mistakes"][0]
    assert worst["path"].endswith("train/0003.jpg") and worst["kind"] == "missing"
    assert "0003.jpg: a " in (tmp_path / "out/label-mistakes.html").read_text()


@pytest.mark.parametrize("format", ["yolo", "coco"])
def test_prelabelling_gives_a_data_set(format, weights, detector, photo, clip, tmp_path):
    (tmp_path / "in/sub").mkdir(parents=True)
    shutil.copy(photo, tmp_path / "in/sub/a.jpg")
    Image.open(photo).rotate(90, expand=True).save(tmp_path / "in/sub-a.jpg", exif=orientation(6))
    out = tmp_path / "set"
    options = ["--model", weights, "--out", out, "--format", format]
    assert run("label", tmp_path / "in", clip, *options, "--stride=3") == 0
    dataset = onelook.load_dataset(out)
    names = sorted(sample.path.stem for sample in dataset.split("all"))
    assert names == ["clip-000000", "clip-000003", "clip-000006", "sub-a", "sub-a-2"]
    assert dataset.names == detector.names and not dataset.problems
    assert detector.evaluate(dataset, "all").ap > 0.9
    assert all(Image.open(sample.path).size == (640, 480) for sample in dataset.split("all"))
    assert run("label", photo, *options) == 2


def test_options_for_one_call_and_saving(detector, photo, clip, tmp_path):
    assert detector.predict(photo, classes="triangle").class_names == ["triangle"]
    assert len(detector.predict(photo, conf=1)) == 0 and len(detector.predict(photo, iou=1)) > 5
    frames = list(detector.stream(clip, stride=3, classes=["square"]))
    assert [(found.frame, len(found)) for found in frames] == [(0, 2), (3, 2), (6, 2)]
    found = detector.predict(photo)
    found.save(tmp_path / "new/seen.png")
    assert len(found) == 5 and np.array_equal(read_image(tmp_path / "new/seen.png"), found.draw())
    for mistake in (lambda: found.save(photo), lambda: detector.predict(photo, conf=2)):
        with pytest.raises(onelook.InputError):
            mistake()


def test_overwrite_replaces_only_what_onelook_wrote(weights, shapes, photo, clip, tmp_path):
    out = tmp_path / "out"
    own = write(out / "photo.jpg", "the user's")
    saves = ["--save", "drawn", "labels", "crops", "csv"]
    commands = [
        ["predict", clip, shapes / "images/val/0000.jpg", "--model", weights, "--out", out, *saves],
        ["val", shapes, "--model", weights, "--out", out],
        ["export", weights, "--out", out / "model.onnx"],
        ["train", shapes, "--out", out / "run", "--epochs=1", *flags(TINY)],
    ]
    assert [run(*command) for command in commands] == [0] * 4
    notes = write(out / "run/notes.txt", "the user's")

    def names():  # but for those that depend on the time or on the order of scores
        paths = out.rglob("*")
        return sorted(
            p.parent if "tfevents" in p.name or "0" in p.parent.name else p for p in paths
        )

    before = names()
    commands[0].append("--imgsz=192")
    assert [run(*command, "--overwrite") for command in commands] == [0] * 4
    assert names() == before
    assert run("predict", photo, "--model", weights, "--out", out, "--overwrite") == 0
    assert run("export", weights, "--format=openvino", "--out", out, "--overwrite") == 2
    assert run("train", shapes, "--model", out / "run", "--out", out / "run", "--overwrite") == 2
    assert own.read_text() == notes.read_text() == "the user's"


def test_a_terminal_gets_a_bar_and_piped_output_stays_clean(weights, clip):
    terminal, other_end = pty.openpty()
    command = [*COMMAND, "predict", clip, "--model", weights, "--json"]
    env = {**os.environ, "TERM": "xterm"}
    lines = subprocess.check_output(command, stderr=other_end, env=env).splitlines()
    assert [json.loads(line)["frame"] for line in lines] == list(range(7))
    assert b"7/7" in os.read(terminal, 100_000)


def test_show_needs_a_screen(weights, photo, monkeypatch, capsys):
    monkeypatch.delenv("DISPLAY", raising=False)
    assert run("predict", photo, "--model", weights, "--show") == 2
    assert "--show needs" in capsys.readouterr().err


@pytest.mark.skipif(not shutil.which("xvfb-run"), reason="needs Xvfb")
def test_show_plays_a_video_to_its_end(weights, clip):
    pytest.importorskip("tkinter")
    command = ["xvfb-run", "-a", *COMMAND, "predict", clip, "--model", weights, "--show"]
    assert subprocess.check_output(command, timeout=120).count(b"frame") == 7
