"""Batch norm and SiLU together, for training.

These layers do little but move memory, so their time follows the number of passes. Here each
direction makes two: one for sums over all pixels, and one for the result. Only the
convolution's output is kept for the backward pass, which computes the rest again.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor, nn

from onelook.backends.kernels.layout import pixel_rows

BLOCK_ELEMENTS = 2048  # pixels times channels, that a program reads at a time
MAX_BLOCK_CHANNELS = 64
MAX_PROGRAMS = 1024  # a few for each multiprocessor; each takes every Nth block of pixels


def norm_silu(x: Tensor, norm: nn.BatchNorm2d) -> Tensor:
    """Compute `silu(norm(x))` in training mode, and update the running statistics."""
    x = x.contiguous(memory_format=torch.channels_last)
    return _NormSilu.apply(x, norm.weight, norm.bias, norm)


class _Launch:
    """How the pixels and channels of one feature map are shared among programs."""

    def __init__(self, x: Tensor) -> None:
        self.channels = x.shape[1]
        self.num_pixels = x.numel() // self.channels
        block_channels = 16
        while block_channels < MAX_BLOCK_CHANNELS and self.channels % (2 * block_channels) == 0:
            block_channels *= 2
        block_pixels = BLOCK_ELEMENTS // block_channels
        columns = -(-self.channels // block_channels)
        self.shares = min(-(-self.num_pixels // block_pixels), MAX_PROGRAMS // columns)
        self._grid = (columns, self.shares)
        self._blocks = (block_pixels, block_channels)

    def __call__(self, kernel: Any, *arguments: object) -> None:
        kernel[self._grid](*arguments, self.num_pixels, self.channels, *self._blocks)


class _NormSilu(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, x: Tensor, weight: Tensor, bias: Tensor, norm: nn.BatchNorm2d
    ) -> Tensor:
        launch = _Launch(x)
        moments = weight.new_empty(launch.shares, 2, launch.channels)
        launch(moments_kernel, x, moments)

        statistics = weight.new_empty(2, launch.channels)  # the mean, and 1 / standard deviation
        statistics_kernel[(launch.channels,)](
            x,
            moments,
            statistics,
            norm.running_mean,
            norm.running_var,
            norm.momentum,
            norm.eps,
            launch.shares,
            launch.num_pixels,
            launch.channels,
            triton.next_power_of_2(MAX_PROGRAMS),
        )

        out = torch.empty_like(x)
        launch(forward_kernel, x, statistics, weight, bias, out)
        context.save_for_backward(x, statistics, weight, bias)
        return out

    @staticmethod
    def backward(context: Any, *grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        x, statistics, weight, bias = context.saved_tensors
        launch = _Launch(x)
        grad_output = pixel_rows(grad_outputs[0])  # often a part of a concatenation's gradient
        inputs = (x, statistics, weight, bias, grad_output, grad_output.stride(0))

        shares = weight.new_empty(launch.shares, 2, launch.channels)
        launch(parameter_gradients_kernel, *inputs, shares)
        gradients = shares.sum(dim=0)

        grad_x = torch.empty_like(x)
        launch(input_gradient_kernel, *inputs, gradients, grad_x)
        grad_bias, grad_weight = gradients
        return grad_x, grad_weight, grad_bias, None


# In these kernels a block is (pixels, channels). The grid's first axis picks the channels.


@triton.jit
def _own_channels(channels, BLOCK_CHANNELS: tl.constexpr):  # type: ignore[no-untyped-def]
    channel = tl.program_id(0) * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)[None, :]
    return channel, channel < channels


@triton.jit
def _load_pair(pair, channel, channels):  # type: ignore[no-untyped-def]
    """Read both rows of a (2, channels) tensor."""
    first = tl.load(pair + channel, channel < channels, 0.0)
    second = tl.load(pair + channels + channel, channel < channels, 0.0)
    return first, second


@triton.jit
def _store_share(shares, first, second, channel, channels):  # type: ignore[no-untyped-def]
    """Sum two blocks over their pixels, into this program's row of (shares, 2, channels)."""
    own = shares + tl.program_id(1) * 2 * channels + channel
    tl.store(own, tl.sum(first, 0, keep_dims=True), channel < channels)
    tl.store(own + channels, tl.sum(second, 0, keep_dims=True), channel < channels)


@triton.jit
def _silu_slope(z):  # type: ignore[no-untyped-def]
    gate = tl.sigmoid(z)
    return gate * (1 + z * (1 - gate))


@triton.jit(do_not_specialize=["num_pixels"])
def moments_kernel(  # type: ignore[no-untyped-def]
    x, moments, num_pixels, channels, BLOCK_PIXELS: tl.constexpr, BLOCK_CHANNELS: tl.constexpr
) -> None:
    """Sum the values and their squares. Measured from the first pixel, they cancel little."""
    channel, is_channel = _own_channels(channels, BLOCK_CHANNELS)
    origin = tl.load(x + channel, is_channel, 0.0).to(tl.float32)
    total = tl.zeros((BLOCK_PIXELS, BLOCK_CHANNELS), tl.float32)
    squares = tl.zeros((BLOCK_PIXELS, BLOCK_CHANNELS), tl.float32)
    for block in range(tl.program_id(1), tl.cdiv(num_pixels, BLOCK_PIXELS), tl.num_programs(1)):
        pixel = block * BLOCK_PIXELS + tl.arange(0, BLOCK_PIXELS)[:, None]
        is_element = (pixel < num_pixels) & is_channel
        value = tl.load(x + pixel.to(tl.int64) * channels + channel, is_element, 0.0)
        distance = tl.where(is_element, value.to(tl.float32) - origin, 0.0)
        total += distance
        squares += distance * distance
    _store_share(moments, total, squares, channel, channels)


@triton.jit(do_not_specialize=["num_shares", "num_pixels", "channels"])
def statistics_kernel(  # type: ignore[no-untyped-def]
    x,
    moments,
    statistics,
    running_mean,
    running_var,
    momentum,
    eps,
    num_shares,
    num_pixels,
    channels,
    MAX_SHARES: tl.constexpr,
) -> None:
    """Turn all programs' sums into one channel's statistics, and update the running ones."""
    channel = tl.program_id(0)
    share = tl.arange(0, MAX_SHARES)
    own = moments + share * 2 * channels + channel
    distance = tl.sum(tl.load(own, share < num_shares, 0.0)) / num_pixels
    square = tl.sum(tl.load(own + channels, share < num_shares, 0.0)) / num_pixels
    mean = tl.load(x + channel).to(tl.float32) + distance
    variance = tl.maximum(square - distance * distance, 0.0)
    tl.store(statistics + channel, mean)
    tl.store(statistics + channels + channel, tl.rsqrt(variance + eps))

    unbiased_variance = variance * num_pixels / tl.maximum(num_pixels - 1, 1)
    old_mean = tl.load(running_mean + channel)
    old_variance = tl.load(running_var + channel)
    tl.debug_barrier()  # every thread reads them, and one writes
    tl.store(running_mean + channel, old_mean + momentum * (mean - old_mean))
    tl.store(running_var + channel, old_variance + momentum * (unbiased_variance - old_variance))


@triton.jit(do_not_specialize=["num_pixels"])
def forward_kernel(  # type: ignore[no-untyped-def]
    x,
    statistics,
    weights,
    biases,
    out,
    num_pixels,
    channels,
    BLOCK_PIXELS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
) -> None:
    channel, is_channel = _own_channels(channels, BLOCK_CHANNELS)
    mean, inverse_std = _load_pair(statistics, channel, channels)
    scale = inverse_std * tl.load(weights + channel, is_channel, 0.0)
    bias = tl.load(biases + channel, is_channel, 0.0)
    for block in range(tl.program_id(1), tl.cdiv(num_pixels, BLOCK_PIXELS), tl.num_programs(1)):
        pixel = block * BLOCK_PIXELS + tl.arange(0, BLOCK_PIXELS)[:, None]
        is_element = (pixel < num_pixels) & is_channel
        offset = pixel.to(tl.int64) * channels + channel
        z = (tl.load(x + offset, is_element, 0.0).to(tl.float32) - mean) * scale + bias
        tl.store(out + offset, (z * tl.sigmoid(z)).to(out.dtype.element_ty), is_element)


@triton.jit(do_not_specialize=["num_pixels"])
def parameter_gradients_kernel(  # type: ignore[no-untyped-def]
    x,
    statistics,
    weights,
    biases,
    grad_output,
    grad_pitch,
    shares,
    num_pixels,
    channels,
    BLOCK_PIXELS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
) -> None:
    """Write this program's share of the gradients of bias and weight."""
    channel, is_channel = _own_channels(channels, BLOCK_CHANNELS)
    mean, inverse_std = _load_pair(statistics, channel, channels)
    weight = tl.load(weights + channel, is_channel, 0.0)
    bias = tl.load(biases + channel, is_channel, 0.0)
    grad_bias = tl.zeros((BLOCK_PIXELS, BLOCK_CHANNELS), tl.float32)
    grad_weight = tl.zeros((BLOCK_PIXELS, BLOCK_CHANNELS), tl.float32)
    for block in range(tl.program_id(1), tl.cdiv(num_pixels, BLOCK_PIXELS), tl.num_programs(1)):
        pixel = (block * BLOCK_PIXELS + tl.arange(0, BLOCK_PIXELS)[:, None]).to(tl.int64)
        is_element = (pixel < num_pixels) & is_channel
        value = tl.load(x + pixel * channels + channel, is_element, 0.0)
        grad_silu = tl.load(grad_output + pixel * grad_pitch + channel, is_element, 0.0)
        normalised = (value.to(tl.float32) - mean) * inverse_std
        grad_z = grad_silu.to(tl.float32) * _silu_slope(normalised * weight + bias)
        grad_bias += grad_z
        grad_weight += grad_z * normalised
    _store_share(shares, grad_bias, grad_weight, channel, channels)


@triton.jit(do_not_specialize=["num_pixels"])
def input_gradient_kernel(  # type: ignore[no-untyped-def]
    x,
    statistics,
    weights,
    biases,
    grad_output,
    grad_pitch,
    parameter_gradients,
    grad_x,
    num_pixels,
    channels,
    BLOCK_PIXELS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
) -> None:
    channel, is_channel = _own_channels(channels, BLOCK_CHANNELS)
    mean, inverse_std = _load_pair(statistics, channel, channels)
    weight = tl.load(weights + channel, is_channel, 0.0)
    bias = tl.load(biases + channel, is_channel, 0.0)
    grad_bias, grad_weight = _load_pair(parameter_gradients, channel, channels)
    # Every pixel also moves the batch's mean and variance.
    through_mean = grad_bias / num_pixels
    through_variance = grad_weight / num_pixels
    for block in range(tl.program_id(1), tl.cdiv(num_pixels, BLOCK_PIXELS), tl.num_programs(1)):
        pixel = (block * BLOCK_PIXELS + tl.arange(0, BLOCK_PIXELS)[:, None]).to(tl.int64)
        is_element = (pixel < num_pixels) & is_channel
        offset = pixel * channels + channel
        value = tl.load(x + offset, is_element, 0.0)
        grad_silu = tl.load(grad_output + pixel * grad_pitch + channel, is_element, 0.0)
        normalised = (value.to(tl.float32) - mean) * inverse_std
        grad_z = grad_silu.to(tl.float32) * _silu_slope(normalised * weight + bias)
        gradient = (grad_z - through_mean - normalised * through_variance) * (weight * inverse_std)
        tl.store(grad_x + offset, gradient.to(grad_x.dtype.element_ty), is_element)
