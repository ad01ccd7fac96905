"""A run folder: its files, its lock, and the record of its epochs."""

import csv
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import filelock

from onelook.console import note
from onelook.errors import InputError, require
from onelook.io.reading import read_text, read_yaml
from onelook.io.writing import make_output_folder, write_atomically

COLUMNS = ("epoch", "box_loss", "class_loss", "dfl_loss", "lr", "AP", "AP50")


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
    extra_losses: dict[str, float] = field(default_factory=dict, hash=False)  # by column name

    def to_row(self) -> dict[str, float | None]:
        """Return the cells of `metrics.csv`, by column."""
        cells = {column: getattr(self, column.lower()) for column in COLUMNS}
        return {**cells, **self.extra_losses}

    @classmethod
    def from_row(cls, row: dict[str, str]) -> "Epoch":
        numbers = {column: float(cell) for column, cell in row.items() if cell}
        return cls(
            epoch=int(numbers["epoch"]),
            box_loss=numbers["box_loss"],
            class_loss=numbers["class_loss"],
            dfl_loss=numbers["dfl_loss"],
            lr=numbers["lr"],
            ap=numbers.get("AP"),
            ap50=numbers.get("AP50"),
            extra_losses={name: value for name, value in numbers.items() if name not in COLUMNS},
        )


def best_epoch(history: Sequence[Epoch]) -> Epoch | None:
    """Return the latest of the epochs with the highest AP."""
    validated = [epoch for epoch in history if epoch.ap is not None]
    return max(validated, key=lambda epoch: (epoch.ap, epoch.epoch), default=None)


@dataclass(frozen=True)
class Run:
    """The files that a training run writes."""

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
    def held_out(self) -> Path:
        """The list of validation images, for a data set without a val split of its own."""
        return self.folder / "held_out.json"

    @property
    def snapshot(self) -> Path:
        """The images' paths and labels, for a data set that no path gives."""
        return self.folder / "dataset.json"

    @property
    def history(self) -> list[Epoch]:
        rows = csv.DictReader(read_text(self.metrics).splitlines())
        return [Epoch.from_row(row) for row in rows]

    @property
    def ap(self) -> float:
        """The AP of the best weights."""
        return max(epoch.ap or 0.0 for epoch in self.history)


def write_history(path: Path, history: Sequence[Epoch]) -> None:
    """Write the epochs as CSV. A file that another program has locked is left for the next time."""
    rows = [epoch.to_row() for epoch in history]
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    try:
        write_atomically(path, text.getvalue())
    except InputError as error:
        if not isinstance(error.__cause__, PermissionError):
            raise
        # On Windows, a spreadsheet that shows the file locks it. That must not end a run.
        note(f"{path} is in use. Close it, and the next epoch or --resume brings it up to date.")


@contextmanager
def locked(run: Run) -> Iterator[None]:
    """Keep other processes out of the folder. The lock ends with this process, however it ends."""
    lock = filelock.FileLock(run.folder / ".lock")
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(
            f"{run.folder}: another process is training in this folder. "
            "Wait for it, stop it, or choose another folder."
        ) from None
    except OSError as error:
        raise InputError(f"{run.folder}: cannot write there ({error.strerror}).") from error
    try:
        yield
    finally:
        lock.release()


def require_empty(folder: Path) -> None:
    """Refuse a folder that holds anything but hidden files."""
    require(
        not folder.is_dir() or all(path.name.startswith(".") for path in folder.iterdir()),
        f"{folder}: the folder is not empty, and a run is never overwritten unasked. "
        f"Choose another, add --overwrite, or go on with that run: onelook train --resume {folder}",
    )


def remove_run(run: Run) -> None:
    """Delete the files that a run has written, for another to take its place. Others stay."""
    is_run = "format_version" in read_yaml(run.config)
    require(is_run, f"{run.folder}: this is not a run folder. Choose another.")
    own = [run.best, run.last, run.metrics, run.report, run.checkpoint, run.held_out, run.snapshot]
    own += run.folder.glob("metrics-until-epoch-*.csv")
    own += run.folder.glob("tensorboard/events.out.tfevents.*")
    for path in [*own, run.config]:
        path.unlink(missing_ok=True)


def make_run_folder(out: Path | None, default: Path) -> Path:
    """Create `out`, or else the first free one of `default`, `default`2, `default`3, ..."""
    if out is not None:
        require_empty(out)
        return make_output_folder(out)

    make_output_folder(default.parent)
    for number in count(1):
        folder = default if number == 1 else default.with_name(f"{default.name}{number}")
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        except OSError as error:
            message = f"{folder}: cannot create it ({error.strerror}). Choose a folder with --out."
            raise InputError(message) from error
        break
    return folder
