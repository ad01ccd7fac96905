"""Convolution, bias, SiLU and shortcut in one kernel, for prediction."""

import torch
import triton
import triton.language as tl
from torch import Tensor

BLOCK_PIXELS = 64
BLOCK_TAPS = 32


def conv_silu(
    x: Tensor, weight: Tensor, bias: Tensor, stride: int, shortcut: Tensor | None = None
) -> Tensor:
    """Compute `silu(conv2d(x)) + shortcut`, with a padding of half the kernel.

    Channels-last inputs are read in place, even as halves of a wider tensor.
    """
    batch, in_channels, height, width = x.shape
    out_channels, _, kernel_size, _ = weight.shape
    out_height = (height - 1) // stride + 1
    out_width = (width - 1) // stride + 1
    num_pixels = batch * out_height * out_width
    out = x.new_empty(batch, out_height, out_width, out_channels)

    x_rows = _pixel_rows(x)
    shortcut_rows = x_rows if shortcut is None else _pixel_rows(shortcut)  # unread if None
    block_channels = max(16, min(64, triton.next_power_of_2(out_channels)))
    grid = (triton.cdiv(num_pixels, BLOCK_PIXELS), triton.cdiv(out_channels, block_channels))
    conv_silu_kernel[grid](
        x=x_rows,
        weight=weight.permute(0, 2, 3, 1).contiguous(),
        bias=bias,
        shortcut=shortcut_rows,
        out=out,
        num_pixels=num_pixels,
        height=height,
        width=width,
        out_height=out_height,
        out_width=out_width,
        x_pitch=x_rows.stride(0),
        shortcut_pitch=shortcut_rows.stride(0),
        IN_CHANNELS=in_channels,
        OUT_CHANNELS=out_channels,
        KERNEL_SIZE=kernel_size,
        STRIDE=stride,
        HAS_SHORTCUT=shortcut is not None,
        BLOCK_PIXELS=BLOCK_PIXELS,
        BLOCK_CHANNELS=block_channels,
        BLOCK_TAPS=BLOCK_TAPS,
    )
    return out.permute(0, 3, 1, 2)


def _pixel_rows(x: Tensor) -> Tensor:
    """Turn (B, channels, H, W) into (pixels, channels) with dense rows, as a view if possible."""
    rows = x.permute(0, 2, 3, 1).flatten(0, 2)
    return rows if rows.stride(1) == 1 else rows.clone(memory_format=torch.contiguous_format)


@triton.jit
def conv_silu_kernel(  # type: ignore[no-untyped-def]
    x,
    weight,
    bias,
    shortcut,
    out,
    num_pixels,
    height,
    width,
    out_height,
    out_width,
    x_pitch,
    shortcut_pitch,
    IN_CHANNELS: tl.constexpr,
    OUT_CHANNELS: tl.constexpr,
    KERNEL_SIZE: tl.constexpr,
    STRIDE: tl.constexpr,
    HAS_SHORTCUT: tl.constexpr,
    BLOCK_PIXELS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
    BLOCK_TAPS: tl.constexpr,
) -> None:
    """Compute one block of (pixels, output channels), as a matrix product over the taps.

    A tap is one (row, column, input channel) of the convolution's window. The (pixels, taps) matrix
    is never built: each block gathers its part from the image. A pitch is the distance in memory
    from one pixel to the next.
    """
    NUM_TAPS: tl.constexpr = KERNEL_SIZE * KERNEL_SIZE * IN_CHANNELS
    pixel = tl.program_id(0).to(tl.int64) * BLOCK_PIXELS + tl.arange(0, BLOCK_PIXELS)[:, None]
    channel = tl.program_id(1) * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)[None, :]
    is_pixel = pixel < num_pixels
    is_channel = channel < OUT_CHANNELS
    image = pixel // (out_height * out_width)
    top = pixel // out_width % out_height * STRIDE - KERNEL_SIZE // 2
    left = pixel % out_width * STRIDE - KERNEL_SIZE // 2

    total = tl.zeros((BLOCK_PIXELS, BLOCK_CHANNELS), tl.float32)
    for first_tap in range(0, NUM_TAPS, BLOCK_TAPS):
        tap = first_tap + tl.arange(0, BLOCK_TAPS)
        is_tap = tap < NUM_TAPS
        row = top + (tap // (KERNEL_SIZE * IN_CHANNELS))[None, :]
        column = left + (tap // IN_CHANNELS % KERNEL_SIZE)[None, :]
        in_image = (row >= 0) & (row < height) & (column >= 0) & (column < width)

        in_pixel = (image * height + row) * width + column
        x_offset = in_pixel * x_pitch + (tap % IN_CHANNELS)[None, :]
        x_block = tl.load(x + x_offset, is_pixel & is_tap[None, :] & in_image, 0.0)
        weight_offset = channel * NUM_TAPS + tap[:, None]
        weight_block = tl.load(weight + weight_offset, is_tap[:, None] & is_channel, 0.0)
        total = tl.dot(x_block, weight_block, total)

    total += tl.load(bias + channel, is_channel, 0.0).to(tl.float32)
    total *= tl.sigmoid(total)
    is_output = is_pixel & is_channel
    if HAS_SHORTCUT:
        total += tl.load(shortcut + pixel * shortcut_pitch + channel, is_output, 0.0).to(tl.float32)
    tl.store(out + pixel * OUT_CHANNELS + channel, total.to(out.dtype.element_ty), is_output)
