import os
import shutil
import subprocess

import numpy as np
import pytest
from helpers import detections, picture, random_boxes

from onelook import Dataset, Sample
from onelook.evaluation.evaluator import Evaluator
from onelook.evaluation.report.page import write_report


@pytest.mark.parametrize(
    "names",
    [
        ["<b>"],
        ["<b>", "</svg><script>document.title='ran'</script>", "=1+1", "猫", *map(str, range(76))],
    ],
)
def test_names_stay_text_in_a_browser(tmp_path, names):
    rng, class_ids = np.random.default_rng(0), np.arange(len(names)).repeat(2)
    sample = Sample(
        picture(tmp_path / "&lt;i.jpg"), 200, 100, random_boxes(rng, len(class_ids)), class_ids
    )
    benchmark = Evaluator(Dataset(tmp_path, "YOLO", names, {"val": [sample]}, []), "val", names)
    found = detections(
        sample.xyxy[::2] + 1, np.linspace(0.9, 0.5, len(names)), np.roll(class_ids, 1)[::2], names
    )
    write_report(tmp_path / "report.html", benchmark.score([found]), "model")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "<script" not in page and 'href="http' not in page and "data:image/jpeg" in page

    if not (browser := shutil.which("chromium")):
        pytest.skip("needs Chromium on the PATH")
    options = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
    ]
    options += [
        "--disable-component-update",
        "--disable-sync",
        f"--user-data-dir={tmp_path / 'profile'}",
    ]
    options += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [browser, *options, "--dump-dom", (tmp_path / "report.html").as_uri()]
    dom = subprocess.run(
        command, capture_output=True, encoding="utf-8", timeout=120, check=True
    ).stdout
    assert "<bdi>&lt;b&gt;</bdi>" in dom and "&amp;lt;i.jpg" in dom and "<title>onelook" in dom
    assert dom.count("<polygon") == len(names)


def test_a_flood_of_false_alarms_is_drawn_in_part_and_says_so(tmp_path):
    rng = np.random.default_rng(0)
    sample = Sample(
        picture(tmp_path / "a.jpg"), 200, 100, np.float32([[150, 10, 190, 50]]), np.array([0])
    )
    benchmark = Evaluator(Dataset(tmp_path, "YOLO", ["cat"], {"val": [sample]}, []), "val", ["cat"])
    found = detections(
        random_boxes(rng, 1000), np.linspace(0.9, 0.5, 1000), np.zeros(1000), ["cat"]
    )
    write_report(tmp_path / "report.html", benchmark.score([found]), "model")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert (
        "1000 false (the surest 300 are drawn)" in page and page.count('<g class="false') == 2 * 300
    )
