"""A folder imports only from those before it, and only some may import PyTorch when they load."""

import ast
from pathlib import Path

import pytest

import onelook

ORDER = (
    "core datasets model kernels loss augment graphs engines evaluation inference outputs shipping report training cli"
)
FOLDERS = ORDER.split()
WITHOUT_TORCH = ("core", "datasets", "evaluation", "inference", "outputs", "report", "cli")
ROOT = Path(onelook.__file__).parent


def imports_of(folder):
    for path in (ROOT / folder).glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for name in [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]:
                    yield path.name, name.split(".")


def test_every_folder_has_its_place():
    assert {path.parent.name for path in ROOT.glob("*/__init__.py")} == set(FOLDERS)


@pytest.mark.parametrize("folder", FOLDERS)
def test_imports_run_one_way(folder):
    for file, (package, *rest) in imports_of(folder):
        assert package != "ultralytics", file
        assert package != "torch" or folder not in WITHOUT_TORCH, file
        assert package != "onelook" or not rest or rest[0] in FOLDERS[: FOLDERS.index(folder) + 1], (file, rest)
