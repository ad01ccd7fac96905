"""Carries out a plan as batched tensor code. Mosaic, copy-paste, warp and flips are one lookup per output pixel."""

from typing import NamedTuple

import torch
from torch import Tensor


class DevicePlan(NamedTuple):
    """A `Plan` on the training device, with pool slots in place of image numbers."""

    slots: Tensor
    origins: Tensor
    meeting: Tensor
    to_canvas: Tensor
    pasted: Tensor
    blend: Tensor
    hsv: Tensor


def render(pool: Tensor, plan: DevicePlan) -> Tensor:
    """The batch (B, 3, imgsz, imgsz), as floats in 0..1.

    `pool` is uint8 (3, slots, imgsz + 2, imgsz + 2). An image starts at (1, 1) of its slot, and the rest is grey.
    """
    size = pool.shape[-1] - 2
    views = _sample(pool, plan, *_canvas_points(plan, size))  # (3, V, imgsz, imgsz)
    batch = len(plan.blend)
    if views.shape[1] > batch:
        views = views[:, :batch].lerp(views[:, batch:], plan.blend[:, None, None])
    return jitter_colour(views.div_(255), plan.hsv).transpose(0, 1)


def _canvas_points(plan: DevicePlan, size: int) -> tuple[Tensor, Tensor]:
    """Where each output pixel's centre lies on the canvas: x and y, both (V, imgsz, imgsz)."""
    centres = torch.arange(size, device=plan.to_canvas.device) + 0.5
    a, b, c = plan.to_canvas.permute(2, 1, 0)[
        ..., None, None
    ]  # the matrix's columns, each (3, V, 1, 1)
    x, y, depth = a * centres + (b * centres[:, None] + c)
    depth = depth.clamp(min=1e-6)  # beyond the horizon is far outside the canvas
    x, y = x / depth, y / depth
    return (torch.where(plan.pasted, -x, x) if plan.pasted.numel() else x), y


def _sample(pool: Tensor, plan: DevicePlan, x: Tensor, y: Tensor) -> Tensor:
    """Bilinear lookup of canvas points, each in the image of the tile that it falls in."""
    side = pool.shape[-1]
    size = side - 2
    tile = (
        (x >= plan.meeting[:, 0, None, None]).long() + 2 * (y >= plan.meeting[:, 1, None, None])
    ).flatten(1)

    def of_tile(values: Tensor) -> Tensor:
        return values.gather(1, tile).view_as(x)

    # Within the slot, counted from pixel centres. Whatever lies outside the image or the canvas lands on grey.
    on_canvas = torch.maximum(x.abs(), y.abs()) < size
    column = (x - of_tile(plan.origins[..., 0] - 0.5)).clamp_(0, size + 1) * on_canvas
    row = (y - of_tile(plan.origins[..., 1] - 0.5)).clamp_(0, size + 1)
    left, top = column.floor().clamp_(max=size), row.floor().clamp_(max=size)
    index = (
        (of_tile(plan.slots * side * side) + left.long())
        .add_(top.long(), alpha=side)
        .flatten()
        .expand(3, -1)
    )

    def pixels(step: int) -> Tensor:
        return pool.flatten(1)[:, step:].gather(1, index).view(3, *x.shape).float()

    across, down = column - left, row - top
    return (
        pixels(0).lerp_(pixels(1), across).lerp_(pixels(side).lerp_(pixels(side + 1), across), down)
    )


def jitter_colour(rgb: Tensor, hsv: Tensor) -> Tensor:
    """(3, B, H, W) in 0..1, shifted in hue and scaled in saturation and value by `hsv` (B, 3)."""
    hue_shift, saturation_gain, value_gain = hsv.T[..., None, None]
    red, green, blue = rgb
    value = torch.maximum(torch.maximum(red, green), blue)
    chroma = (value - torch.minimum(torch.minimum(red, green), blue)).clamp_(min=1e-9)

    # Hue, in sixths of a turn, is the way from red along the colour hexagon: positive towards green, negative
    # towards blue. This one expression covers all six edges.
    hue = torch.copysign((green + blue - red - value) / chroma + 2, green - blue) + 6 * hue_shift
    saturation = (chroma / value.clamp(min=1e-6) * saturation_gain).clamp_(max=1)
    value = (value * value_gain).clamp_(max=1)

    # A channel is at full value within one sixth of its own hue, and at its lowest beyond two.
    away = hue - 2 * torch.arange(3, device=rgb.device).view(3, 1, 1, 1)
    away = away.sub_((away / 6).round_(), alpha=6).abs_()
    return torch.addcmul(value, away.sub_(1).clamp_(0, 1), value * saturation, value=-1)
