"""How the kernels see a feature map: as a matrix with a row of channels for each pixel."""

import torch
from torch import Tensor


def pixel_rows(x: Tensor) -> Tensor:
    """Turn (B, channels, H, W) into (pixels, channels) with dense rows, as a view if possible.

    It is possible for a channels-last tensor, and for a range of its channels. The rows' stride is
    their pitch: the distance in memory from one pixel to the next.
    """
    rows = x.permute(0, 2, 3, 1).flatten(0, 2)
    return rows if rows.stride(1) == 1 else rows.clone(memory_format=torch.contiguous_format)


def new_map(like: Tensor, channels: int, stride: int = 1) -> Tensor:
    """Allocate the channels-last output of a layer with this stride, whose input is `like`."""
    batch, _, height, width = like.shape
    out_height = (height - 1) // stride + 1
    out_width = (width - 1) // stride + 1
    return like.new_empty(batch, out_height, out_width, channels).permute(0, 3, 1, 2)
