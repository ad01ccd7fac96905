"""Carrying out a plan with OpenCV: paste the tiles onto a canvas, warp it, and jitter its colours.

The result is that of `render`, but for rounding and the seams between tiles.
"""

import cv2
import numpy as np
import torch
from torch import Tensor

from onelook.augment.plan import Plan, tile_cells
from onelook.structures.boxes import Array
from onelook.structures.letterbox import GREY

HUE_LEVELS = 180  # in a turn, for OpenCV's 8-bit images


def render_images_on_cpu(pixels: Tensor, plan: Plan) -> Tensor:
    """Render the batch (B, 3, size, size), as floats in 0..1. `pixels` is the pool."""
    pool = pixels.numpy()[:, 1:-1, 1:-1]  # without its border
    batch_size = len(plan.blend)
    size = len(plan.pixel_centres)
    images = np.empty((batch_size, size, size, 3), np.uint8)
    for index, blend in enumerate(plan.blend.tolist()):
        image = _render_view(pool, plan, index)
        if blend:
            second = _render_view(pool, plan, batch_size + index)
            image = cv2.addWeighted(image, 1 - blend, second, blend, 0)
        images[index] = _jitter_colour(image, *plan.hsv[index].tolist())
    return torch.from_numpy(images).permute(0, 3, 1, 2).float().div_(255)


def _render_view(pool: Array, plan: Plan, view: int) -> Array:
    imgsz = pool.shape[1]
    size = len(plan.pixel_centres)
    canvas = _paste_tiles(pool, plan, view)

    # OpenCV counts from the centre of the first pixel, and a plan from the canvas's middle.
    step = imgsz / size
    from_output = np.array([[step, 0, step / 2], [0, step, step / 2], [0, 0, 1]])
    to_array = np.array([[1, 0, imgsz - 0.5], [0, 1, imgsz - 0.5], [0, 0, 1]])
    matrix = to_array @ plan.to_canvas[view].numpy() @ from_output

    def warp(source: Array) -> Array:
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpPerspective(
            source, matrix, (size, size), flags=flags, borderValue=(GREY,) * 3
        )

    image = warp(canvas)
    if plan.pasted.numel():
        nearest = plan.pixel_centres.long()
        is_pasted = plan.pasted[view, nearest[:, None], nearest].numpy()
        image[is_pasted] = warp(cv2.flip(canvas, 1))[is_pasted]
    return image


def _paste_tiles(pool: Array, plan: Plan, view: int) -> Array:
    """Return one view's canvas (2 * imgsz, 2 * imgsz, 3). Each image is cut to its own cell."""
    imgsz = pool.shape[1]
    canvas = np.full((2 * imgsz, 2 * imgsz, 3), GREY, np.uint8)
    cells = tile_cells(plan.mosaic_centres[view].numpy(), imgsz).astype(int) + imgsz
    origins = plan.origins[view].numpy().astype(int) + imgsz
    for slot, cell, (x, y) in zip(plan.images[view].tolist(), cells, origins, strict=True):
        left, top = np.maximum(cell[:2], (x, y))
        right, bottom = np.minimum(cell[2:], (x + imgsz, y + imgsz))
        if left < right and top < bottom:
            canvas[top:bottom, left:right] = pool[slot, top - y : bottom - y, left - x : right - x]
    return canvas


def _jitter_colour(rgb: Array, hue_shift: float, saturation: float, value: float) -> Array:
    """Shift the hue and scale the saturation and value, through a table for each."""
    if (hue_shift, saturation, value) == (0, 1, 1):
        return rgb
    levels = np.arange(256)
    tables = [
        (levels + round(hue_shift * HUE_LEVELS)) % HUE_LEVELS,
        (levels * saturation).round().clip(max=255),
        (levels * value).round().clip(max=255),
    ]
    hsv = cv2.cvtColor(rgb, cv2.COLOR_RGB2HSV)
    hsv = cv2.LUT(hsv, np.dstack(tables).astype(np.uint8))
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)
