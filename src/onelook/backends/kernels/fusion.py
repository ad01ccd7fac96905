"""Puts the kernels into a network. Its modules keep their weights and names, and only change their class."""

from collections.abc import Callable

import torch.nn.functional as F
from torch import Tensor, nn
from triton.testing import do_bench_cudagraph

from onelook.backends.kernels.convolution import conv_silu
from onelook.backends.kernels.norm import norm_silu
from onelook.models.blocks import Bottleneck, Conv


class TrainingConv(Conv):
    def forward(self, x: Tensor) -> Tensor:
        if self.training and isinstance(self.norm, nn.BatchNorm2d):
            return norm_silu(self.conv(x), self.norm)
        return super().forward(x)


class PredictingConv(Conv):
    """Batch norm is folded. The first input of each shape times the kernel against cuDNN, and the faster stays."""

    kernel_wins: dict[tuple[int, ...], bool]

    def forward(self, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
        def kernel() -> Tensor:
            assert self.conv.bias is not None
            return conv_silu(x, self.conv.weight, self.conv.bias, self.conv.stride[0], shortcut)

        def library() -> Tensor:
            return F.silu(self.conv(x)) if shortcut is None else F.silu(self.conv(x)) + shortcut

        if (
            x.shape not in self.kernel_wins
        ):  # on a CPU this is Triton's interpreter, which is there to test the kernel
            self.kernel_wins[x.shape] = not x.is_cuda or _time(kernel) < _time(library)
        return kernel() if self.kernel_wins[x.shape] else library()


class PredictingBottleneck(Bottleneck):
    def forward(self, x: Tensor) -> Tensor:
        return self.second(self.first(x), x if self.shortcut else None)


def fuse_for_training(network: nn.Module) -> None:
    for module in network.modules():
        if isinstance(module, Conv):
            module.__class__ = TrainingConv


def fuse_for_prediction(network: nn.Module) -> None:
    for module in network.modules():
        if isinstance(module, Conv):
            module.__class__ = PredictingConv
            module.kernel_wins = {}  # type: ignore[assignment]
        elif isinstance(module, Bottleneck):
            module.__class__ = PredictingBottleneck


def _time(function: Callable[[], Tensor]) -> float:
    return do_bench_cudagraph(function, rep=1)
