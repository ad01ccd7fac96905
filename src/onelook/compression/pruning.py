"""Channel pruning: carry what a trained network computes over into a narrower one.

Each layer keeps the channels from which its others can best be predicted. Its weights are then
fitted anew by least squares, from what the narrow network feeds it to what the original puts out
(He et al., 2017). The layers are fitted in order, so each makes up for the losses before it. No
layer needs to know which of its inputs are gone.
"""

from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from onelook.models.blocks import C3, C2f, Conv
from onelook.models.spec import ModelSpec
from onelook.models.yolov8 import YOLOv8

MAX_SAMPLES = 12_000  # cells of a layer's output that its fit looks at
RIDGE = 1e-2  # of the inputs' mean variance; it keeps the weights small where inputs are alike


class Observed(NamedTuple):
    """A layer of the original, at N cells of its output."""

    cells: tuple[Tensor, ...]  # (N,) each: the image, the row and the column
    outputs: Tensor  # (N, channels) after batch norm, before SiLU


class Pruner:
    """Watches a model on (B, 3, H, W) images once, and can then narrow it to any spec."""

    @torch.no_grad()
    def __init__(self, original: YOLOv8, images: Tensor) -> None:
        self._original = original.eval()
        self._images = images.contiguous(memory_format=torch.channels_last)
        self._observed: dict[str, Observed] = {}
        generator = torch.Generator().manual_seed(0)

        def observe(name: str, _layer: nn.Module, _inputs: object, output: Tensor) -> None:
            maps = output.permute(0, 2, 3, 1)
            chosen = torch.randperm(maps.shape[:3].numel(), generator=generator)[:MAX_SAMPLES]
            cells = torch.unravel_index(chosen, maps.shape[:3])
            self._observed[name] = Observed(cells, maps[cells])

        with ExitStack() as hooks:
            for name, layer in _layers(original).items():
                last = layer.norm if isinstance(layer, Conv) else layer
                hooks.enter_context(last.register_forward_hook(partial(observe, name)))
            original(self._images)

    @torch.no_grad()
    def narrow(self, spec: ModelSpec) -> YOLOv8:
        """Build the network of `spec`, which is nowhere wider or deeper than the original."""
        model = YOLOv8(spec).eval()
        layers = _layers(model)
        originals = _layers(self._original)
        kept = self._choose_channels(model)

        def fit(name: str, layer: nn.Module, inputs: tuple[Tensor]) -> None:
            cells, outputs = self._observed[name]
            _fit_layer(layer, inputs[0], cells, outputs[:, kept[name]], originals[name])

        with ExitStack() as hooks:
            for name, layer in layers.items():
                hooks.enter_context(layer.register_forward_pre_hook(partial(fit, name)))
            model(self._images)
        return model

    def _choose_channels(self, model: YOLOv8) -> dict[str, Tensor]:
        """Tell for each layer which of the original's output channels it stands for."""
        covariances = {
            name: F.silu(observed.outputs).T.cov().reshape(observed.outputs.shape[1], -1)
            for name, observed in self._observed.items()
        }
        kept = {
            name: most_telling(covariances[name], _convolution(layer).out_channels)
            for name, layer in _layers(model).items()
        }
        for name, stage in model.named_modules():
            if isinstance(stage, C2f | C3):
                kept |= _tied_channels(name, stage, covariances)
        return kept


def _tied_channels(
    name: str, stage: C2f | C3, covariances: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    """Choose channels within a stage. Layers whose outputs are added must keep the same ones."""
    hidden = stage.merge.conv.out_channels // 2
    added = [
        f"{name}.chain.{index}.second"
        for index, link in enumerate(stage.chain)
        if getattr(link, "shortcut", False)
    ]
    entry = f"{name}.expand" if isinstance(stage, C2f) else f"{name}.chain.0"
    covariance = covariances[entry]
    # C2f's first half bypasses the chain.
    start = len(covariance) // 2 if isinstance(stage, C2f) else 0
    in_chain = sum((covariances[layer] for layer in added), covariance[start:, start:])
    chain = most_telling(in_chain, hidden)
    bypass = most_telling(covariance[:start, :start], min(start, hidden))
    return {entry: torch.cat([bypass, start + chain])} | dict.fromkeys(added, chain)


def most_telling(covariance: Tensor, count: int) -> Tensor:
    """Pick channels one by one: each explains the most variance that the earlier ones leave."""
    if count == len(covariance):
        return torch.arange(count)
    remaining = covariance.double()
    chosen: list[int] = []
    for _ in range(count):
        variances = remaining.diagonal().clamp(min=1e-12)
        explained = remaining.square().sum(dim=0) / variances
        explained[chosen] = -1
        best = int(explained.argmax())
        chosen.append(best)
        remaining = remaining - remaining[best].outer(remaining[best]) / variances[best]
    return torch.tensor(sorted(chosen))


def _fit_layer(
    layer: nn.Module, x: Tensor, cells: tuple[Tensor, ...], wanted: Tensor, original: nn.Module
) -> None:
    """Set a layer's weights, so that on `x` it gives the `wanted` outputs (N, channels)."""
    convolution = _convolution(layer)
    if isinstance(convolution, nn.ConvTranspose2d):
        _fit_upsampling(convolution, x, cells, wanted)
        return
    inputs = _windows(x, cells, convolution)
    weight, bias = least_squares(inputs, wanted)
    if isinstance(layer, Conv) and isinstance(layer.norm, nn.BatchNorm2d):
        # Batch norm takes over the scale and the bias. The weights get the original's size, which
        # is what a learning rate is relative to.
        size = _convolution(original).weight.square().mean().sqrt()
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


def _layers(model: nn.Module) -> dict[str, nn.Module]:
    """Name every `Conv` block, and every convolution that is not within one."""
    return {
        name: layer
        for name, layer in model.named_modules()
        if isinstance(layer, Conv | nn.Conv2d | nn.ConvTranspose2d) and not name.endswith(".conv")
    }


def _convolution(layer: nn.Module) -> nn.Conv2d | nn.ConvTranspose2d:
    convolution = layer.conv if isinstance(layer, Conv) else layer
    assert isinstance(convolution, nn.Conv2d | nn.ConvTranspose2d)
    return convolution
