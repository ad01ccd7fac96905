"""Put the kernels into a model. Its modules keep their weights and names, and change class."""

import torch
from torch import Tensor, nn

from onelook.backends.kernels.convolution import convolve
from onelook.backends.kernels.layout import new_map
from onelook.backends.kernels.norm import norm_silu
from onelook.models.blocks import Bottleneck, C2f, Conv
from onelook.models.head import Anchors, Branch, Head


def fuse_for_training(model: nn.Module) -> None:
    """Run each batch norm and the SiLU after it together."""
    for module in model.modules():
        if isinstance(module, Conv) and module.activation:
            module.__class__ = TrainingConv


def fuse_for_prediction(model: nn.Module) -> None:
    """Run each convolution, its SiLU and its shortcut as one kernel. Batch norm must be fused."""
    replacements: dict[type, type] = {
        Conv: PredictingConv,
        TrainingConv: PredictingConv,
        Bottleneck: PredictingBottleneck,
        C2f: PredictingC2f,
        Branch: PredictingBranch,
        Head: PredictingHead,
    }
    for module in model.modules():
        module.__class__ = replacements.get(type(module), type(module))


class TrainingConv(Conv):
    def forward(self, x: Tensor) -> Tensor:
        if self.training and isinstance(self.norm, nn.BatchNorm2d):
            return norm_silu(self.conv(x), self.norm)
        return super().forward(x)


class PredictingConv(Conv):
    def forward(
        self, x: Tensor, shortcut: Tensor | None = None, out: Tensor | None = None
    ) -> Tensor:
        return convolve(x, self.conv, self.activation, shortcut, out)


class PredictingBottleneck(Bottleneck):
    """Leaves adding the shortcut to its second convolution."""

    def forward(self, x: Tensor, out: Tensor | None = None) -> Tensor:
        shortcut = x if self.shortcut else None
        return self.second(self.first(x), shortcut, out)


class PredictingC2f(C2f):
    """Concatenates nothing: each link of the chain writes straight into its range of channels."""

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.expand.conv.out_channels // 2
        outputs = new_map(x, self.merge.conv.in_channels)
        self.expand(x, out=outputs[:, : 2 * hidden])
        _, y, *links = outputs.split(hidden, dim=1)
        for bottleneck, link in zip(self.chain, links, strict=True):
            y = bottleneck(y, out=link)
        return self.merge(outputs)


class PredictingBranch(Branch):
    def forward(self, x: Tensor) -> Tensor:
        return convolve(self.second(self.first(x)), self.logits, silu=False)


class PredictingHead(Head):
    """Keeps the anchors of each shape. Making them takes some 25 small kernels."""

    def anchors(self, height: int, width: int, device: torch.device) -> Anchors:
        known: dict[tuple[int, int], Anchors] = vars(self).setdefault("known_anchors", {})
        if (height, width) not in known:  # never dropped, since a CUDA graph may be reading them
            known[height, width] = super().anchors(height, width, device)
        return known[height, width]
