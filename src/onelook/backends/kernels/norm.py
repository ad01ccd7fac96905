"""Batch norm and SiLU fused, for training. Only the convolution's output is kept for the backward pass."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor, nn

BLOCK_PIXELS, BLOCK_CHANNELS = 128, 32
FORWARD, SUMS, BACKWARD = (tl.constexpr(mode) for mode in range(3))


@triton.jit
def norm_silu_kernel(  # type: ignore[no-untyped-def]
    x, upstream, out, sums, mean, inverse_std, scale, shift, pixels,
    CHANNELS: tl.constexpr, MODE: tl.constexpr, BLOCK_PIXELS: tl.constexpr, BLOCK_CHANNELS: tl.constexpr,
) -> None:  # fmt: skip
    """On one block of (pixels, channels).

    FORWARD writes the activation. SUMS writes this block's share of the gradients of shift and scale
    to `sums`, (blocks, 2, channels). BACKWARD reads their totals from `sums` and writes the gradient of `x`.
    """
    pixel = tl.program_id(0).to(tl.int64) * BLOCK_PIXELS + tl.arange(0, BLOCK_PIXELS)[:, None]
    channel = tl.program_id(1) * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)[None, :]
    exists = channel < CHANNELS
    offset, inside = pixel * CHANNELS + channel, (pixel < pixels) & exists
    spread, gain = (
        tl.load(inverse_std + channel, exists, 0.0),
        tl.load(scale + channel, exists, 0.0),
    )
    normal = (
        tl.load(x + offset, inside, 0.0).to(tl.float32) - tl.load(mean + channel, exists, 0.0)
    ) * spread
    z = normal * gain + tl.load(shift + channel, exists, 0.0)
    gate = tl.sigmoid(z)
    if MODE == FORWARD:
        tl.store(out + offset, (z * gate).to(out.dtype.element_ty), inside)
    else:
        dz = tl.load(upstream + offset, inside, 0.0).to(tl.float32) * gate * (1 + z * (1 - gate))
        if MODE == SUMS:
            own = sums + tl.program_id(0) * 2 * CHANNELS + channel
            tl.store(own, tl.sum(dz, 0, keep_dims=True), exists)
            tl.store(own + CHANNELS, tl.sum(dz * normal, 0, keep_dims=True), exists)
        else:
            common = tl.load(sums + channel, exists, 0.0) + normal * tl.load(
                sums + CHANNELS + channel, exists, 0.0
            )
            tl.store(
                out + offset,
                ((dz - common / pixels) * gain * spread).to(out.dtype.element_ty),
                inside,
            )


def norm_silu(x: Tensor, norm: nn.BatchNorm2d) -> Tensor:
    """`silu(norm(x))` in training mode, running statistics included."""
    x = x.contiguous(memory_format=torch.channels_last)
    with torch.no_grad():
        if x.is_cuda:  # one pass over half-precision values, summed in float32
            mean, inverse_std = torch.batch_norm_stats(x, norm.eps)
        else:
            variance, mean = torch.var_mean(x.float(), dim=(0, 2, 3), correction=0)
            inverse_std = (variance + norm.eps).rsqrt()
        pixels = x.numel() // len(mean)
        assert (
            norm.running_mean is not None
            and norm.running_var is not None
            and norm.momentum is not None
        )
        norm.running_mean.lerp_(mean, norm.momentum)
        norm.running_var.lerp_(
            (inverse_std**-2 - norm.eps) * pixels / max(pixels - 1, 1), norm.momentum
        )
    return _NormSilu.apply(x, mean, inverse_std, norm.weight, norm.bias)


class _NormSilu(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, *per_channel: Tensor) -> Tensor:
        context.save_for_backward(x, *per_channel)
        out = torch.empty_like(x)
        _launch(FORWARD, x, x, out, per_channel[0], per_channel)
        return out

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        x, *per_channel = context.saved_tensors
        upstream, out = (
            gradients[0].contiguous(memory_format=torch.channels_last),
            torch.empty_like(x),
        )
        sums = per_channel[0].new_empty(
            triton.cdiv(x.numel() // x.shape[1], BLOCK_PIXELS), 2, x.shape[1]
        )
        _launch(SUMS, x, upstream, out, sums, per_channel)
        totals = sums.sum(dim=0)
        _launch(BACKWARD, x, upstream, out, totals, per_channel)
        return out, None, None, totals[1], totals[0]


def _launch(
    mode: Any, x: Tensor, upstream: Tensor, out: Tensor, sums: Tensor, per_channel: Any
) -> None:
    channels = x.shape[1]
    pixels = x.numel() // channels
    norm_silu_kernel[triton.cdiv(pixels, BLOCK_PIXELS), triton.cdiv(channels, BLOCK_CHANNELS)](
        x,
        upstream,
        out,
        sums,
        *per_channel,
        pixels,
        channels,
        mode.value,
        BLOCK_PIXELS,
        BLOCK_CHANNELS,
    )
