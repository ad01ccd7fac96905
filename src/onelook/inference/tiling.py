"""Cut a large image into overlapping tiles, and merge what the tiles see into one result."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onelook.structures import boxes, matching
from onelook.structures.boxes import Array
from onelook.structures.detections import Detections
from onelook.structures.geometry import Geometry

MIN_OVERLAP = 0.25  # of a tile's side
SEAM_MARGIN = 0.01  # of a tile's side; a box that ends this near a seam counts as cut by it
SAME_OBJECT_IOU = 0.5  # of two tiles' boxes, within the area that both tiles see
OUTWARD = (-1, -1, 1, 1)  # the direction in which x1, y1, x2 and y2 move as a box grows


class TileBoxes(NamedTuple):
    """N boxes that tiles have seen, in pixels of the whole image."""

    xyxy: Array  # (N, 4)
    scores: Array  # (N,)
    class_ids: Array  # (N,)
    is_cut: Array  # (N,) whether a seam cuts the box
    rows: Array  # (N,) into its tile's detections


def plan_tiles(width: int, height: int, tile: int) -> Array:
    """Spread windows of one size evenly over the image. Returns (T, 4) corners, row by row."""
    windows = [
        (x, y, min(x + tile, width), min(y + tile, height))
        for y in _starts(height, tile)
        for x in _starts(width, tile)
    ]
    return np.array(windows)


def merge_tiles(windows: Array, found: Sequence[Detections], agnostic: bool = False) -> Detections:
    """Merge the detections of each tile, which are in the tile's own pixels.

    The boxes of one object are grouped across tiles. The best box that no seam cuts stands for
    the group. An object that no tile sees whole gets the union of its parts.
    """
    tiles = [_to_image(part, window, windows) for window, part in zip(windows, found, strict=True)]
    seen = TileBoxes(*(np.concatenate(column) for column in zip(*tiles, strict=True)))
    # Each box gets the index of the first box in its group.
    groups = matching.connected(len(seen.xyxy), _links(windows, tiles, agnostic))

    whole_and_best_first = np.lexsort((-seen.scores, seen.is_cut))
    _, first_of_group = np.unique(groups[whole_and_best_first], return_index=True)
    best = whole_and_best_first[first_of_group]
    best = best[np.argsort(-seen.scores[best], kind="stable")]

    unions = seen.xyxy.copy()
    np.minimum.at(unions[:, :2], groups, seen.xyxy[:, :2])
    np.maximum.at(unions[:, 2:], groups, seen.xyxy[:, 2:])
    xyxy = np.where(seen.is_cut[best, None], unions[groups[best]], seen.xyxy[best])

    geometry = _geometry_in_image(windows, found, tiles)
    if geometry is not None:
        objects = [
            geometry[np.flatnonzero(groups == groups[row])].united()
            if seen.is_cut[row]
            else geometry[np.array([row])]
            for row in best
        ]
        geometry = geometry[best[:0]].followed_by(objects)

    width, height = windows[-1, 2:].tolist()
    scores = seen.scores[best]
    class_ids = seen.class_ids[best]
    return Detections(xyxy, scores, class_ids, found[0].names, width, height, geometry=geometry)


def _geometry_in_image(
    windows: Array, found: Sequence[Detections], tiles: Sequence[TileBoxes]
) -> Geometry | None:
    """List the masks, keypoints or rotated boxes that go with all tiles' boxes."""
    parts = [
        own.geometry[tile.rows].moved(x, y)
        for (x, y, _, _), own, tile in zip(windows.tolist(), found, tiles, strict=True)
        if own.geometry is not None
    ]
    return parts[0].followed_by(parts[1:]) if parts else None


def _starts(length: int, tile: int) -> list[int]:
    last_start = max(0, length - tile)
    longest_step = tile * (1 - MIN_OVERLAP)
    count = 1 + math.ceil(last_start / longest_step)
    return np.linspace(0, last_start, count).round().astype(int).tolist()


def _to_image(found: Detections, window: Array, windows: Array) -> TileBoxes:
    """Move a tile's boxes into the image, and find those that a seam cuts.

    A cut box that lies wholly within the next tile is dropped, since that tile sees more of it.
    """
    xyxy = found.xyxy + np.tile(window[:2], 2).astype(np.float32)
    margin = SEAM_MARGIN * boxes.sides(window).max()
    is_cut = np.zeros(len(found), bool)
    is_dropped = np.zeros(len(found), bool)
    for side, outward in enumerate(OUTWARD):
        beyond = windows[outward * windows[:, side] > outward * window[side]]
        if not len(beyond):  # this side is the image's border, and no seam
            continue
        touches_seam = outward * (window[side] - xyxy[:, side]) < margin
        opposite = (side + 2) % 4
        next_tile_start = (outward * beyond[:, opposite]).min()
        is_in_next_tile = outward * xyxy[:, opposite] > next_tile_start + margin
        is_cut |= touches_seam
        is_dropped |= touches_seam & is_in_next_tile
    keep = ~is_dropped
    return TileBoxes(
        xyxy[keep], found.scores[keep], found.class_ids[keep], is_cut[keep], np.flatnonzero(keep)
    )


def _links(windows: Array, tiles: Sequence[TileBoxes], agnostic: bool) -> Array:
    """Pair the boxes of overlapping tiles. Returns (K, 2) indices into all tiles' boxes."""
    offsets = np.cumsum([0, *(len(tile.xyxy) for tile in tiles)])
    links = [np.zeros((0, 2), int)]
    for first, window in enumerate(windows):
        shared_areas = boxes.intersection(window[None], windows[first + 1 :])[0]
        neighbours = first + 1 + np.flatnonzero(shared_areas)
        for second in neighbours.tolist():
            top_left = np.maximum(window[:2], windows[second, :2])
            bottom_right = np.minimum(window[2:], windows[second, 2:])
            pairs = _same_objects(tiles[first], tiles[second], top_left, bottom_right, agnostic)
            links.append(pairs + offsets[[first, second]])
    return np.concatenate(links)


def _same_objects(
    first: TileBoxes, second: TileBoxes, top_left: Array, bottom_right: Array, agnostic: bool
) -> Array:
    """Pair two tiles' boxes by their IoU within the area that both see. Returns (K, 2) indices.

    Each box pairs at most once, and confident boxes choose first.
    """
    low = np.tile(top_left, 2)
    high = np.tile(bottom_right, 2)
    rows, columns, ious = matching.overlapping(
        np.clip(first.xyxy, low, high), np.clip(second.xyxy, low, high), SAME_OBJECT_IOU
    )
    is_match = ious > SAME_OBJECT_IOU
    if not agnostic:
        is_match &= first.class_ids[rows] == second.class_ids[columns]
    rows = rows[is_match]
    columns = columns[is_match]
    merit = ious[is_match] * np.sqrt(first.scores[rows] * second.scores[columns])
    chosen = matching.greedy_pairs(rows, columns, np.argsort(-merit))
    return np.column_stack([rows[chosen], columns[chosen]])
