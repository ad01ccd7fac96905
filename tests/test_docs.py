"""Runs the manual's `sh` and `python` examples, and those of earlier releases' manuals.

Small generated files stand in for those that the examples name.
"""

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


def examples(text):
    return re.findall(r"^```(sh|python)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def pages_with_examples():
    """Each page's examples, by name. An old page that today's repeats exactly is run once."""
    pages = {page.name: examples(page.read_text("utf-8")) for page in PAGES}
    for manual in FIXTURES.glob("manual-*.md"):
        for section in manual.read_text("utf-8").split("\n## ")[1:]:
            if examples(section) not in pages.values():
                pages[f"{manual.stem} {section.split()[0]}"] = examples(section)
    return [pytest.param(found, id=name) for name, found in pages.items() if found]


@pytest.mark.parametrize("page", pages_with_examples())
def test_examples_run(page, shapes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for variable in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(variable, str(tmp_path))
    import_onnxruntime()  # with its telemetry off, before an example imports it
    shutil.copytree(shapes, "my-data")
    shutil.copytree(shapes / "images/val", "photos")
    shutil.copy(shapes / "images/val/0000.jpg", "photo.jpg")
    film("clip.mp4", [read_image(Path("photo.jpg"))] * 3)
    if not any("--out runs/mine\n" in code for _, code in page):
        shutil.copytree(FIXTURES / "run-v1", "runs/mine")

    for language, code in page:
        if language == "python":
            exec(code, {})
            continue
        for line in code.splitlines():
            program, *arguments = shlex.split(line, comments=True)
            if arguments[0] == "train" and "--resume" not in arguments:
                arguments += ["--epochs=1", "--imgsz=64"]
            elif "--epochs" in arguments:
                arguments += ["--epochs=2"]
            assert program == "onelook" and main(arguments) == 0, arguments


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\(([^)#:]+)[)#]", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_source_files_that_are_named_exist(page):
    names = re.findall(r"`(\w+(?:/\w+)+\.py)`", page.read_text("utf-8"))
    homes = (ROOT, ROOT / "src/onelook")
    assert [name for name in names if not any((home / name).exists() for home in homes)] == []
