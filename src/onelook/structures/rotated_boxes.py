"""Rotated boxes, and their overlap.

A rotated box is `xywhr`: its centre, its sides w and h, and an angle in radians. Side w lies along
(cos r, sin r). Since y points down, the angle turns clockwise.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any, ClassVar, Self

import cv2
import numpy as np

from onelook.structures import polygons
from onelook.structures.boxes import Array, ArrayOrTensor
from onelook.structures.geometry import Figure

UNIT_CORNERS = np.array([[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]], np.float32)
EPSILON = 1e-7


def axes(angles: Array) -> Array:
    """Return the directions of the sides w and h, as the rows of (..., 2, 2) matrices."""
    cos = np.cos(angles)
    sin = np.sin(angles)
    return np.stack([cos, sin, -sin, cos], axis=-1).reshape(*np.shape(angles), 2, 2)


def corners(xywhr: Array) -> Array:
    """Return each box's corners, clockwise: (N, 5) -> (N, 4, 2)."""
    return xywhr[:, None, :2] + (UNIT_CORNERS * xywhr[:, None, 2:4]) @ axes(xywhr[:, 4])


def fit(points: Array, angle: float | None = None) -> Array:
    """Fit a box (5,) around (P, 2) points: the one at `angle`, or else the smallest.

    Side w is the longer one, and the angle is in [-pi/4, 3pi/4), as the network predicts it.
    """
    if angle is None:
        _, _, degrees = cv2.minAreaRect(points.astype(np.float32))
        angle = math.radians(degrees)
    directions = axes(np.array(angle))
    along_sides = points @ directions.T
    low = along_sides.min(axis=0)
    high = along_sides.max(axis=0)
    x, y = (low + high) / 2 @ directions
    width, height = high - low
    if width < height:
        width, height = height, width
        angle += math.pi / 2
    angle = (angle + math.pi / 4) % math.pi - math.pi / 4
    return np.array([x, y, width, height, angle], np.float32)


def paired_iou(first: Array, second: Array) -> Array:
    """Return the exact IoU of boxes at the same index: (N, 5), (N, 5) -> (N,).

    Seen along the second box's sides, that box is upright. The first one's outline gets a vertex
    wherever it crosses the line of one of those sides, and is then pressed into the second box.
    What it encloses after that is the intersection.
    """
    first = first.astype(float)
    second = second.astype(float)
    starts = (corners(first) - second[:, None, :2]) @ axes(second[:, 4]).swapaxes(1, 2)
    steps = np.roll(starts, -1, axis=1) - starts  # (N, 4, 2) along each side
    half_size = second[:, None, 2:4] / 2

    divisors = np.where(steps == 0, 1, steps)
    crossings = [(limit - starts) / divisors for limit in (-half_size, half_size)]
    fractions = np.concatenate([np.zeros_like(starts[..., :1]), *crossings], axis=2)
    fractions = np.sort(fractions.clip(0, 1), axis=2)  # (N, 4, 5)
    vertices = starts[:, :, None] + fractions[..., None] * steps[:, :, None]
    pressed = vertices.reshape(-1, 20, 2).clip(-half_size, half_size)

    shared = np.abs(polygons.signed_area(pressed))
    union = first[:, 2] * first[:, 3] + second[:, 2] * second[:, 3] - shared
    return shared / np.maximum(union, 1e-12)


def probiou(
    xp: ModuleType, first: ArrayOrTensor, second: ArrayOrTensor, added_variance: float = 0.0
) -> ArrayOrTensor:
    """Compute ProbIoU (Llerena et al., 2021), a smooth stand-in for the IoU of rotated boxes.

    Each box becomes the Gaussian with its centre and its variances. ProbIoU is 1 less their
    Hellinger distance. It cannot see a square's angle. `first` and `second` are (..., 5) and
    broadcast against each other. `xp` is numpy or torch, whichever they belong to.
    """

    def covariance(box: ArrayOrTensor) -> tuple[ArrayOrTensor, ...]:
        """Return the entries xx, yy and xy, and the determinant."""
        along_w = box[..., 2] ** 2 / 12 + added_variance
        along_h = box[..., 3] ** 2 / 12 + added_variance
        cos = xp.cos(box[..., 4])
        sin = xp.sin(box[..., 4])
        xx = along_w * cos**2 + along_h * sin**2
        yy = along_w * sin**2 + along_h * cos**2
        return xx, yy, (along_w - along_h) * cos * sin, along_w * along_h

    xx1, yy1, xy1, determinant1 = covariance(first)
    xx2, yy2, xy2, determinant2 = covariance(second)
    xx = (xx1 + xx2) / 2
    yy = (yy1 + yy2) / 2
    xy = (xy1 + xy2) / 2
    determinant = xp.clip(xx * yy - xy**2, EPSILON, None)
    dx = first[..., 0] - second[..., 0]
    dy = first[..., 1] - second[..., 1]

    # The Bhattacharyya distance: one part for the centres, and one for the shapes.
    of_centres = (yy * dx**2 - 2 * xy * dx * dy + xx * dy**2) / determinant / 8
    of_shapes = xp.log(determinant / (xp.sqrt(determinant1 * determinant2) + EPSILON)) / 2
    distance = xp.clip(of_centres + of_shapes, EPSILON, 100)
    return 1 - xp.sqrt(1 - xp.exp(-distance) + EPSILON)


@dataclass(frozen=True, slots=True, eq=False)
class RotatedBoxes:
    """The rotated boxes of N objects. `Geometry` describes the methods."""

    name: ClassVar[str] = "corners"

    xywhr: Array  # (N, 5) float32

    @property
    def corners(self) -> Array:
        return corners(self.xywhr)

    def __len__(self) -> int:
        return len(self.xywhr)

    def __getitem__(self, rows: Array) -> Self:
        return type(self)(self.xywhr[rows])

    def followed_by(self, others: Sequence[Self]) -> Self:
        return type(self)(np.concatenate([part.xywhr for part in (self, *others)]))

    def moved(self, x: int, y: int) -> Self:
        return type(self)(self.xywhr + np.array([x, y, 0, 0, 0], np.float32))

    def united(self) -> Self:
        return type(self)(fit(self.corners.reshape(-1, 2))[None])

    def figures(self) -> list[Figure]:
        return [Figure(frame=points) for points in self.corners]

    def to_json(self) -> list[Any]:
        return self.corners.astype(float).round(2).tolist()

    def to_coco(self, width: int, height: int) -> list[dict[str, Any]]:
        return [
            {"obb": box.tolist(), "segmentation": [points.ravel().tolist()]}
            for box, points in zip(self.xywhr, self.corners, strict=True)
        ]

    def to_yolo(self, xyxy: Array, width: int, height: int) -> list[Array]:
        return list((self.corners / (width, height)).reshape(-1, 8))
