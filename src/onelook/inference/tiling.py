"""Overlapping tiles of a large image, and one set of objects from theirs."""

import math
from collections.abc import Sequence

import numpy as np

from onelook.structures import boxes, matching
from onelook.structures.boxes import Array

OVERLAP = 0.25  # of a tile's side, at least
EDGE = 0.01  # of a tile's side: a box that ends this near a seam is taken to be cut by it
SAME_OBJECT = 0.5  # IoU of two tiles' boxes, within the area that both tiles see

Found = tuple[Array, Array, Array]  # boxes, scores, class ids


def plan_tiles(width: int, height: int, tile: int) -> Array:
    """(T, 4) windows of one size, spread evenly."""

    def starts(length: int) -> list[int]:
        count = 1 + max(0, math.ceil((length - tile) / (tile * (1 - OVERLAP))))
        return np.linspace(0, max(0, length - tile), count).round().astype(int).tolist()

    return np.array(
        [
            (x, y, min(x + tile, width), min(y + tile, height))
            for y in starts(height)
            for x in starts(width)
        ]
    )


def merge_tiles(windows: Array, found: Sequence[Found], agnostic: bool = False) -> Found:
    """`found` is per tile, in the tile's own pixels.

    Boxes of one object are grouped across tiles. The best box that no seam cuts stands for the group.
    An object too large for any tile to see whole gets the union of its parts.
    """
    views = [_best_seen(window, windows, part) for window, part in zip(windows, found, strict=True)]
    xyxy, scores, class_ids, cut = (np.concatenate(column) for column in zip(*views, strict=True))
    offsets = np.cumsum([0] + [len(view[0]) for view in views])

    links = [np.zeros((0, 2), int)]
    for first, window in enumerate(windows):
        for second in (
            first + 1 + np.flatnonzero(boxes.intersection(window[None], windows[first + 1 :])[0])
        ):
            rows = [np.arange(offsets[tile], offsets[tile + 1]) for tile in (first, second)]
            shared = np.r_[
                np.maximum(window, windows[second])[:2], np.minimum(window, windows[second])[2:]
            ]
            links.append(_pairs(xyxy, scores, class_ids * (not agnostic), rows, shared))
    group = matching.connected(len(xyxy), np.concatenate(links))

    order = np.lexsort((-scores, cut))
    leaders = order[np.unique(group[order], return_index=True)[1]]
    union = xyxy.copy()
    np.minimum.at(union[:, :2], group, xyxy[:, :2])
    np.maximum.at(union[:, 2:], group, xyxy[:, 2:])
    leaders = leaders[np.argsort(-scores[leaders], kind="stable")]
    return (
        np.where(cut[leaders, None], union[group[leaders]], xyxy[leaders]),
        scores[leaders],
        class_ids[leaders],
    )


def _best_seen(window: Array, windows: Array, found: Found) -> tuple[Array, Array, Array, Array]:
    """A tile's boxes in the image's pixels, and whether a seam cuts each. Stubs that the next tile holds go."""
    xyxy, scores, class_ids = (
        found[0] + np.tile(window[:2], 2).astype(np.float32),
        found[1],
        found[2],
    )
    margin = EDGE * boxes.sides(window).max()
    cut, stub = np.zeros((2, len(xyxy)), bool)
    for side, outward in enumerate((-1, -1, 1, 1)):
        opposite = (side + 2) % 4
        beyond = windows[outward * windows[:, side] > outward * window[side]]
        if len(beyond):
            touches = outward * (window[side] - xyxy[:, side]) < margin
            cut |= touches
            stub |= touches & (
                outward * xyxy[:, opposite] > (outward * beyond[:, opposite]).min() + margin
            )
    return xyxy[~stub], scores[~stub], class_ids[~stub], cut[~stub]


def _pairs(xyxy: Array, scores: Array, class_ids: Array, rows: list[Array], shared: Array) -> Array:
    """(K, 2) boxes of two tiles that are the same object. Each box pairs at most once, and sure boxes first."""
    first, second = (
        np.clip(xyxy[tile], np.tile(shared[:2], 2), np.tile(shared[2:], 2)) for tile in rows
    )
    left, right, overlaps = matching.overlapping(first, second, SAME_OBJECT)
    pairs = np.column_stack([rows[0][left], rows[1][right]])
    alike = (overlaps > SAME_OBJECT) & (class_ids[pairs[:, 0]] == class_ids[pairs[:, 1]])
    pairs, merit = pairs[alike], overlaps[alike] * np.sqrt(scores[pairs[alike]].prod(axis=1))
    return pairs[matching.greedy_pairs(pairs[:, 0], pairs[:, 1], np.argsort(-merit))]
