"""The network's building blocks. Every tensor here is (B, channels, H, W)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval


class Conv(nn.Module):
    """Convolution, batch norm and SiLU."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int = 1,
        stride: int = 1,
        activation: bool = True,
    ) -> None:
        super().__init__()
        padding = kernel_size // 2
        self.conv = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, bias=False)
        self.norm: nn.Module = nn.BatchNorm2d(out_channels, eps=1e-3, momentum=0.03)
        self.activation = activation

    def forward(self, x: Tensor) -> Tensor:
        x = self.norm(self.conv(x))
        return F.silu(x) if self.activation else x

    def fuse(self) -> None:
        """Absorb batch norm into the convolution. After training it is a fixed scale and shift."""
        if isinstance(self.norm, nn.BatchNorm2d):
            self.conv = fuse_conv_bn_eval(self.conv, self.norm)
            self.norm = nn.Identity()


class Bottleneck(nn.Module):
    """Two convolutions, with or without a residual connection around them."""

    def __init__(self, channels: int, shortcut: bool, first_kernel_size: int = 3) -> None:
        super().__init__()
        self.first = Conv(channels, channels, first_kernel_size)
        self.second = Conv(channels, channels, 3)
        self.shortcut = shortcut

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.second(self.first(x))
        return x + y if self.shortcut else y


class C2f(nn.Module):
    """YOLOv8's stage: half of the channels run through a chain of bottlenecks.

    Every link of the chain is concatenated into the output, so each has a short path to the loss.
    """

    def __init__(self, in_channels: int, out_channels: int, depth: int, shortcut: bool) -> None:
        super().__init__()
        hidden = out_channels // 2
        self.expand = Conv(in_channels, 2 * hidden)
        self.chain = nn.ModuleList(Bottleneck(hidden, shortcut) for _ in range(depth))
        self.merge = Conv((2 + depth) * hidden, out_channels)

    def forward(self, x: Tensor) -> Tensor:
        bypass, y = self.expand(x).chunk(2, dim=1)
        outputs = [bypass, y]
        for bottleneck in self.chain:
            y = bottleneck(y)
            outputs.append(y)
        return self.merge(torch.cat(outputs, dim=1))


class C3(nn.Module):
    """YOLOv5's stage: like C2f, but only the end of the chain reaches the output."""

    def __init__(self, in_channels: int, out_channels: int, depth: int, shortcut: bool) -> None:
        super().__init__()
        hidden = out_channels // 2
        entry = Conv(in_channels, hidden)
        bottlenecks = [Bottleneck(hidden, shortcut, first_kernel_size=1) for _ in range(depth)]
        self.chain = nn.Sequential(entry, *bottlenecks)
        self.bypass = Conv(in_channels, hidden)
        self.merge = Conv(2 * hidden, out_channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.merge(torch.cat([self.chain(x), self.bypass(x)], dim=1))


class Elan(nn.Module):
    """YOLOv7's stage: always two pairs of 3x3 convolutions, without residual connections."""

    def __init__(self, in_channels: int, out_channels: int, depth: int, shortcut: bool) -> None:
        super().__init__()
        hidden = out_channels // 2
        self.bypass = Conv(in_channels, hidden)
        self.entry = Conv(in_channels, hidden)
        self.chain = nn.ModuleList(Bottleneck(hidden, shortcut=False) for _ in range(2))
        self.merge = Conv(4 * hidden, out_channels)

    def forward(self, x: Tensor) -> Tensor:
        outputs = [self.bypass(x), self.entry(x)]
        for pair in self.chain:
            outputs.append(pair(outputs[-1]))
        return self.merge(torch.cat(outputs, dim=1))


class SPPF(nn.Module):
    """Spatial pyramid pooling, fast: it widens the receptive field at the end of the backbone.

    Three 5x5 max-pools in a row see as far as pools of 5, 9 and 13, for less work.
    """

    def __init__(self, channels: int, activation: bool = True) -> None:
        super().__init__()
        hidden = channels // 2
        self.reduce = Conv(channels, hidden, activation=activation)
        self.pool = nn.MaxPool2d(5, stride=1, padding=2)
        self.merge = Conv(4 * hidden, channels)

    def forward(self, x: Tensor) -> Tensor:
        outputs = [self.reduce(x)]
        for _ in range(3):
            outputs.append(self.pool(outputs[-1]))
        return self.merge(torch.cat(outputs, dim=1))


STAGES = {"c2f": C2f, "c3": C3, "elan": Elan}
