"""What every reader gives."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from onelook.errors import InputError, place
from onelook.structures.boxes import Array


@dataclass(frozen=True, slots=True, eq=False)
class Sample:
    """One image and its objects, in pixels of the upright image."""

    path: Path
    width: int
    height: int
    xyxy: Array  # (N, 4) float32
    class_ids: Array  # (N,) int64, into Dataset.names
    polygons: tuple[
        tuple[Array, ...], ...
    ] = ()  # empty, or for each object the (P, 2) parts of its outline
    areas: Array | None = (
        None  # (N,) as COCO files state them; they sort objects into small, medium and large
    )
    crowd_xyxy: Array = field(
        default_factory=lambda: np.zeros((0, 4), np.float32)
    )  # evaluation ignores these
    crowd_class_ids: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    image_id: int | str | None = None  # as a COCO file states it
    difficult: Array | None = None  # (N,) bool; trained on, but evaluation ignores them


@dataclass(frozen=True, slots=True)
class Problem:
    path: Path
    line: int | None
    message: str

    def __str__(self) -> str:
        return f"{place(self.path, self.line)}: {self.message}"

    @classmethod
    def from_error(cls, path: Path, error: InputError) -> "Problem":
        return cls(path, None, f"{str(error).removeprefix(f'{path}: ')} The image is left out.")


@dataclass(frozen=True, slots=True, eq=False)
class Dataset:
    root: Path
    format: str  # "YOLO", "COCO" or "Pascal VOC"
    names: list[str]
    splits: dict[str, list[Sample]]  # of "train", "val" and "test", those that have images
    problems: list[Problem]  # what was left out or repaired
    notes: list[str] = field(default_factory=list)  # what was assumed
    category_ids: dict[str, int] = field(
        default_factory=dict
    )  # class name -> its id in a COCO file
    source: Path | None = None  # the folder or file that it was loaded from
    is_held_out: bool = False  # the val split was taken from the training images

    def split(self, name: str) -> list[Sample]:
        """One split's samples, or with "all", every image once."""
        if name == "all":
            return list(
                {
                    sample.path: sample for samples in self.splits.values() for sample in samples
                }.values()
            )
        if name not in self.splits:
            raise InputError(
                f"{self.root}: it has no '{name}' split, only {', '.join(self.splits)}."
            )
        return self.splits[name]

    def remarks(self, most: int = 5) -> list[str]:
        """What a user should hear before work on this data set starts."""
        lines = [*self.notes, *map(str, self.problems[:most])]
        if len(self.problems) > most:
            lines.append(
                f"... and {len(self.problems) - most} more problems. `onelook check` lists them all."
            )
        return lines

    def __repr__(self) -> str:
        sizes = ", ".join(f"{len(samples)} {name}" for name, samples in self.splits.items())
        return f"<Dataset {self.root}: {self.format}, {len(self.names)} classes, {sizes}>"
