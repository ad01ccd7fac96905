"""Channel pruning: carry what a trained network computes over into a narrower one.

Each layer keeps the channels from which those that matter can best be predicted. Its weights are
then fitted anew by least squares, from what the narrow network feeds it to what the original puts
out (He et al., 2017). The layers are fitted in order, so each makes up for the losses before it.
No layer needs to know which of its inputs are gone.
"""

from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from onelook.compression.fitting import convolution_of, fit_layer
from onelook.compression.sensitivity import equal_class_weights, sensitivities
from onelook.compression.widths import Estimate, work_per_cell
from onelook.models.blocks import C3, C2f, Conv
from onelook.models.spec import ModelSpec
from onelook.models.yolov8 import YOLOv8

MAX_SAMPLES = 12_000  # cells of a layer's output that its fit looks at


class Observed(NamedTuple):
    """A layer of the original, at N cells of its output."""

    cells: tuple[Tensor, ...]  # (N,) each: the image, the row and the column
    outputs: Tensor  # (N, channels) after batch norm, before SiLU
    cells_per_image: int


class Ranking(NamedTuple):
    """A layer's C channels, in the order in which they are worth keeping."""

    channels: Tensor  # (C,)
    unexplained: Tensor  # (C + 1,) the variance that is lost if the first 0, 1, 2 ... are kept

    def best(self, count: int) -> Tensor:
        return self.channels[:count].sort().values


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
            self._observed[name] = Observed(cells, maps[cells], maps.shape[1:3].numel())

        with ExitStack() as hooks:
            for name, layer in _layers(original).items():
                last = layer.norm if isinstance(layer, Conv) else layer
                hooks.enter_context(last.register_forward_hook(partial(observe, name)))
            class_weights = equal_class_weights(original(self._images).scores())

        # Each channel is scaled so that its variance is the harm of losing it.
        self._covariances: dict[str, Tensor] = {}
        by_layer = sensitivities(original, _layers(original), self._images, class_weights)
        for name, sensitivity in by_layer.items():
            scaled = F.silu(self._observed[name].outputs) * sensitivity.sqrt()
            self._covariances[name] = scaled.T.cov().reshape(len(sensitivity), -1)
        self._rankings = {name: rank(matrix) for name, matrix in self._covariances.items()}

    def estimate(self, spec: ModelSpec) -> Estimate:
        """Guess what narrowing to `spec` would lose and leave, without doing it."""
        with torch.device("meta"):
            layers = _layers(YOLOv8(spec))
        harm = 0.0
        work = 0.0
        for name, ranking in self._rankings.items():
            kept = 0
            if name in layers:
                convolution = convolution_of(layers[name])
                kept = convolution.out_channels
                work += self._observed[name].cells_per_image * work_per_cell(name, convolution)
            harm += float(ranking.unexplained[kept])
        return Estimate(harm, work)

    @torch.no_grad()
    def narrow(self, spec: ModelSpec) -> YOLOv8:
        """Build the network of `spec`, which is nowhere wider or deeper than the original."""
        model = YOLOv8(spec).eval()
        layers = _layers(model)
        originals = _layers(self._original)
        kept = self._choose_channels(model)

        def fit(name: str, layer: nn.Module, inputs: tuple[Tensor]) -> None:
            cells, outputs, _ = self._observed[name]
            fit_layer(layer, inputs[0], cells, outputs[:, kept[name]], originals[name])

        with ExitStack() as hooks:
            for name, layer in layers.items():
                hooks.enter_context(layer.register_forward_pre_hook(partial(fit, name)))
            model(self._images)
        return model

    def _choose_channels(self, model: YOLOv8) -> dict[str, Tensor]:
        """Tell for each layer which of the original's output channels it stands for."""
        kept = {
            name: self._rankings[name].best(convolution_of(layer).out_channels)
            for name, layer in _layers(model).items()
        }
        for name, stage in model.named_modules():
            if isinstance(stage, C2f | C3):
                kept |= _tied_channels(name, stage, self._covariances)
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
    chain = rank(in_chain).best(hidden)
    bypass = rank(covariance[:start, :start]).best(hidden)
    return {entry: torch.cat([bypass, start + chain])} | dict.fromkeys(added, chain)


def rank(covariance: Tensor) -> Ranking:
    """Pick channels one by one: each explains the most variance that the earlier ones leave."""
    remaining = covariance.to(torch.float64, copy=True)
    negligible = 1e-9 * float(remaining.trace()) + 1e-30
    chosen: list[int] = []
    unexplained = [remaining.trace()]
    for _ in range(len(covariance)):
        variances = remaining.diagonal().clamp(min=negligible)
        explained = remaining.square().sum(dim=0) / variances
        explained[chosen] = -1
        best = int(explained.argmax())
        chosen.append(best)
        remaining -= remaining[best].outer(remaining[best] / variances[best])
        unexplained.append(remaining.trace())
    return Ranking(torch.tensor(chosen, dtype=torch.long), torch.stack(unexplained))


def _layers(model: nn.Module) -> dict[str, nn.Module]:
    """Name every `Conv` block, and every convolution that is not within one."""
    return {
        name: layer
        for name, layer in model.named_modules()
        if isinstance(layer, Conv | nn.Conv2d | nn.ConvTranspose2d) and not name.endswith(".conv")
    }
