"""Every random choice for one batch, made on the host. The same generator gives the same batch."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from onelook.augment.labels import (
    TILES,
    Labels,
    LabelTable,
    copy_paste,
    place_objects,
    warp_objects,
    warp_points,
)
from onelook.augment.settings import AugmentSettings
from onelook.structures import boxes
from onelook.structures.boxes import Array

# For the top left, top right, bottom left and bottom right tile: whether it lies before the
# mosaic's centre in x and in y.
IS_BEFORE_CENTRE = np.array([[True, True], [False, True], [True, False], [False, False]])


class Plan(NamedTuple):
    """How to render a batch of B images from V views.

    With mixup V is 2B, and image i blends the views i and B + i.
    """

    images: Tensor  # (V, 4) the image in each tile
    origins: Tensor  # (V, 4, 2) each image's top left corner on the canvas
    mosaic_centres: Tensor  # (V, 2) where the four tiles meet
    to_canvas: Tensor  # (V, 3, 3) from the output, at imgsz, to the canvas
    pasted: Tensor  # (V, imgsz, imgsz) where the mirrored canvas shows, or (V, 0, 0)
    blend: Tensor  # (B,) the second view's share
    hsv: Tensor  # (B, 3) hue shift, saturation gain, value gain
    pixel_centres: Tensor  # (size,) where the batch's rows and columns lie, from 0 to imgsz


class Layout(NamedTuple):
    """Where the tiles of V views lie on their canvases."""

    origins: Array  # (V, 4, 2) each image's top left corner
    mosaic_centres: Array  # (V, 2)
    cells: Array  # (V, 4, 4) the box that belongs to each tile


def views_per_image(settings: AugmentSettings) -> int:
    return 2 if settings.mixup else 1


def draw_plan(
    rng: np.random.Generator,
    images: Array,
    table: LabelTable,
    settings: AugmentSettings,
    size: int | None = None,
) -> tuple[Plan, Labels]:
    """Draw a batch's augmentation, and move its labels to match.

    `images` (V, 4) are the images of each view. A view that is not a mosaic shows only its first.
    `size` is the side of the rendered batch, if that is not `imgsz`.
    """
    num_views = len(images)
    batch_size = num_views // views_per_image(settings)
    imgsz = table.imgsz

    warps = _draw_warps(rng, num_views, imgsz, settings)
    layout = _draw_layout(rng, images, warps, table, settings)
    objects = place_objects(table, images, layout.origins, layout.cells)
    pasted = np.zeros((num_views, 0, 0), bool)
    if settings.copy_paste:
        objects, pasted = copy_paste(rng, objects, warps, settings.copy_paste, table)
    labels, is_kept = warp_objects(objects, warps, table)

    # Mixup. An image that is not blended shows nothing of its second view.
    blend = rng.beta(32, 32, batch_size)
    blend[rng.random(batch_size) >= settings.mixup] = 0
    image_index = objects.view % batch_size
    is_kept &= (objects.view < batch_size) | (blend[image_index] > 0)

    hsv_limits = (settings.hsv_h, settings.hsv_s, settings.hsv_v)
    hsv = (0, 1, 1) + rng.uniform(-1, 1, (batch_size, 3)) * hsv_limits

    size = size or imgsz
    zoom = size / imgsz
    plan = Plan(
        images=torch.from_numpy(images),
        origins=torch.from_numpy(layout.origins).float(),
        mosaic_centres=torch.from_numpy(layout.mosaic_centres).float(),
        to_canvas=torch.from_numpy(np.linalg.inv(warps)).float(),
        pasted=torch.from_numpy(pasted),
        blend=torch.from_numpy(blend).float(),
        hsv=torch.from_numpy(hsv).float(),
        pixel_centres=(torch.arange(size) + 0.5) / zoom,
    )
    return plan, labels._replace(image_index=image_index).where(is_kept).resized(size)


def _draw_warps(
    rng: np.random.Generator, num_views: int, imgsz: int, settings: AugmentSettings
) -> Array:
    """Draw (V, 3, 3) matrices from the canvas to the output."""

    def uniform(limit: float, *shape: int) -> Array:
        return rng.uniform(-limit, limit, (num_views, *shape))

    def identity() -> Array:
        return np.tile(np.eye(3), (num_views, 1, 1))

    perspective = identity()
    # Any more than 0.4 / imgsz would put the horizon on the canvas.
    perspective[:, 2, :2] = uniform(min(settings.perspective, 0.4 / imgsz), 2)

    angle = np.radians(uniform(settings.degrees))
    zoom = 1 + uniform(settings.scale)
    rotation = identity()
    rotation[:, 0, 0] = zoom * np.cos(angle)
    rotation[:, 0, 1] = zoom * np.sin(angle)
    rotation[:, 1, 0] = -zoom * np.sin(angle)
    rotation[:, 1, 1] = zoom * np.cos(angle)

    shear = identity()
    shear[:, [0, 1], [1, 0]] = np.tan(np.radians(uniform(settings.shear, 2)))

    is_flipped = rng.random((num_views, 2)) < (settings.fliplr, settings.flipud)
    flip_and_shift = identity()
    flip_and_shift[:, [0, 1], [0, 1]] = np.where(is_flipped, -1, 1)
    flip_and_shift[:, :2, 2] = (0.5 + uniform(settings.translate, 2)) * imgsz

    return flip_and_shift @ shear @ rotation @ perspective


def _draw_layout(
    rng: np.random.Generator,
    images: Array,
    warps: Array,
    table: LabelTable,
    settings: AugmentSettings,
) -> Layout:
    """Draw the mosaics: four images whose corners meet at a random point."""
    num_views = len(images)
    imgsz = table.imgsz
    sizes = table.image_sizes[images]  # (V, 4, 2)

    # Without mosaic the tiles meet in the canvas's far corner, which leaves it all to the first.
    is_mosaic = rng.random(num_views) < settings.mosaic
    spread = round(settings.mosaic_spread * imgsz)
    random_points = rng.integers(-spread, spread, (num_views, 2), endpoint=True)
    mosaic_centres = np.where(is_mosaic[:, None], random_points, imgsz)

    centres = mosaic_centres[:, None].astype(float)  # (V, 1, 2)
    cells = tile_cells(centres, imgsz)

    touching_centre = np.where(IS_BEFORE_CENTRE, centres - sizes, centres)
    centred = -(sizes // 2)
    origins = np.where(is_mosaic[:, None, None], touching_centre, centred)
    if settings.focus:
        slides = is_mosaic[:, None] & (rng.random((num_views, TILES)) < settings.focus)
        focused = _focused_origins(rng, images, cells, warps, table)
        origins = np.where(slides[..., None], focused, origins)
    return Layout(origins, mosaic_centres, cells)


def tile_cells(mosaic_centres: Array, imgsz: int) -> Array:
    """Split the canvas at points (..., 1, 2) into the boxes of four tiles: (..., 4, 4)."""
    top_left = np.where(IS_BEFORE_CENTRE, -imgsz, mosaic_centres)
    bottom_right = np.where(IS_BEFORE_CENTRE, mosaic_centres, imgsz)
    return np.concatenate([top_left, bottom_right], axis=-1)


def _focused_origins(
    rng: np.random.Generator, images: Array, cells: Array, warps: Array, table: LabelTable
) -> Array:
    """Slide each image until one of its objects shows in its tile. Returns origins (V, 4, 2).

    A plain mosaic shows mostly the corners of its images, and objects are rarely there.
    """
    sizes = table.image_sizes[images]  # (V, 4, 2)

    # The window of each tile that ends up in the output.
    output_corners = boxes.corners(np.array([[0.0, 0.0, table.imgsz, table.imgsz]]))
    in_output = boxes.enclosing(warp_points(np.linalg.inv(warps), output_corners))[:, None]
    window_start = np.maximum(cells[..., :2], in_output[..., :2])
    window_end = np.minimum(cells[..., 2:], in_output[..., 2:])
    window_size = np.maximum(window_end - window_start, 0)  # (V, 4, 2)

    # Draw one object for each tile, by weight: the winner of a race of exponential times.
    objects, tiles = table.objects_of(images.ravel())
    times = rng.exponential(size=len(objects)) / table.object_weights[objects]
    order = np.lexsort((times, tiles))
    tiles_with_objects, winners = np.unique(tiles[order], return_index=True)
    whole_images = np.concatenate([np.zeros_like(sizes), sizes], axis=-1)
    focus: Array = whole_images.reshape(-1, 4).astype(float)  # for images without objects
    focus[tiles_with_objects] = table.xyxy[objects[order[winners]]]
    focus = focus.reshape(-1, TILES, 4)

    # Put the object anywhere in the window. Then pull the image back, to leave the least grey.
    offset = rng.random(window_size.shape) * (window_size - boxes.sides(focus)) - focus[..., :2]
    slack = window_size - sizes
    return np.round(window_start + np.clip(offset, np.minimum(slack, 0), np.maximum(slack, 0)))
