"""A user's script gets its keywords checked by mypy, and completed from the signature."""

import inspect
import re
from pathlib import Path

import pytest
from helpers import write

import onelook

SCRIPT = """\
from pathlib import Path
import onelook

run = onelook.train(Path("data"), model=Path("a.pt"), epochs=3, device=[0, 1], out="runs/a")
found = onelook.Detector(model=run.best, conf=0.5, device=0, classes=["cat"]).predict("a.jpg")
onelook.export_model(run.best, "a.onnx", format="onnx", nms=True).path.unlink()
onelook.train("data", epoch=3)  # wrong
onelook.train("data", optimizer="adam")  # wrong
onelook.Detector("a.pt", conf="high")  # wrong
onelook.export_model("a.pt", format="tflite")  # wrong
onelook.trian("data")  # wrong
"""


def test_mypy_finds_exactly_the_wrong_calls(tmp_path, monkeypatch):
    mypy = pytest.importorskip("mypy.api")
    monkeypatch.setenv("MYPYPATH", str(Path(onelook.__file__).parents[1]))
    # Following imports into PyTorch would take a minute, and the keywords do not depend on it.
    options = ["--no-site-packages", "--ignore-missing-imports", "--follow-imports=silent"]
    script = write(tmp_path / "script.py", SCRIPT)
    report = mypy.run([*options, f"--cache-dir={tmp_path}", "--config-file=", str(script)])[0]
    wrong = {number for number, line in enumerate(SCRIPT.splitlines(), 1) if "# wrong" in line}
    assert set(map(int, re.findall(r"script.py:(\d+): error", report))) == wrong, report


def test_signatures_list_the_keywords():
    assert {"data", "epochs", "lr", "mosaic"} <= inspect.signature(onelook.train).parameters.keys()
    assert {"model", "conf", "engine"} <= inspect.signature(onelook.Detector).parameters.keys()
    assert {"out", "format"} <= inspect.signature(onelook.export_model).parameters.keys()
