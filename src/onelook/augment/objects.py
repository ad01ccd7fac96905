"""Moves the objects' boxes and polygons to where a layout puts their pixels."""

from typing import NamedTuple

import cv2
import numpy as np

from onelook.augment.catalogue import Catalogue
from onelook.augment.layout import Layout, transform
from onelook.structures import boxes
from onelook.structures.boxes import Array

MIRROR = np.array([-1.0, 1.0])  # left-right, about the canvas's centre


class Placed(NamedTuple):
    """K objects on their views' canvases."""

    view: Array  # (K,)
    class_ids: Array  # (K,)
    whole: Array  # (K, 4) the box before anything is cut off
    shown: Array  # (K, 4) the part inside its tile
    polygons: dict[int, list[Array]]  # row -> the parts of its outline inside its tile


def place_objects(layout: Layout, catalogue: Catalogue) -> Placed:
    objects, tile = catalogue.objects_of(layout.images.ravel())
    origin, cell = layout.origins.reshape(-1, 2)[tile], layout.cells.reshape(-1, 4)[tile]
    whole = catalogue.xyxy[objects] + np.tile(origin, 2)
    shown = np.clip(whole, np.tile(cell[:, :2], 2), np.tile(cell[:, 2:], 2))
    kept = boxes.area(shown) > 0
    objects, tile, origin, whole, shown = (
        objects[kept],
        tile[kept],
        origin[kept],
        whole[kept],
        shown[kept],
    )
    polygons = {
        int(row): _cut(
            [part + origin[row] for part in catalogue.polygons(objects[row])], shown[row]
        )
        for row in np.flatnonzero(catalogue.has_polygon[objects])
    }
    return Placed(tile // 4, catalogue.class_ids[objects], whole, shown, polygons)


def copy_paste(
    rng: np.random.Generator, placed: Placed, warps: Array, chance: float, size: int
) -> tuple[Placed, Array]:
    """Adds mirrored copies of objects that have polygons, where they cover under 30% of every other box.

    Also returns a (V, size, size) mask of the output pixels that show the mirrored canvas.
    """
    mask = np.zeros((len(warps), size, size), np.uint8)
    view, class_ids, whole, shown = placed[:4]
    polygons = dict(placed.polygons)
    for row, parts in placed.polygons.items():
        mirrored = np.stack([whole[row], shown[row]])[:, [2, 1, 0, 3]] * np.tile(MIRROR, 2)
        others = shown[view == view[row]]
        if (
            rng.random() >= chance
            or (boxes.intersection(mirrored[1:], others) >= 0.3 * boxes.area(others)).any()
        ):
            continue
        polygons[len(view)] = [part * MIRROR for part in parts]
        for part in polygons[len(view)]:
            points = (
                transform(warps[view[row]], part) - 0.5
            ) * 16  # OpenCV counts from pixel centres, in 16ths
            cv2.fillPoly(mask[view[row]], [points.round().astype(np.int32)], (1,), shift=4)
        view, class_ids = np.append(view, view[row]), np.append(class_ids, class_ids[row])
        whole, shown = np.vstack([whole, mirrored[:1]]), np.vstack([shown, mirrored[1:]])
    return Placed(view, class_ids, whole, shown, polygons), mask.view(bool)


def warp_objects(placed: Placed, warps: Array, size: int) -> tuple[Array, Array]:
    """The boxes in the output (K, 4), and which of them are still worth learning (K,)."""
    matrices = warps[placed.view]
    whole = boxes.enclosing(transform(matrices, boxes.corners(placed.whole)))
    xyxy = boxes.enclosing(transform(matrices, boxes.corners(placed.shown)))
    frame = np.array([0, 0, size, size])
    for (
        row,
        parts,
    ) in (
        placed.polygons.items()
    ):  # a polygon gives a tight box, where warped corners give a loose one
        parts = _cut([transform(matrices[row], part) for part in parts], frame)
        xyxy[row] = boxes.enclosing(np.concatenate(parts)) if parts else 0
    xyxy = boxes.clip(xyxy, size, size)
    short, long = np.sort(boxes.sides(xyxy), axis=1).T
    return xyxy, (short >= 2) & (long <= 100 * short) & (
        boxes.area(xyxy) >= 0.1 * boxes.area(whole)
    )


def _cut(parts: list[Array], window: Array) -> list[Array]:
    """Sutherland-Hodgman: what lies inside the box `window` of each (P, 2) polygon."""
    inside = []
    for points in parts:
        for side, sign in enumerate((1, 1, -1, -1)):
            depth = sign * (points[:, side % 2] - window[side])  # positive inside
            if (depth >= 0).all():
                continue
            following, next_depth = np.roll(points, -1, axis=0), np.roll(depth, -1)
            crosses = (depth >= 0) != (next_depth >= 0)
            crossing = (
                points
                + (following - points) * (depth / np.where(crosses, depth - next_depth, 1))[:, None]
            )
            points = np.stack([points, crossing], axis=1)[np.stack([depth >= 0, crosses], axis=1)]
        if len(points):
            inside.append(points)
    return inside
