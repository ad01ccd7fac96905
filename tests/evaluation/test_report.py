"""The report, and what `onelook val` prints and saves."""

import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import detections, picture, random_boxes

from onelook import Dataset, InputError, Sample, load_dataset
from onelook.cli.main import main
from onelook.cli.val import run
from onelook.evaluation.evaluator import Evaluator
from onelook.evaluation.report import page
from onelook.evaluation.report.page import TrainingRecord, write_report
from onelook.evaluation.report.pictures import AugmentedSample

CHROMIUM_OPTIONS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
CAT = np.float32([[150, 10, 190, 50]])


def report_of(folder, sample, found, training=None):
    names = list(found.names)
    dataset = Dataset(folder, "YOLO", names, {"val": [sample]}, [])
    evaluation = Evaluator(dataset, "val", names).score([found])
    write_report(folder / "report.html", {"model": evaluation}, training)
    return (folder / "report.html").read_text("utf-8")


def test_names_stay_text_in_a_browser(tmp_path):
    script = "</svg><script>document.title='ran'</script>"
    names = ["<b>", script, '" onclick="x', "猫", *map(str, range(76))]
    class_ids = np.arange(len(names)).repeat(2)
    xyxy = random_boxes(np.random.default_rng(0), len(class_ids))
    sample = Sample(picture(tmp_path / "&lt;i.jpg"), 200, 100, xyxy, class_ids)
    scores = np.linspace(0.9, 0.5, len(names))
    found = detections(xyxy[::2] + 1, scores, np.roll(class_ids, 1)[::2], names)
    html = report_of(tmp_path, sample, found)
    assert "<script" not in html and 'onclick="' not in html
    assert 'href="http' not in html and "data:image/jpeg" in html

    browser = shutil.which("chromium")
    if not browser:
        pytest.skip("needs Chromium on the PATH")
    command = [browser, *CHROMIUM_OPTIONS, f"--user-data-dir={tmp_path / 'profile'}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        command.append("--no-sandbox")
    command += ["--dump-dom", (tmp_path / "report.html").as_uri()]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True)
    dom = done.stdout
    assert "<bdi>&lt;b&gt;</bdi>" in dom and "&amp;lt;i.jpg" in dom and "<title>onelook" in dom
    assert dom.count("<polygon") == len(names)


def test_a_flood_of_false_positives_is_drawn_in_part_and_says_so(tmp_path):
    sample = Sample(picture(tmp_path / "a.jpg"), 200, 100, CAT, np.array([0]))
    xyxy = random_boxes(np.random.default_rng(0), 1000)
    found = detections(xyxy, np.linspace(0.9, 0.5, 1000), np.zeros(1000), ["cat"])
    html = report_of(tmp_path, sample, found)
    assert "1000 false positives (the 300 with the highest scores are drawn)" in html
    assert html.count('<g class="false-positive') == 2 * 300  # in both galleries


def test_difficult_objects_are_drawn_as_ignored(tmp_path):
    xyxy = np.float32([[0, 0, 40, 40], [50, 0, 90, 40], [100, 0, 140, 40]])
    difficult = np.array([False, True, True])
    path = picture(tmp_path / "a.jpg")
    sample = Sample(path, 200, 100, xyxy, np.zeros(3, int), difficult=difficult)
    html = report_of(tmp_path, sample, detections(xyxy[1], [0.9], [0], ["cat"]))
    assert "a.jpg: 1 object, 1 false negative, 0 false positives" in html
    kinds = ("ignored", "false-negative", "false-positive", "true-positive")
    assert [html.count(f'<g class="{kind}') for kind in kinds] == [2, 1, 0, 0]


def test_an_image_that_changed_after_the_evaluation_is_not_shown(detector, photo, tmp_path):
    path = Path(shutil.copy(photo, tmp_path))
    sample = Sample(path, 640, 480, CAT, np.array([0]))
    evaluation = detector.evaluate(Dataset(tmp_path, "YOLO", detector.names, {"val": [sample]}, []))
    assert evaluation.detections[0].draw().shape == (480, 640, 3)
    picture(path, (640, 480))
    with pytest.raises(InputError, match="changed"):
        evaluation.detections[0].draw()
    write_report(tmp_path / "report.html", {"model": evaluation})
    html = (tmp_path / "report.html").read_text("utf-8")
    assert "has changed or gone" in html and "data:image/jpeg" not in html


def test_a_training_run_adds_its_curves_samples_and_settings(tmp_path):
    losses = {"box_loss": 2.0, "class_loss": 3.0, "dfl_loss": 1.0, "extra_losses": {}}
    epochs = [
        SimpleNamespace(epoch=1, ap=None, ap50=None, **losses),
        SimpleNamespace(epoch=2, ap=0.25, ap50=0.5, **losses),
    ]
    augmented = AugmentedSample(np.zeros((100, 200, 3), np.uint8), CAT, np.array([0]))
    record = TrainingRecord(epochs, {"out": "<runs>", "minutes": None}, [augmented])
    sample = Sample(picture(tmp_path / "a.jpg"), 200, 100, CAT, np.array([0]))
    html = report_of(tmp_path, sample, detections(CAT, [0.9], [0], ["cat"]), record)
    assert 'points="225.0,0.0 450.0,0.0 "' in html  # the class loss, at the top of its chart
    assert 'points="450.0,110.0 "' in html  # the one AP, at half of AP50
    assert html.count('<g class="label') == 1
    assert "out: &lt;runs&gt;" in html and "minutes" not in html


def val(data, weights, *options):
    return main(["val", str(data), "--model", str(weights), "--device", "cpu", *map(str, options)])


def test_val_prints_the_best_threshold(shapes, weights, capsys):
    assert val(shapes, weights, "--json") == 0
    summary = json.loads(capsys.readouterr().out)
    confusion = np.array(summary["confusion"])
    assert summary["recall"] == pytest.approx(confusion.trace() / confusion[:-1].sum())
    assert summary["precision"] == pytest.approx(confusion.trace() / confusion[:, :-1].sum())
    assert val(shapes, weights) == 0
    assert f"Best F1 {summary['F1']:.4f} at conf {summary['conf']:g}" in capsys.readouterr().out


def test_two_commands_into_one_folder_keep_all_four_files(shapes, weights, tmp_path, monkeypatch):
    both_are_writing = Barrier(2, timeout=120)

    def write_together(*arguments):
        both_are_writing.wait()
        write_report(*arguments)

    monkeypatch.setattr(page, "write_report", write_together)
    with ThreadPoolExecutor(2) as pool:
        options = {"data": str(shapes), "models": [str(weights)], "out": str(tmp_path)}
        jobs = [pool.submit(run, split=split, device="cpu", **options) for split in ("val", "all")]
        for job in jobs:
            job.result()
    saved = sorted(path.name for path in tmp_path.glob("[!.]*"))
    assert saved == ["detections-2.json", "detections.json", "report-2.html", "report.html"]
    counts = {len(json.loads((tmp_path / name).read_text())) for name in saved[:2]}
    assert len(counts) == 2
    assert all((tmp_path / name).read_text("utf-8").endswith("</html>") for name in saved[2:])


def test_results_saved_inside_a_data_set_are_not_read_as_data(shapes, weights, tmp_path):
    data = shutil.copytree(load_dataset(shapes).root, tmp_path / "data")
    before = load_dataset(data)
    assert val(data, weights, "--out", data) == 0
    after = load_dataset(data)
    assert (repr(after), after.notes, after.problems) == (repr(before), before.notes, [])
    marked = (data / ".onelook-output").read_text().split()
    assert marked == ["report.html", "detections.json"]
