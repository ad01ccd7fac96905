"""`render_images` as one Triton kernel, which writes each pixel once and nothing else.

`render.py` explains the steps, and is this kernel's slow twin.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from onelook.augment.plan import Plan

BLOCK_PIXELS = 256


def render_images_in_triton(pixels: Tensor, plan: Plan, dtype: torch.dtype) -> Tensor:
    """Render the batch (B, 3, size, size) in 0..1, channels-last."""
    batch_size = len(plan.blend)
    size = len(plan.pixel_centres)
    out = pixels.new_empty(batch_size, size, size, 3, dtype=dtype)
    render_kernel[(triton.cdiv(size * size, BLOCK_PIXELS), batch_size)](
        pixels=pixels,
        **{name: tensor.contiguous() for name, tensor in plan._asdict().items()},
        out=out,
        imgsz=pixels.shape[1] - 2,
        size=size,
        HAS_MIXUP=len(plan.images) > batch_size,
        HAS_PASTED=plan.pasted.numel() > 0,
        BLOCK_PIXELS=BLOCK_PIXELS,
    )
    return out.permute(0, 3, 1, 2)


@triton.jit
def render_kernel(  # type: ignore[no-untyped-def]
    pixels,
    images,
    origins,
    mosaic_centres,
    to_canvas,
    pasted,
    blend,
    hsv,
    pixel_centres,
    out,
    imgsz,
    size,
    HAS_MIXUP: tl.constexpr,
    HAS_PASTED: tl.constexpr,
    BLOCK_PIXELS: tl.constexpr,
) -> None:
    """Render a run of one image's pixels."""
    image = tl.program_id(1).to(tl.int64)
    pixel = tl.program_id(0) * BLOCK_PIXELS + tl.arange(0, BLOCK_PIXELS)
    is_pixel = pixel < size * size
    grid_x = tl.load(pixel_centres + pixel % size)
    grid_y = tl.load(pixel_centres + pixel // size, is_pixel, 0.0)

    red = tl.zeros((BLOCK_PIXELS,), tl.float32)
    green = tl.zeros((BLOCK_PIXELS,), tl.float32)
    blue = tl.zeros((BLOCK_PIXELS,), tl.float32)
    share = 1 - tl.load(blend + image) if HAS_MIXUP else 1.0
    for second in tl.static_range(2 if HAS_MIXUP else 1):
        view = image + second * tl.num_programs(1)
        x, y = _on_canvas(to_canvas + view * 9, grid_x, grid_y)
        if HAS_PASTED:
            nearest = (view * imgsz + grid_y.to(tl.int32)) * imgsz + grid_x.to(tl.int32)
            x = tl.where(tl.load(pasted + nearest), -x, x)
        is_on_canvas = tl.maximum(tl.abs(x), tl.abs(y)) < imgsz

        is_right = x >= tl.load(mosaic_centres + view * 2)
        is_below = y >= tl.load(mosaic_centres + view * 2 + 1)
        tile = view * 4 + is_right.to(tl.int32) + 2 * is_below.to(tl.int32)
        x -= tl.load(origins + tile * 2) - 0.5
        y -= tl.load(origins + tile * 2 + 1) - 0.5

        # What is outside an image lands on the slot's grey border.
        side = imgsz + 2
        x = tl.where(is_on_canvas, _clamp(x, 0.0, side - 1.0), 0.0)
        y = _clamp(y, 0.0, side - 1.0)
        left = tl.minimum(x.to(tl.int32), side - 2)
        top = tl.minimum(y.to(tl.int32), side - 2)
        corner = pixels + ((tl.load(images + tile) * side + top) * side + left) * 3
        red += share * _bilinear(corner, side, x - left, y - top)
        green += share * _bilinear(corner + 1, side, x - left, y - top)
        blue += share * _bilinear(corner + 2, side, x - left, y - top)
        share = 1 - share

    hue, saturation, value = _jittered_hsv(red / 255, green / 255, blue / 255, hsv + image * 3)
    for channel in tl.static_range(3):
        distance = hue - 2 * channel
        distance = tl.abs(distance - 6 * tl.floor(distance / 6 + 0.5))  # the short way round
        colour = value - _clamp(distance - 1, 0.0, 1.0) * value * saturation
        offset = (image * size * size + pixel) * 3 + channel
        tl.store(out + offset, colour.to(out.dtype.element_ty), is_pixel)


@triton.jit
def _clamp(values, low, high):  # type: ignore[no-untyped-def]
    return tl.minimum(tl.maximum(values, low), high)


@triton.jit
def _on_canvas(matrix, x, y):  # type: ignore[no-untyped-def]
    canvas_x = tl.load(matrix) * x + (tl.load(matrix + 1) * y + tl.load(matrix + 2))
    canvas_y = tl.load(matrix + 3) * x + (tl.load(matrix + 4) * y + tl.load(matrix + 5))
    depth = tl.load(matrix + 6) * x + (tl.load(matrix + 7) * y + tl.load(matrix + 8))
    depth = tl.maximum(depth, 1e-6)
    return canvas_x / depth, canvas_y / depth


@triton.jit
def _bilinear(corner, side, x_fraction, y_fraction):  # type: ignore[no-untyped-def]
    """Mix one channel of the four pixels whose top left one is at `corner`."""
    top_left = tl.load(corner).to(tl.float32)
    top_right = tl.load(corner + 3).to(tl.float32)
    bottom_left = tl.load(corner + side * 3).to(tl.float32)
    bottom_right = tl.load(corner + side * 3 + 3).to(tl.float32)
    upper = top_left + (top_right - top_left) * x_fraction
    lower = bottom_left + (bottom_right - bottom_left) * x_fraction
    return upper + (lower - upper) * y_fraction


@triton.jit
def _jittered_hsv(red, green, blue, gains):  # type: ignore[no-untyped-def]
    """Return the new hue, in sixths of a turn, and the new saturation and value."""
    value = tl.maximum(tl.maximum(red, green), blue)
    lowest = tl.minimum(tl.minimum(red, green), blue)
    chroma = tl.maximum(value - lowest, 1e-9)
    way_from_red = (green + blue - red - value) / chroma + 2
    hue = tl.where(green < blue, -way_from_red, way_from_red) + 6 * tl.load(gains)
    saturation = tl.minimum(chroma / tl.maximum(value, 1e-6) * tl.load(gains + 1), 1.0)
    return hue, saturation, tl.minimum(value * tl.load(gains + 2), 1.0)
