"""A run folder: its files, and the record of its epochs."""

import csv
import io
from collections.abc import Sequence
from dataclasses import astuple, dataclass, fields
from itertools import count
from pathlib import Path
from typing import Any

import yaml

from onelook.console import note
from onelook.errors import InputError, require
from onelook.io.reading import read_text, read_yaml
from onelook.io.writing import make_output_folder, write_atomically
from onelook.weights.storage import FORMAT_VERSION


@dataclass(frozen=True)
class Epoch:
    """A row of `metrics.csv`. An epoch that was not validated has no AP."""

    epoch: int  # from 1
    box_loss: float
    class_loss: float
    dfl_loss: float
    lr: float
    ap: float | None = None
    ap50: float | None = None


@dataclass(frozen=True)
class Run:
    folder: Path

    @property
    def best(self) -> Path:
        return self.folder / "best.safetensors"

    @property
    def last(self) -> Path:
        return self.folder / "last.safetensors"

    @property
    def metrics(self) -> Path:
        return self.folder / "metrics.csv"

    @property
    def config(self) -> Path:
        return self.folder / "config.yaml"

    @property
    def report(self) -> Path:
        return self.folder / "report.html"

    @property
    def checkpoint(self) -> Path:
        return self.folder / "resume.safetensors"

    @property
    def history(self) -> list[Epoch]:
        _, *rows = csv.reader(read_text(self.metrics).splitlines())
        return [
            Epoch(int(row[0]), *(float(cell) if cell else None for cell in row[1:])) for row in rows
        ]  # type: ignore[arg-type]

    @property
    def ap(self) -> float:
        """Of the best weights."""
        return max(epoch.ap or 0.0 for epoch in self.history)

    def write_history(self, history: Sequence[Epoch]) -> None:
        text = io.StringIO()
        header = [column.name.replace("ap", "AP") for column in fields(Epoch)]
        csv.writer(text, lineterminator="\n").writerows([header, *map(astuple, history)])
        try:
            write_atomically(self.metrics, text.getvalue())
        except InputError as error:
            if not isinstance(error.__cause__, PermissionError):
                raise
            # On Windows, a spreadsheet that shows the file locks it. That must not end a run.
            note(
                f"{self.metrics} is in use. Close it, and the next epoch or --resume brings it up to date."
            )

    def write_config(self, data: str, settings: dict[str, Any]) -> None:
        document = {"format_version": FORMAT_VERSION, "data": data, **settings}
        write_atomically(self.config, yaml.safe_dump(document, sort_keys=False, allow_unicode=True))


def read_config(path: Path) -> dict[str, Any]:
    """The settings in a run's `config.yaml`, or in a hand-written file with some of them."""
    values = read_yaml(path, typed=True)
    version = values.pop("format_version", FORMAT_VERSION)
    require(
        version in range(1, FORMAT_VERSION + 1),
        f"{path}: a newer onelook wrote it. Upgrade onelook.",
    )
    return values


def claim_folder(out: Path | None, default: Path) -> Run:
    """An empty folder for a new run: `out`, or else the first free one of `default`, `default`2, ..."""
    if out is not None:
        require(
            not out.is_dir() or all(path.name.startswith(".") for path in out.iterdir()),
            f"{out}: the folder is not empty, and a run is never overwritten. "
            f"Choose another, or go on with that run: onelook train --resume {out}",
        )
        return Run(make_output_folder(out))
    make_output_folder(default.parent)
    for number in count(1):
        folder = default.with_name(f"{default.name}{number if number > 1 else ''}")
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        except OSError as error:
            raise InputError(
                f"{folder}: cannot create it ({error.strerror}). Choose a folder with --out."
            ) from error
        break
    return Run(folder)
