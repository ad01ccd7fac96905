"""Convolution, bias, SiLU and shortcut in one kernel, for prediction.

Sizes are arguments and not constants. So a few compiled forms serve every layer of every model, and
a new shape of image costs nothing.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor, nn

from onelook.backends.kernels.layout import new_map, pixel_rows


class Tile(NamedTuple):
    """The part of the matrix product that one program takes on at a time."""

    pixels: int
    channels: int
    taps: int
    warps: int = 4
    stages: int = 3  # loads that are under way at once


def choose_tile(num_pixels: int, out_channels: int) -> Tile:
    """Take the largest tile that still gives every multiprocessor something to do."""
    if out_channels <= 32 and num_pixels >= 8192:
        return Tile(128, 32, 32)
    if num_pixels * out_channels >= 1 << 21:
        return Tile(128, 64, 64)
    if num_pixels * out_channels >= 1 << 17:
        return Tile(64, 32, 64)
    return Tile(32, 32, 128)


def convolve(
    x: Tensor,
    conv: nn.Conv2d,
    silu: bool,
    shortcut: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """Compute `silu(conv(x)) + shortcut`, for a convolution that pads by half its kernel.

    The input, the shortcut and `out` may each be a range of a channels-last tensor's channels.
    """
    weight = conv.weight.permute(0, 2, 3, 1).contiguous()  # no copy if it is channels-last
    out_channels, kernel_size, _, in_channels = weight.shape
    if out is None:
        out = new_map(x, out_channels, conv.stride[0])
    x_rows = pixel_rows(x)
    out_rows = pixel_rows(out)
    shortcut_rows = out_rows if shortcut is None else pixel_rows(shortcut)  # unread if None

    num_pixels = len(out_rows)
    tile = choose_tile(num_pixels, out_channels)
    grid = (-(-num_pixels // tile.pixels), -(-out_channels // tile.channels))
    convolution_kernel[grid](
        x=x_rows,
        weight=weight,
        bias=conv.bias,
        shortcut=shortcut_rows,
        out=out_rows,
        x_pitch=x_rows.stride(0),
        shortcut_pitch=shortcut_rows.stride(0),
        out_pitch=out_rows.stride(0),
        in_channels=in_channels,
        out_channels=out_channels,
        num_pixels=num_pixels,
        height=x.shape[2],
        width=x.shape[3],
        stride=conv.stride[0],
        has_silu=int(silu),
        has_shortcut=int(shortcut is not None),
        KERNEL_SIZE=kernel_size,
        BLOCK_PIXELS=tile.pixels,
        BLOCK_CHANNELS=tile.channels,
        BLOCK_TAPS=tile.taps * 2 // x.itemsize,  # as many bytes in float32 as in float16
        num_warps=tile.warps,
        num_stages=tile.stages,
    )
    return out


@triton.jit(
    do_not_specialize=["num_pixels", "height", "width", "stride", "has_silu", "has_shortcut"]
)
def convolution_kernel(  # type: ignore[no-untyped-def]
    x,
    weight,
    bias,
    shortcut,
    out,
    x_pitch,
    shortcut_pitch,
    out_pitch,
    in_channels,
    out_channels,
    num_pixels,
    height,
    width,
    stride,
    has_silu,
    has_shortcut,
    KERNEL_SIZE: tl.constexpr,
    BLOCK_PIXELS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
    BLOCK_TAPS: tl.constexpr,
) -> None:
    """Compute one block of (pixels, output channels), as a matrix product over the taps.

    A tap is one (row, column, input channel) of the convolution's window. The (pixels, taps) matrix
    is never built: each block gathers its part from the image.
    """
    pixel = tl.program_id(0) * BLOCK_PIXELS + tl.arange(0, BLOCK_PIXELS)[:, None]
    channel = tl.program_id(1) * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)[None, :]
    is_pixel = pixel < num_pixels
    is_channel = channel < out_channels

    # Where each output pixel's window starts.
    out_height = (height - 1) // stride + 1
    out_width = (width - 1) // stride + 1
    image = pixel // (out_height * out_width)
    top = pixel // out_width % out_height * stride - KERNEL_SIZE // 2
    left = pixel % out_width * stride - KERNEL_SIZE // 2
    window = x + ((image * height + top) * width + left).to(tl.int64) * x_pitch

    num_taps = KERNEL_SIZE * KERNEL_SIZE * in_channels
    total = tl.zeros((BLOCK_PIXELS, BLOCK_CHANNELS), tl.float32)
    for first_tap in range(0, num_taps, BLOCK_TAPS):
        tap = first_tap + tl.arange(0, BLOCK_TAPS)
        is_tap = tap < num_taps
        place = tap // in_channels
        down = (place // KERNEL_SIZE)[None, :]
        across = (place % KERNEL_SIZE)[None, :]
        in_rows = (top + down >= 0) & (top + down < height)
        in_columns = (left + across >= 0) & (left + across < width)

        x_offset = (down * width + across) * x_pitch + (tap % in_channels)[None, :]
        x_block = tl.load(window + x_offset, is_pixel & is_tap[None, :] & in_rows & in_columns, 0.0)
        weight_offset = channel * num_taps + tap[:, None]
        weight_block = tl.load(weight + weight_offset, is_tap[:, None] & is_channel, 0.0)
        total = tl.dot(x_block, weight_block, total, input_precision="ieee")

    total += tl.load(bias + channel, is_channel, 0.0).to(tl.float32)
    if has_silu:
        total *= tl.sigmoid(total)
    row = pixel.to(tl.int64)
    is_output = is_pixel & is_channel
    if has_shortcut:
        total += tl.load(shortcut + row * shortcut_pitch + channel, is_output, 0.0).to(tl.float32)
    tl.store(out + row * out_pitch + channel, total.to(out.dtype.element_ty), is_output)
