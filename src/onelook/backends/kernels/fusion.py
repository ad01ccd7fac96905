"""Put the kernels into a model. Its modules keep their weights and names, and change class."""

import torch.nn.functional as F
from torch import Tensor, nn
from triton.testing import do_bench_cudagraph

from onelook.backends.kernels.convolution import conv_silu
from onelook.backends.kernels.norm import norm_silu
from onelook.models.blocks import Bottleneck, Conv


def fuse_for_training(model: nn.Module) -> None:
    """Run each batch norm and the SiLU after it as one kernel."""
    for module in model.modules():
        if isinstance(module, Conv) and module.activation:
            module.__class__ = TrainingConv


def fuse_for_prediction(model: nn.Module) -> None:
    """Run each convolution, its SiLU and its shortcut as one kernel. Batch norm must be fused."""
    for module in model.modules():
        if isinstance(module, Conv) and module.activation:
            module.__class__ = PredictingConv
            vars(module)["kernel_is_faster"] = {}
        elif isinstance(module, Bottleneck):
            module.__class__ = PredictingBottleneck


class TrainingConv(Conv):
    def forward(self, x: Tensor) -> Tensor:
        if self.training and isinstance(self.norm, nn.BatchNorm2d):
            return norm_silu(self.conv(x), self.norm)
        return super().forward(x)


class PredictingConv(Conv):
    """Times the kernel against cuDNN on the first input of each shape, and keeps the faster."""

    kernel_is_faster: dict[tuple[int, ...], bool]

    def forward(self, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
        if not x.is_cuda:  # Triton's interpreter, which is there to test the kernel
            return self._with_kernel(x, shortcut)
        if x.shape not in self.kernel_is_faster:
            kernel_time = do_bench_cudagraph(lambda: self._with_kernel(x, shortcut), rep=1)
            cudnn_time = do_bench_cudagraph(lambda: self._with_cudnn(x, shortcut), rep=1)
            self.kernel_is_faster[x.shape] = kernel_time < cudnn_time
        if self.kernel_is_faster[x.shape]:
            return self._with_kernel(x, shortcut)
        return self._with_cudnn(x, shortcut)

    def _with_kernel(self, x: Tensor, shortcut: Tensor | None) -> Tensor:
        assert self.conv.bias is not None
        return conv_silu(x, self.conv.weight, self.conv.bias, self.conv.stride[0], shortcut)

    def _with_cudnn(self, x: Tensor, shortcut: Tensor | None) -> Tensor:
        y = F.silu(self.conv(x))
        return y if shortcut is None else y + shortcut


class PredictingBottleneck(Bottleneck):
    """Leaves adding the shortcut to its second convolution."""

    def forward(self, x: Tensor) -> Tensor:
        shortcut = x if self.shortcut else None
        return self.second(self.first(x), shortcut)
