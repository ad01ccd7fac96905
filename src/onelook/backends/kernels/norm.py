"""Batch norm and SiLU in one kernel, for training.

Only the convolution's output is kept for the backward pass, which computes the rest again.
"""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor, nn

BLOCK_PIXELS = 128
BLOCK_CHANNELS = 32

# The kernel's modes.
FORWARD = tl.constexpr(0)
SUM_GRADIENTS = tl.constexpr(1)
BACKWARD = tl.constexpr(2)


class Normalisation(NamedTuple):
    """Batch norm for one batch. Each tensor is (channels,)."""

    mean: Tensor
    inverse_std: Tensor
    weight: Tensor
    bias: Tensor


def norm_silu(x: Tensor, norm: nn.BatchNorm2d) -> Tensor:
    """Compute `silu(norm(x))` in training mode, and update the running statistics."""
    x = x.contiguous(memory_format=torch.channels_last)
    with torch.no_grad():
        if x.is_cuda:  # one pass over half-precision values, summed in float32
            mean, inverse_std = torch.batch_norm_stats(x, norm.eps)
        else:
            variance, mean = torch.var_mean(x.float(), dim=(0, 2, 3), correction=0)
            inverse_std = (variance + norm.eps).rsqrt()
        _update_running_statistics(norm, mean, inverse_std, _count_pixels(x))
    return _NormSilu.apply(x, mean, inverse_std, norm.weight, norm.bias)


def _update_running_statistics(
    norm: nn.BatchNorm2d, mean: Tensor, inverse_std: Tensor, num_pixels: int
) -> None:
    assert norm.running_mean is not None and norm.running_var is not None
    assert norm.momentum is not None
    variance = inverse_std**-2 - norm.eps
    unbiased_variance = variance * num_pixels / max(num_pixels - 1, 1)
    norm.running_mean.lerp_(mean, norm.momentum)
    norm.running_var.lerp_(unbiased_variance, norm.momentum)


class _NormSilu(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, *per_channel: Tensor) -> Tensor:
        context.save_for_backward(x, *per_channel)
        norm = Normalisation(*per_channel)
        out = torch.empty_like(x)
        _launch(FORWARD, x, norm, out, grad_output=x, sums=norm.mean)  # the last two are unread
        return out

    @staticmethod
    def backward(context: Any, *grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        x, *per_channel = context.saved_tensors
        norm = Normalisation(*per_channel)
        grad_output = grad_outputs[0].contiguous(memory_format=torch.channels_last)
        grad_x = torch.empty_like(x)

        num_blocks = triton.cdiv(_count_pixels(x), BLOCK_PIXELS)
        block_sums = norm.mean.new_empty(num_blocks, 2, len(norm.mean))
        _launch(SUM_GRADIENTS, x, norm, grad_x, grad_output, block_sums)
        sums = block_sums.sum(dim=0)
        _launch(BACKWARD, x, norm, grad_x, grad_output, sums)
        grad_bias, grad_weight = sums
        return grad_x, None, None, grad_weight, grad_bias


def _count_pixels(x: Tensor) -> int:
    return x.numel() // x.shape[1]


def _launch(
    mode: tl.constexpr,
    x: Tensor,
    norm: Normalisation,
    out: Tensor,
    grad_output: Tensor,
    sums: Tensor,
) -> None:
    channels = x.shape[1]
    num_pixels = _count_pixels(x)
    grid = (triton.cdiv(num_pixels, BLOCK_PIXELS), triton.cdiv(channels, BLOCK_CHANNELS))
    norm_silu_kernel[grid](
        x=x,
        grad_output=grad_output,
        out=out,
        sums=sums,
        means=norm.mean,
        inverse_stds=norm.inverse_std,
        weights=norm.weight,
        biases=norm.bias,
        num_pixels=num_pixels,
        CHANNELS=channels,
        MODE=mode.value,
        BLOCK_PIXELS=BLOCK_PIXELS,
        BLOCK_CHANNELS=BLOCK_CHANNELS,
    )


@triton.jit
def norm_silu_kernel(  # type: ignore[no-untyped-def]
    x,
    grad_output,
    out,
    sums,
    means,
    inverse_stds,
    weights,
    biases,
    num_pixels,
    CHANNELS: tl.constexpr,
    MODE: tl.constexpr,
    BLOCK_PIXELS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
) -> None:
    """Work on one block of (pixels, channels).

    FORWARD writes the activation to `out`. SUM_GRADIENTS writes this block's share of the gradients
    of bias and weight to `sums`, (blocks, 2, channels). BACKWARD reads their totals from `sums`,
    (2, channels), and writes the gradient of `x` to `out`.
    """
    pixel = tl.program_id(0).to(tl.int64) * BLOCK_PIXELS + tl.arange(0, BLOCK_PIXELS)[:, None]
    channel = tl.program_id(1) * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)[None, :]
    is_channel = channel < CHANNELS
    is_element = (pixel < num_pixels) & is_channel
    offset = pixel * CHANNELS + channel

    mean = tl.load(means + channel, is_channel, 0.0)
    inverse_std = tl.load(inverse_stds + channel, is_channel, 0.0)
    weight = tl.load(weights + channel, is_channel, 0.0)
    bias = tl.load(biases + channel, is_channel, 0.0)
    normalised = (tl.load(x + offset, is_element, 0.0).to(tl.float32) - mean) * inverse_std
    z = normalised * weight + bias
    gate = tl.sigmoid(z)

    if MODE == FORWARD:
        tl.store(out + offset, (z * gate).to(out.dtype.element_ty), is_element)
    else:
        grad_silu = tl.load(grad_output + offset, is_element, 0.0).to(tl.float32)
        grad_z = grad_silu * gate * (1 + z * (1 - gate))
        if MODE == SUM_GRADIENTS:
            own_sums = sums + tl.program_id(0) * 2 * CHANNELS + channel
            tl.store(own_sums, tl.sum(grad_z, 0, keep_dims=True), is_channel)
            tl.store(
                own_sums + CHANNELS, tl.sum(grad_z * normalised, 0, keep_dims=True), is_channel
            )
        else:
            grad_bias = tl.load(sums + channel, is_channel, 0.0)
            grad_weight = tl.load(sums + CHANNELS + channel, is_channel, 0.0)
            # Every pixel also moves the batch's mean and variance.
            through_statistics = (grad_bias + normalised * grad_weight) / num_pixels
            grad_x = (grad_z - through_statistics) * weight * inverse_std
            tl.store(out + offset, grad_x.to(out.dtype.element_ty), is_element)
