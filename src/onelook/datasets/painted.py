"""Objects that a label file gives as pixels: run-length masks, or small pictures."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import hotcoco
import numpy as np

from onelook.datasets.transform import Transform
from onelook.io import limits
from onelook.structures import masks
from onelook.structures.boxes import Array

UNCHANGED = Transform()


@dataclass(frozen=True)
class PaintedOutline(Sequence[Array]):
    """An object's polygons, which are traced from its mask when they are first needed.

    Tracing costs far more than reading the file, and detection never needs it.
    """

    counts: str  # COCO's run lengths
    size: tuple[int, int]  # the height and width that they cover
    origin: tuple[int, int] = (0, 0)  # where those pixels start, in the label file's coordinates
    transform: Transform = UNCHANGED  # from those coordinates to the image's

    @classmethod
    def from_rle(cls, rle: masks.Rle, origin: tuple[int, int] = (0, 0)) -> "PaintedOutline":
        """Take a COCO mask. One that is malformed raises a `ValueError` or the like."""
        height, width = map(int, rle["size"])
        if not 0 < height * width <= limits.IMAGE_PIXELS:
            raise ValueError("a mask has an impossible size")
        counts = hotcoco.mask.rle_to_string({"size": [height, width], "counts": rle["counts"]})
        outline = cls(counts, (height, width), origin)
        outline.box()  # which checks the counts
        return outline

    @classmethod
    def from_pixels(cls, pixels: Array, origin: tuple[int, int]) -> "PaintedOutline":
        return cls.from_rle(hotcoco.mask.encode(np.asfortranarray(pixels != 0)), origin)

    def box(self) -> tuple[float, float, float, float]:
        """Return the corners of the box around the mask, in the label file's coordinates."""
        x, y, width, height = hotcoco.mask.to_bbox(self._rle()).tolist()
        left = self.origin[0] + x
        top = self.origin[1] + y
        return left, top, left + width, top + height

    def __bool__(self) -> bool:
        return True  # without tracing

    def __len__(self) -> int:
        return len(self._parts)

    def __getitem__(self, index: Any) -> Any:
        return self._parts[index]

    def _rle(self) -> masks.Rle:
        return {"size": list(self.size), "counts": self.counts}

    @cached_property
    def _parts(self) -> list[Array]:
        origin = np.array(self.origin, np.float32)
        parts = [part + origin for part in masks.to_polygons(masks.from_rle(self._rle()))]
        return list(map(self.transform.points, parts))
