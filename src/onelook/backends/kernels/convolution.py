"""Convolution, bias, SiLU and shortcut in one kernel, for prediction."""

import torch
import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def conv_silu_kernel(  # type: ignore[no-untyped-def]
    x, weight, bias, shortcut, out, pixels, height, width, out_height, out_width, x_pitch, shortcut_pitch, out_pitch,
    INPUTS: tl.constexpr, OUTPUTS: tl.constexpr, KERNEL: tl.constexpr, STRIDE: tl.constexpr, ADD: tl.constexpr,
    BLOCK_PIXELS: tl.constexpr, BLOCK_OUTPUTS: tl.constexpr, BLOCK_TAPS: tl.constexpr,
) -> None:  # fmt: skip
    """A matrix product of (pixels, taps) with (taps, outputs), where a tap is one (dy, dx, input channel).

    The left matrix is never built: each block gathers its part from the channels-last image.
    """
    pixel = tl.program_id(0).to(tl.int64) * BLOCK_PIXELS + tl.arange(0, BLOCK_PIXELS)[:, None]
    output = tl.program_id(1) * BLOCK_OUTPUTS + tl.arange(0, BLOCK_OUTPUTS)[None, :]
    image = pixel // (out_height * out_width)
    top = pixel // out_width % out_height * STRIDE - KERNEL // 2
    left = pixel % out_width * STRIDE - KERNEL // 2

    total = tl.zeros((BLOCK_PIXELS, BLOCK_OUTPUTS), tl.float32)
    for start in range(0, KERNEL * KERNEL * INPUTS, BLOCK_TAPS):
        tap = start + tl.arange(0, BLOCK_TAPS)
        exists = tap < KERNEL * KERNEL * INPUTS
        row, column = (
            top + (tap // (KERNEL * INPUTS))[None, :],
            left + (tap // INPUTS % KERNEL)[None, :],
        )
        inside = (
            (pixel < pixels)
            & exists[None, :]
            & (row >= 0)
            & (row < height)
            & (column >= 0)
            & (column < width)
        )
        patch = tl.load(
            x + ((image * height + row) * width + column) * x_pitch + (tap % INPUTS)[None, :],
            inside,
            0.0,
        )
        taps = tl.load(
            weight + output * KERNEL * KERNEL * INPUTS + tap[:, None],
            exists[:, None] & (output < OUTPUTS),
            0.0,
        )
        total = tl.dot(patch, taps, total)

    total += tl.load(bias + output, output < OUTPUTS, 0.0).to(tl.float32)
    total *= tl.sigmoid(total)
    stored = (pixel < pixels) & (output < OUTPUTS)
    if ADD:
        total += tl.load(shortcut + pixel * shortcut_pitch + output, stored, 0.0).to(tl.float32)
    tl.store(out + pixel * out_pitch + output, total.to(out.dtype.element_ty), stored)


def conv_silu(
    x: Tensor, weight: Tensor, bias: Tensor, stride: int, shortcut: Tensor | None = None
) -> Tensor:
    """`silu(conv2d(x)) + shortcut`. `x` and `shortcut` are read in place, even as halves of a wider tensor."""
    (batch, inputs, height, width), (outputs, _, kernel, _) = x.shape, weight.shape
    out_height, out_width = (height - 1) // stride + 1, (width - 1) // stride + 1
    out = x.new_empty(batch, out_height, out_width, outputs)
    x, added = _pixel_rows(x), out.flatten(0, 2) if shortcut is None else _pixel_rows(shortcut)
    pixels, block_outputs = (
        batch * out_height * out_width,
        max(16, min(64, triton.next_power_of_2(outputs))),
    )
    conv_silu_kernel[triton.cdiv(pixels, 64), triton.cdiv(outputs, block_outputs)](
        x, weight.permute(0, 2, 3, 1).contiguous(), bias, added, out,
        pixels, height, width, out_height, out_width, x.stride(0), added.stride(0), outputs,
        inputs, outputs, kernel, stride, shortcut is not None, 64, block_outputs, 32,
    )  # fmt: skip
    return out.permute(0, 3, 1, 2)


def _pixel_rows(x: Tensor) -> Tensor:
    """(B, channels, H, W) -> (pixels, channels) with unit stride along the channels; a view if that is possible."""
    rows = x.permute(0, 2, 3, 1).flatten(0, 2)
    return rows if rows.stride(1) == 1 else rows.clone(memory_format=torch.contiguous_format)
