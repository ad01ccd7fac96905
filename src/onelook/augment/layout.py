"""Where the pixels of a view come from.

A view is one picture made from up to four tiles. The tiles lie on a canvas that runs from -imgsz to
+imgsz, and a 3x3 matrix takes the canvas to the output. The canvas is never drawn: it is only coordinates.
"""

from typing import NamedTuple

import numpy as np

from onelook.augment.catalogue import Catalogue
from onelook.augment.settings import Augmentation
from onelook.structures import boxes
from onelook.structures.boxes import Array

# Tiles in order: top left, top right, bottom left, bottom right. True where the tile lies before the meeting point.
BEFORE = np.array([[True, True], [False, True], [True, False], [False, False]])


class Layout(NamedTuple):
    """V views."""

    images: Array  # (V, 4) the image in each tile
    origins: Array  # (V, 4, 2) each image's top left corner on the canvas
    meeting: Array  # (V, 2) where the four tiles meet
    cells: Array  # (V, 4, 4) the part of the canvas that belongs to each tile
    warps: Array  # (V, 3, 3) canvas -> output


def draw_layout(
    rng: np.random.Generator, images: Array, catalogue: Catalogue, settings: Augmentation
) -> Layout:
    views, size = len(images), catalogue.imgsz
    warps = _draw_warps(rng, views, size, settings)
    sizes = catalogue.sizes[images]  # (V, 4, 2)

    # Without mosaic the tiles meet in the canvas's far corner, which leaves all of it to the first.
    mosaic = rng.random(views) < settings.mosaic
    meeting = np.where(
        mosaic[:, None], rng.integers(-size // 2, size // 2, (views, 2), endpoint=True), size
    )
    point = meeting[:, None].astype(float)
    cells = np.concatenate([np.where(BEFORE, -size, point), np.where(BEFORE, point, size)], axis=-1)
    origins = np.where(mosaic[:, None, None], point - BEFORE * sizes, -(sizes // 2))

    layout = Layout(images, origins, meeting, cells, warps)
    if settings.focus:
        slides = mosaic[:, None] & (rng.random((views, 4)) < settings.focus)
        layout = layout._replace(
            origins=np.where(slides[..., None], _focused(rng, layout, catalogue), origins)
        )
    return layout


def transform(matrices: Array, points: Array) -> Array:
    """(..., 3, 3) applied to (..., P, 2)."""
    moved = points @ matrices[..., :2].swapaxes(-1, -2) + matrices[..., None, :, 2]
    return moved[..., :2] / np.maximum(moved[..., 2:], 1e-6)


def _draw_warps(rng: np.random.Generator, views: int, size: int, settings: Augmentation) -> Array:
    """Perspective, then rotation and zoom, then shear, then the flips and the shift."""

    def spread(limit: float, *shape: int) -> Array:
        return rng.uniform(-limit, limit, (views, *shape))

    perspective, turn, shear, place = np.tile(np.eye(3), (4, views, 1, 1))
    perspective[:, 2, :2] = spread(
        min(settings.perspective, 0.4 / size), 2
    )  # more would put the horizon on the canvas
    angle, zoom = np.radians(spread(settings.degrees)), 1 + spread(settings.scale)
    turn[:, 0, 0] = turn[:, 1, 1] = zoom * np.cos(angle)
    turn[:, 0, 1], turn[:, 1, 0] = zoom * np.sin(angle), -zoom * np.sin(angle)
    shear[:, [0, 1], [1, 0]] = np.tan(np.radians(spread(settings.shear, 2)))
    place[:, [0, 1], [0, 1]] = np.where(
        rng.random((views, 2)) < (settings.fliplr, settings.flipud), -1, 1
    )
    place[:, :2, 2] = (0.5 + spread(settings.translate, 2)) * size
    return place @ shear @ turn @ perspective


def _focused(rng: np.random.Generator, layout: Layout, catalogue: Catalogue) -> Array:
    """Origins (V, 4, 2) that slide each image until one of its objects shows in its tile.

    A plain mosaic shows mostly the corners of its images, and objects are rarely there.
    """
    size, sizes = catalogue.imgsz, catalogue.sizes[layout.images]
    frame = boxes.corners(np.array([[0.0, 0.0, size, size]]))
    seen = boxes.enclosing(transform(np.linalg.inv(layout.warps), frame))[
        :, None
    ]  # (V, 1, 4) on the canvas
    low = np.maximum(layout.cells[..., :2], seen[..., :2])
    room = np.maximum(
        np.minimum(layout.cells[..., 2:], seen[..., 2:]) - low, 0
    )  # (V, 4, 2) what shows of each tile

    # One object per tile, drawn by weight: the lowest of exponential draws, each divided by its weight.
    objects, tile = catalogue.objects_of(layout.images.ravel())
    order = np.lexsort((rng.exponential(size=len(objects)) / catalogue.weights[objects], tile))
    tiles, first = np.unique(tile[order], return_index=True)
    chosen = (
        np.concatenate([np.zeros_like(sizes), sizes], axis=-1).reshape(-1, 4).astype(float)
    )  # else the image
    chosen[tiles] = catalogue.xyxy[objects[order[first]]]
    wanted = chosen.reshape(-1, 4, 4)

    # Put the object anywhere in the room, then pull the image back so that it leaves as little grey as it can.
    offset = rng.random(room.shape) * (room - boxes.sides(wanted)) - wanted[..., :2]
    slack = room - sizes
    return np.round(low + np.clip(offset, np.minimum(slack, 0), np.maximum(slack, 0)))
