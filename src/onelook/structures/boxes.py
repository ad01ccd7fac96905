"""Geometry on NumPy arrays of (x1, y1, x2, y2) boxes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def sides(xyxy: Array) -> Array:
    """(N, 4) -> (N, 2) widths and heights."""
    return xyxy[..., 2:] - xyxy[..., :2]


def area(xyxy: Array) -> Array:
    return (xyxy[..., 2] - xyxy[..., 0]) * (xyxy[..., 3] - xyxy[..., 1])


def clip(xyxy: Array, width: float, height: float) -> Array:
    return np.minimum(np.maximum(xyxy, 0), np.array([width, height, width, height], xyxy.dtype))


def from_centres(cxcywh: Array) -> Array:
    centre, half = cxcywh[..., :2], cxcywh[..., 2:] / 2
    return np.concatenate([centre - half, centre + half], axis=-1)


def to_centres(xyxy: Array) -> Array:
    return np.concatenate([(xyxy[..., :2] + xyxy[..., 2:]) / 2, sides(xyxy)], axis=-1)


def to_xywh(xyxy: Array) -> Array:
    """COCO's form: the top left corner, the width and the height."""
    return np.concatenate([xyxy[..., :2], sides(xyxy)], axis=-1)


def corners(xyxy: Array) -> Array:
    """(N, 4) -> (N, 4, 2) points, clockwise from the top left."""
    return xyxy[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2)


def enclosing(points: Array) -> Array:
    """(..., P, 2) points -> (..., 4) the smallest box around them."""
    return np.concatenate([points.min(axis=-2), points.max(axis=-2)], axis=-1)


def intersection(first: Array, second: Array) -> Array:
    """(N, 4), (M, 4) -> (N, M) shared areas."""
    return _shared_area(first[:, None], second)


def iou(first: Array, second: Array) -> Array:
    """(N, 4), (M, 4) -> (N, M). Two boxes without area have an IoU of 0."""
    return paired_iou(first[:, None], second)


def paired_iou(first: Array, second: Array) -> Array:
    """(..., 4) and (..., 4), broadcast -> (...)."""
    shared = _shared_area(first, second)
    return shared / np.maximum(area(first) + area(second) - shared, 1e-12)


def _shared_area(first: Array, second: Array) -> Array:
    width = np.minimum(first[..., 2], second[..., 2]) - np.maximum(first[..., 0], second[..., 0])
    height = np.minimum(first[..., 3], second[..., 3]) - np.maximum(first[..., 1], second[..., 1])
    return np.maximum(width, 0) * np.maximum(height, 0)
