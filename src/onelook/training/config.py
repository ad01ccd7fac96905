"""A run's `config.yaml`: every setting as it was used, and which of them the recipe filled in."""

import os
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from onelook.console import note
from onelook.errors import InputError, require
from onelook.io.reading import read_yaml
from onelook.io.writing import write_atomically
from onelook.training import format1
from onelook.training.run import Run
from onelook.training.settings import TrainSettings
from onelook.weights.storage import FORMAT_VERSION

PATHS = ("data", "model", "teacher", "unlabelled")
FROM_RECIPE_COMMENT = """
# What the recipe filled in. With --config, a setting that still has this value is worked out anew.
"""


@dataclass(frozen=True)
class Config:
    """What a run wrote, or a hand-written file with some of the settings."""

    settings: dict[str, object] = field(default_factory=dict)
    from_recipe: dict[str, object] = field(default_factory=dict)
    data: object = None
    format_version: int = FORMAT_VERSION

    def chosen(self) -> dict[str, object]:
        """Return the settings that a person chose, which includes any edited since the run."""
        return {
            name: value
            for name, value in self.settings.items()
            if name not in self.from_recipe or value != self.from_recipe[name]
        }


def read_config(path: Path, overridden: Collection[str] = ()) -> Config:
    """Read a config. Paths follow a project that has moved, but for those in `overridden`."""
    values = read_yaml(path, typed=True)
    version = values.pop("format_version", FORMAT_VERSION)
    require(
        version in range(1, FORMAT_VERSION + 1),
        f"{path}: a newer onelook wrote it. Upgrade onelook.",
    )
    from_recipe = values.pop("from_recipe", None) or {}
    if not isinstance(from_recipe, dict):
        raise InputError(f"{path}: `from_recipe` must map settings to values. Undo the edit.")

    written_in = values.pop("run_folder", None)
    for name in PATHS:
        if name in values and name not in overridden and isinstance(written_in, str):
            values[name] = _follow_move(name, values[name], Path(written_in), path.parent)

    data = values.pop("data", None)
    if version == 1:
        from_recipe = format1.values_from_recipe(values)
    return Config(values, from_recipe, data, version)


def _follow_move(name: str, value: object, old_folder: Path, new_folder: Path) -> object:
    """If a run was copied or moved together with a file that it names, name the file's copy."""
    new_folder = Path(os.path.abspath(new_folder))
    if new_folder == old_folder or not isinstance(value, str) or not os.path.isabs(value):
        return value
    try:
        moved = os.path.normpath(new_folder / os.path.relpath(value, old_folder))
    except ValueError:  # on another drive
        moved = value
    if moved != value and os.path.exists(moved):
        note(f"The run has moved from {old_folder} with its {name}, which is read from {moved}.")
        return moved
    note(f"The run has moved from {old_folder}. Its {name} is still read from {value}.")
    return value


def write_config(
    run: Run, data: Path | None, settings: TrainSettings, from_recipe: dict[str, object]
) -> None:
    document = {
        "format_version": FORMAT_VERSION,
        "run_folder": os.path.abspath(run.folder),
        "data": str(data) if data else None,
        **settings.to_dict(),
    }
    text = yaml.safe_dump(document, sort_keys=False, allow_unicode=True)
    text += FROM_RECIPE_COMMENT
    text += yaml.safe_dump({"from_recipe": from_recipe}, sort_keys=False, default_flow_style=None)
    write_atomically(run.config, text)
