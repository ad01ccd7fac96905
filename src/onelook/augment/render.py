"""Carrying out a plan on the training device.

Mosaic, copy-paste, the warp and the flips together are one lookup for each output pixel. That
suits a GPU. A CPU is several times faster with OpenCV, in `render_cpu`.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from onelook.augment.plan import Plan


class SourcePoints(NamedTuple):
    """Where the points of a grid over the output come from. All are (V, rows, columns)."""

    slot: Tensor  # of the image, in the pool
    x: Tensor  # in that image's pixels, plus 0.5
    y: Tensor
    is_on_canvas: Tensor


def render_images(pixels: Tensor, plan: Plan) -> Tensor:
    """Render the batch (B, 3, size, size), as floats in 0..1.

    `pixels` is the pool: uint8 (slots, imgsz + 2, imgsz + 2, 3). Each image starts at (1, 1) of its
    slot, and the rest of the slot is grey.
    """
    imgsz = pixels.shape[1] - 2
    points = trace_back(plan, plan.pixel_centres, imgsz)
    views = _sample_pixels(pixels, points)  # (3, V, size, size)
    batch_size = len(plan.blend)
    if views.shape[1] > batch_size:
        views = views[:, :batch_size].lerp(views[:, batch_size:], plan.blend[:, None, None])
    return jitter_colour(views.div_(255), plan.hsv).transpose(0, 1)


def trace_back(plan: Plan, grid: Tensor, imgsz: int) -> SourcePoints:
    """Follow output points back through the warp, to the tile and the image that they show.

    `grid` (size,) gives both the x of each column and the y of each row.
    """
    per_x, per_y, constant = plan.to_canvas.permute(2, 1, 0)[..., None, None]  # each (3, V, 1, 1)
    x, y, depth = per_x * grid + (per_y * grid[:, None] + constant)
    depth = depth.clamp(min=1e-6)  # beyond the horizon is far outside the canvas
    x = x / depth
    y = y / depth
    if plan.pasted.numel():
        nearest = grid.long()
        x = torch.where(plan.pasted[:, nearest[:, None], nearest], -x, x)

    is_right = x >= plan.mosaic_centres[:, 0, None, None]
    is_below = y >= plan.mosaic_centres[:, 1, None, None]
    tile = (is_right.long() + 2 * is_below).flatten(1)

    def of_tile(values: Tensor) -> Tensor:
        return values.gather(1, tile).view_as(x)

    # The added half makes whole numbers the pixel centres of a slot, with its border of 1.
    return SourcePoints(
        slot=of_tile(plan.images),
        x=x - of_tile(plan.origins[..., 0] - 0.5),
        y=y - of_tile(plan.origins[..., 1] - 0.5),
        is_on_canvas=torch.maximum(x.abs(), y.abs()) < imgsz,
    )


def _sample_pixels(pixels: Tensor, points: SourcePoints) -> Tensor:
    """Read the pool bilinearly: (3, V, size, size). What is outside an image lands on grey."""
    side = pixels.shape[1]
    x = points.x.clamp(0, side - 1) * points.is_on_canvas
    y = points.y.clamp(0, side - 1)
    left = x.floor().clamp_(max=side - 2)
    top = y.floor().clamp_(max=side - 2)
    index = top.long().add_(points.slot, alpha=side).mul_(side).add_(left.long())

    def neighbour(offset: int) -> Tensor:
        return pixels.flatten(0, 2)[offset:][index].permute(3, 0, 1, 2).float()

    x_fraction = x - left
    upper = neighbour(0).lerp_(neighbour(1), x_fraction)
    lower = neighbour(side).lerp_(neighbour(side + 1), x_fraction)
    return upper.lerp_(lower, y - top)


def jitter_colour(rgb: Tensor, hsv: Tensor) -> Tensor:
    """Shift the hue, and scale the saturation and value, of (3, B, H, W) images in 0..1."""
    hue_shift, saturation_gain, value_gain = hsv.T[..., None, None]
    red, green, blue = rgb
    value = torch.maximum(torch.maximum(red, green), blue)
    lowest = torch.minimum(torch.minimum(red, green), blue)
    chroma = (value - lowest).clamp_(min=1e-9)

    # Hue, in sixths of a turn, is the way from red along the colour hexagon: positive towards
    # green, and negative towards blue. This one expression covers all six edges.
    way_from_red = (green + blue - red - value) / chroma + 2
    hue = torch.copysign(way_from_red, green - blue) + 6 * hue_shift
    saturation = (chroma / value.clamp(min=1e-6) * saturation_gain).clamp_(max=1)
    value = (value * value_gain).clamp_(max=1)

    # A channel is at full value within one sixth of its own hue, and at its lowest beyond two.
    own_hue = 2 * torch.arange(3, device=rgb.device).view(3, 1, 1, 1)
    distance = hue - own_hue
    distance = distance.sub_((distance / 6).round_(), alpha=6).abs_()  # the short way round
    darkening = distance.sub_(1).clamp_(0, 1)
    return torch.addcmul(value, darkening, value * saturation, value=-1)


class FeatureMaps(NamedTuple):
    """A teacher's features for the images in the pool."""

    values: Tensor  # (slots, cells, cells, channels); an image's map starts at the top left
    map_sizes: Tensor  # (slots, 2) the columns and rows that it fills
    image_sizes: Tensor  # (slots, 2) the width and height that those cover


def render_features(features: FeatureMaps, plan: Plan, imgsz: int, stride: int) -> Tensor:
    """Give a teacher's features the same augmentation as the pixels.

    Returns (B, size / stride, size / stride, channels), with zeros where the batch is grey.
    """
    cell_centres = plan.pixel_centres.view(-1, stride).mean(dim=1)
    points = trace_back(plan, cell_centres, imgsz)
    in_image = (torch.stack([points.x, points.y], dim=-1) - 0.5) / features.image_sizes[points.slot]
    is_image = ((in_image >= 0) & (in_image <= 1)).all(dim=-1) & points.is_on_canvas

    # Bilinear, between the centres of the teacher's cells.
    last_cell = features.map_sizes[points.slot] - 1
    position = torch.minimum((in_image * (last_cell + 1) - 0.5).clamp(min=0), last_cell)
    left, top = position.long().unbind(-1)
    right, bottom = position.ceil().long().unbind(-1)
    x_fraction, y_fraction = position.frac()[..., None].unbind(-2)

    def read(row: Tensor, column: Tensor) -> Tensor:
        return features.values[points.slot, row, column].float()

    upper = read(top, left).lerp_(read(top, right), x_fraction)
    lower = read(bottom, left).lerp_(read(bottom, right), x_fraction)
    views = upper.lerp_(lower, y_fraction) * is_image[..., None]

    batch_size = len(plan.blend)
    if len(views) > batch_size:
        views = views[:batch_size].lerp(views[batch_size:], plan.blend[:, None, None, None])
    return views
