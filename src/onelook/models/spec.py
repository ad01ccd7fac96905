"""The numbers that fix a network's shape."""

import math
from dataclasses import dataclass
from typing import Literal

from onelook.models.metadata import REG_MAX

Block = Literal["c2f", "c3", "elan"]

# scale -> (width, depth, ratio)
SCALES = {
    "n": (0.25, 0.34, 2.0),
    "s": (0.50, 0.34, 2.0),
    "m": (0.75, 0.67, 1.5),
    "l": (1.00, 1.00, 1.0),
    "x": (1.25, 1.00, 1.0),
}


@dataclass(frozen=True, slots=True)
class Architecture:
    channels: tuple[int, ...]  # c1..c5, at strides 2, 4, 8, 16 and 32
    shallow: int  # bottlenecks in most stages
    deep: int  # bottlenecks in the backbone's stages at strides 8 and 16
    classes: int
    class_width: int  # of the head's class branch
    block: Block = "c2f"

    @classmethod
    def scaled(
        cls, width: float, depth: float, ratio: float, classes: int, block: Block = "c2f"
    ) -> "Architecture":
        """`ratio` widens the last stage alone."""
        channels = tuple(
            math.ceil(base * width / 8) * 8 for base in (64, 128, 256, 512, 512 * ratio)
        )
        shallow, deep = (max(1, round(count * depth)) for count in (3, 6))
        return cls(channels, shallow, deep, classes, max(channels[2], min(classes, 100)), block)

    @property
    def box_width(self) -> int:
        return max(16, self.channels[2] // 4, 4 * REG_MAX)
