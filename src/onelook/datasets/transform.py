"""From a label file's coordinates to pixels of the upright image."""

from typing import NamedTuple

import numpy as np

from onelook.structures.boxes import Array

Box = tuple[float, float, float, float]  # two opposite corners: x1, y1, x2, y2


class Transform(NamedTuple):
    """Swap the axes, then scale, then shift."""

    scale_x: float = 1.0
    scale_y: float = 1.0
    shift_x: float = 0.0
    shift_y: float = 0.0
    transpose: bool = False

    @property
    def area_scale(self) -> float:
        return abs(self.scale_x * self.scale_y)

    def box(self, xyxy: Box) -> Box:
        """Transform two opposite corners, and return the top left and the bottom right one."""
        x1, y1, x2, y2 = xyxy
        if self.transpose:
            y1, x1, y2, x2 = xyxy
        x1 = x1 * self.scale_x + self.shift_x
        x2 = x2 * self.scale_x + self.shift_x
        y1 = y1 * self.scale_y + self.shift_y
        y2 = y2 * self.scale_y + self.shift_y
        if x2 < x1:
            x1, x2 = x2, x1
        if y2 < y1:
            y1, y2 = y2, y1
        return x1, y1, x2, y2

    def points(self, points: Array) -> Array:
        if self.transpose:
            points = points[..., ::-1]
        moved = points * (self.scale_x, self.scale_y) + (self.shift_x, self.shift_y)
        return moved.astype(np.float32)
