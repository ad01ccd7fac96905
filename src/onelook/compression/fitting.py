"""Fit one layer's weights by least squares, so that it gives the outputs that are wanted."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from onelook.models.blocks import Conv

RIDGE = 1e-2  # of the inputs' mean variance; it keeps the weights small where inputs are alike


def fit_layer(
    layer: nn.Module, x: Tensor, cells: tuple[Tensor, ...], wanted: Tensor, original: nn.Module
) -> None:
    """Set a layer's weights, so that on `x` it gives the `wanted` outputs (N, channels)."""
    convolution = convolution_of(layer)
    if isinstance(convolution, nn.ConvTranspose2d):
        _fit_upsampling(convolution, x, cells, wanted)
        return
    inputs = _windows(x, cells, convolution)
    weight, bias = least_squares(inputs, wanted)
    if isinstance(layer, Conv) and isinstance(layer.norm, nn.BatchNorm2d):
        # Batch norm takes over the scale and the bias. The weights get the original's size, which
        # is what a learning rate is relative to.
        size = convolution_of(original).weight.square().mean().sqrt()
        scale = size / weight.square().mean(dim=1).sqrt().clamp(min=1e-12)
        variance, mean = torch.var_mean(inputs @ weight.T, dim=0)
        weight = weight * scale[:, None]
        layer.norm.running_mean = mean * scale
        layer.norm.running_var = variance * scale**2
        layer.norm.weight.copy_((layer.norm.running_var + layer.norm.eps).sqrt() / scale)
        layer.norm.bias.copy_(mean + bias)
    else:
        convolution.get_parameter("bias").copy_(bias)
    convolution.weight.copy_(weight.view_as(convolution.weight))


def _fit_upsampling(
    layer: nn.ConvTranspose2d, x: Tensor, cells: tuple[Tensor, ...], wanted: Tensor
) -> None:
    """Fit a 2x2 transposed convolution. An output cell's place in its square picks the weights."""
    images, rows, columns = cells
    place = F.one_hot(rows % 2 * 2 + columns % 2, 4)  # (N, 4)
    inputs = x[images, :, rows // 2, columns // 2, None] * place[:, None]  # (N, channels, 4)
    weight, bias = least_squares(inputs.flatten(1), wanted)
    layer.weight.copy_(weight.unflatten(1, (-1, 2, 2)).transpose(0, 1))
    layer.get_parameter("bias").copy_(bias)


def least_squares(inputs: Tensor, outputs: Tensor) -> tuple[Tensor, Tensor]:
    """Fit outputs (N, O) to inputs (N, I) by ridge regression: a weight (O, I) and a bias (O,)."""
    input_mean = inputs.mean(dim=0)
    centred = inputs - input_mean
    gram = centred.T @ centred
    gram.diagonal().add_(RIDGE * gram.diagonal().mean() + 1e-6)
    weight = torch.linalg.solve(gram, centred.T @ outputs).T
    return weight, outputs.mean(dim=0) - weight @ input_mean


def _windows(x: Tensor, cells: tuple[Tensor, ...], layer: nn.Conv2d) -> Tensor:
    """Gather what a convolution sees at N output cells: (N, channels * kernel cells)."""
    size = layer.kernel_size[0]
    stride = layer.stride[0]
    windows = F.pad(x, [size // 2] * 4).unfold(2, size, stride).unfold(3, size, stride)
    images, rows, columns = cells
    return windows[images, :, rows, columns].flatten(1)


def convolution_of(layer: nn.Module) -> nn.Conv2d | nn.ConvTranspose2d:
    convolution = layer.conv if isinstance(layer, Conv) else layer
    assert isinstance(convolution, nn.Conv2d | nn.ConvTranspose2d)
    return convolution
