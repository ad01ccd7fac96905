"""A folder imports only from those before it, and only some may import PyTorch when they load."""

import ast
from pathlib import Path

import pytest

import onelook

ORDER = """
errors console options machine parallel
structures io datasets models weights augment losses tasks backends evaluation inference export
training compression serving cli
""".split()
WITHOUT_TORCH = (
    "structures",
    "io",
    "datasets",
    "tasks",
    "evaluation",
    "inference",
    "serving",
    "cli",
)
ROOT = Path(onelook.__file__).parent


def imports_of(layer):
    """(file, dotted name as a list, whether the import runs when the file loads)."""
    for path in [*ROOT.glob(f"{layer}.py"), *ROOT.glob(f"{layer}/**/*.py")]:
        tree = ast.parse(path.read_text("utf-8"))
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom):
                yield path.name, node.module.split("."), node in tree.body
            elif isinstance(node, ast.Import):
                for alias in node.names:
                    yield path.name, alias.name.split("."), node in tree.body


def test_every_folder_and_module_has_its_place():
    found = {path.stem for path in ROOT.glob("[a-z]*.py")}
    found |= {path.parent.name for path in ROOT.glob("*/__init__.py")}
    assert found == set(ORDER)


@pytest.mark.parametrize("layer", ORDER)
def test_imports_run_one_way(layer):
    allowed = ORDER[: ORDER.index(layer) + 1]
    for file, (package, *rest), on_load in imports_of(layer):
        assert package != "ultralytics", file
        assert not (package == "torch" and on_load and layer in WITHOUT_TORCH), file
        assert package != "onelook" or not rest or rest[0] in allowed, (file, rest)
