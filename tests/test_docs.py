"""Runs the `sh` and `python` examples of the README and the docs, on small stand-ins for the files that they name."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from helpers import FIXTURES, film

from onelook.backends.runtimes import import_onnxruntime
from onelook.cli.main import main
from onelook.io.images import read_image

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    return re.findall(
        r"^```(sh|python)\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL
    )


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, shapes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    import_onnxruntime()  # with its telemetry off, before an example imports it
    shutil.copytree(shapes, "my-data")
    shutil.copytree(shapes / "images/val", "photos")
    film(
        "clip.mp4", [read_image(shutil.copy(shapes / "images/val/0000.jpg", Path("photo.jpg")))] * 3
    )
    if "--out runs/mine\n" not in page.read_text("utf-8"):
        shutil.copytree(FIXTURES / "run-v1", "runs/mine")
    for language, code in examples(page):
        if language == "python":
            exec(code, {})
            continue
        for program, *arguments in (shlex.split(line, comments=True) for line in code.splitlines()):
            if arguments[0] == "train" and "--resume" not in arguments:
                arguments += ["--epochs=1", "--imgsz=64"]
            elif "--epochs" in arguments:
                arguments += ["--epochs=2"]
            assert program == "onelook" and main(arguments) == 0, arguments


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\(([^)#:]+)[)#]", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
