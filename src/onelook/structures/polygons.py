"""Polygons, each a (P, 2) array of x and y. The last point leads back to the first."""

from collections.abc import Sequence

import cv2
import numpy as np

from onelook.structures.boxes import Array


def signed_area(points: Array) -> Array:
    """Apply the shoelace formula to (..., P, 2) polygons. The sign tells the way round."""
    following = np.roll(points, -1, axis=-2)
    return _cross(points, following).sum(axis=-1) / 2


def clip(polygons: Sequence[Array], window: Array) -> list[Array]:
    """Keep what lies inside the box `window` of each polygon (Sutherland-Hodgman)."""
    clipped = []
    for points in polygons:
        for edge, inward in enumerate((1, 1, -1, -1)):
            depth = inward * (points[:, edge % 2] - window[edge])  # positive inside
            is_inside = depth >= 0
            if is_inside.all():
                continue
            # Each vertex that is inside stays. Each side that crosses the edge adds a vertex.
            next_points = np.roll(points, -1, axis=0)
            next_depth = np.roll(depth, -1)
            crosses = is_inside != (next_depth >= 0)
            fraction = depth / np.where(crosses, depth - next_depth, 1)
            crossings = points + (next_points - points) * fraction[:, None]
            points = np.stack([points, crossings], axis=1)[np.stack([is_inside, crosses], axis=1)]
        if len(points):
            clipped.append(points)
    return clipped


def join(polygons: Sequence[Array]) -> Array:
    """Make one polygon of several, with a seam of no width out to each and back.

    A polygon that lies within another becomes a hole in it.
    """
    joined, *others = polygons
    for other in others:
        nearest = np.square(joined - other[0]).sum(axis=1).argmin()
        joined = np.concatenate([joined[: nearest + 1], other, other[:1], joined[nearest:]])
    return joined


def trace(pixels: Array) -> list[Array]:
    """Outline each part of an (H, W) uint8 mask with one float32 polygon, its holes included.

    OpenCV's contours run through the centres of the outer pixels, which loses half of each. At
    twice the size they run a quarter of a pixel further out, and so enclose exactly the mask's
    pixel centres.
    """
    doubled = cv2.resize(pixels, None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST)
    contours, hierarchy = cv2.findContours(doubled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    parts: dict[int, list[Array]] = {}
    for index, contour in enumerate(contours):  # a part comes before its holes
        parent = hierarchy[0, index, 3]
        ring = (contour[:, 0].astype(np.float32) + 0.5) / 2
        parts.setdefault(index if parent < 0 else parent, []).append(ring)
    return [join(rings) for rings in parts.values()]


def is_twisted(corners: Array) -> Array:
    """Tell for (..., 4, 2) quadrilaterals whether two sides cross, as in a bow tie."""
    sides = np.roll(corners, -1, axis=-2) - corners
    turns = _cross(sides, np.roll(sides, -1, axis=-2))
    return ((turns > 0).sum(axis=-1) == 2) & ((turns < 0).sum(axis=-1) == 2)


def _cross(first: Array, second: Array) -> Array:
    return first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0]
