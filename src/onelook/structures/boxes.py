"""Geometry of axis-aligned boxes, on NumPy arrays.

A box is `xyxy`, its corners (x1, y1, x2, y2), unless a function names another form.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
ArrayOrTensor = Any  # for the few functions that serve both NumPy and PyTorch


def sides(xyxy: Array) -> Array:
    """Return each box's width and height: (..., 4) -> (..., 2)."""
    return xyxy[..., 2:] - xyxy[..., :2]


def area(xyxy: Array) -> Array:
    """Return each box's area: (..., 4) -> (...)."""
    width = xyxy[..., 2] - xyxy[..., 0]
    height = xyxy[..., 3] - xyxy[..., 1]
    return width * height


def clip(xyxy: Array, width: float, height: float) -> Array:
    """Clip (..., 4) boxes to an image of this size."""
    upper_bounds = np.array([width, height, width, height], xyxy.dtype)
    return np.minimum(np.maximum(xyxy, 0), upper_bounds)


def from_centres(cxcywh: Array) -> Array:
    """Convert (..., 4) boxes from YOLO's form: the centre, the width and the height."""
    centre = cxcywh[..., :2]
    half_size = cxcywh[..., 2:] / 2
    return np.concatenate([centre - half_size, centre + half_size], axis=-1)


def to_centres(xyxy: Array) -> Array:
    """Convert (..., 4) boxes to YOLO's form: the centre, the width and the height."""
    centre = (xyxy[..., :2] + xyxy[..., 2:]) / 2
    return np.concatenate([centre, sides(xyxy)], axis=-1)


def to_xywh(xyxy: Array) -> Array:
    """Convert (..., 4) boxes to COCO's form: the top left corner, the width and the height."""
    return np.concatenate([xyxy[..., :2], sides(xyxy)], axis=-1)


def corners(xyxy: Array) -> Array:
    """Return each box's corners, clockwise from the top left: (N, 4) -> (N, 4, 2)."""
    return xyxy[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2)


def enclosing(points: Array) -> Array:
    """Return the smallest box around each set of P points: (..., P, 2) -> (..., 4)."""
    return np.concatenate([points.min(axis=-2), points.max(axis=-2)], axis=-1)


def intersection(first: Array, second: Array) -> Array:
    """Return the area that every pair of boxes shares: (N, 4), (M, 4) -> (N, M)."""
    return _paired_intersection(first[:, None], second)


def iou(first: Array, second: Array) -> Array:
    """Return the intersection over union of every pair of boxes: (N, 4), (M, 4) -> (N, M)."""
    return paired_iou(first[:, None], second)


def paired_iou(first: Array, second: Array) -> Array:
    """Return the IoU of boxes at the same index: (..., 4), (..., 4) -> (...), with broadcasting.

    Two boxes without area have an IoU of 0.
    """
    shared = _paired_intersection(first, second)
    union = area(first) + area(second) - shared
    return shared / np.maximum(union, 1e-12)


def _paired_intersection(first: Array, second: Array) -> Array:
    width = np.minimum(first[..., 2], second[..., 2]) - np.maximum(first[..., 0], second[..., 0])
    height = np.minimum(first[..., 3], second[..., 3]) - np.maximum(first[..., 1], second[..., 1])
    return np.maximum(width, 0) * np.maximum(height, 0)
