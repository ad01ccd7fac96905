"""A data set in memory, whatever format it was read from."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from onelook.datasets.painted import PaintedOutline
from onelook.errors import InputError, place
from onelook.structures import boxes, rotated_boxes
from onelook.structures.boxes import Array
from onelook.structures.skeleton import Skeleton

SPLITS = ("train", "val", "test")

Outline = Sequence[Array]  # the parts of one object, each (P, 2) float32 points


@dataclass(frozen=True, slots=True, eq=False)
class Sample:
    """One image and its N objects, in pixels of the upright image."""

    path: Path
    width: int
    height: int
    xyxy: Array  # (N, 4) float32
    class_ids: Array  # (N,) int64, into Dataset.names
    polygons: tuple[Outline, ...] = ()  # one for each object, or none at all
    areas: Array | None = None  # (N,) as COCO states them, to sort into small, medium and large
    # Regions that are not trained on, and in which evaluation ignores detections.
    crowd_xyxy: Array = field(default_factory=lambda: np.zeros((0, 4), np.float32))
    crowd_class_ids: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    image_id: int | str | None = None  # as a COCO file states it
    difficult: Array | None = None  # (N,) bool, VOC's flag: trained on, but ignored in evaluation
    keypoints: Array | None = None  # (N, K, 3) x, y and 0 (not labelled), 1 (hidden) or 2 (seen)
    crowd_polygons: tuple[Outline, ...] = ()  # one for each crowd, or none at all
    crowd_areas: Array | None = None

    @property
    def outlines(self) -> tuple[Outline, ...]:
        """`polygons`, with an entry for each object even where the image has none."""
        return self.polygons or ((),) * len(self.xyxy)

    def with_drawn_polygons(self) -> "Sample":
        """Drop the keypoints, and the masks that would first have to be traced."""
        drawn = (() if isinstance(parts, PaintedOutline) else parts for parts in self.polygons)
        return replace(self, polygons=tuple(drawn), keypoints=None)

    @property
    def corners(self) -> Array:
        """(N, 4, 2) each object as a rotated box.

        That is its four points if it has just those, else the smallest rectangle around its
        polygons, else its upright box.
        """
        corners = boxes.corners(self.xyxy)
        for row, parts in enumerate(self.polygons):
            if len(parts) == 1 and len(parts[0]) == 4:
                corners[row] = parts[0]
            elif len(parts):
                corners[row] = rotated_boxes.corners(rotated_boxes.fit(np.concatenate(parts))[None])
        return corners


@dataclass(frozen=True, slots=True)
class Problem:
    """A fault in one file, which did not stop the rest from being read."""

    path: Path
    line: int | None
    message: str

    def __str__(self) -> str:
        return f"{place(self.path, self.line)}: {self.message}"

    @classmethod
    def from_error(cls, path: Path, error: InputError) -> "Problem":
        """Describe an error about `path` that costs one image."""
        where = re.match(rf"{re.escape(str(path))}(?:, line (\d+))?: ", str(error))
        cause = str(error)[where.end() :] if where else error
        line = int(where[1]) if where and where[1] else None
        return cls(path, line, f"{cause} The image is left out.")


@dataclass(frozen=True, slots=True, eq=False)
class Dataset:
    """Class names, and the samples of each split."""

    root: Path
    format: str  # such as "YOLO", "COCO" or "Pascal VOC"
    names: list[str]
    splits: dict[str, list[Sample]]  # those of SPLITS that have images
    problems: list[Problem]  # what was left out or repaired
    notes: list[str] = field(default_factory=list)  # what was assumed
    category_ids: dict[str, int] = field(default_factory=dict)  # class name -> id in a COCO file
    source: Path | None = None  # the folder or file that it was loaded from
    is_held_out: bool = False  # there was no val split, so it was taken from the training images
    skeleton: Skeleton | None = None  # its keypoints, if it has any

    @property
    def has_polygons(self) -> bool:
        return any(sample.polygons for split in self.splits.values() for sample in split)

    @property
    def has_keypoints(self) -> bool:
        keypoints = (sample.keypoints for split in self.splits.values() for sample in split)
        return any(points is not None and points[..., 2].any() for points in keypoints)

    def split(self, name: str) -> list[Sample]:
        """Return one split's samples, or with "all", every image once."""
        if name == "all":
            by_path = {sample.path: sample for split in self.splits.values() for sample in split}
            return list(by_path.values())
        if name not in self.splits:
            raise InputError(
                f"{self.root}: it has no '{name}' split, only {', '.join(self.splits)}."
            )
        return self.splits[name]

    def remarks(self, max_problems: int = 5) -> list[str]:
        """List the notes and the first problems, to be shown before work on the data starts."""
        lines = [*self.notes, *map(str, self.problems[:max_problems])]
        unlisted = len(self.problems) - max_problems
        if unlisted > 0:
            lines.append(f"... and {unlisted} more problems. `onelook check` lists them all.")
        return lines

    def __repr__(self) -> str:
        sizes = ", ".join(f"{len(samples)} {name}" for name, samples in self.splits.items())
        return f"<Dataset {self.root}: {self.format}, {len(self.names)} classes, {sizes}>"
