"""The building blocks. Every tensor here is (B, channels, H, W)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval


class Conv(nn.Module):
    """Convolution, batch norm, SiLU."""

    def __init__(self, inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
        self.norm: nn.Module = nn.BatchNorm2d(outputs, eps=1e-3, momentum=0.03)

    def forward(self, x: Tensor) -> Tensor:
        return F.silu(self.norm(self.conv(x)))

    def fold(self) -> None:
        """After training, batch norm is a fixed scale and shift, which the convolution can absorb."""
        if isinstance(self.norm, nn.BatchNorm2d):
            self.conv, self.norm = fuse_conv_bn_eval(self.conv, self.norm), nn.Identity()


class Bottleneck(nn.Module):
    def __init__(self, channels: int, shortcut: bool, first_kernel: int = 3) -> None:
        super().__init__()
        self.first = Conv(channels, channels, first_kernel)
        self.second = Conv(channels, channels, 3)
        self.shortcut = shortcut

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.second(self.first(x))
        return x + y if self.shortcut else y


class C2f(nn.Module):
    """YOLOv8's stage: half the channels run through a chain, and every step of the chain reaches the output."""

    def __init__(self, inputs: int, outputs: int, depth: int, shortcut: bool) -> None:
        super().__init__()
        half = outputs // 2
        self.expand = Conv(inputs, 2 * half)
        self.chain = nn.ModuleList(Bottleneck(half, shortcut) for _ in range(depth))
        self.merge = Conv((2 + depth) * half, outputs)

    def forward(self, x: Tensor) -> Tensor:
        halves = self.expand(x).chunk(2, dim=1)
        parts = [halves[0], halves[1]]
        for bottleneck in self.chain:
            parts.append(bottleneck(parts[-1]))
        return self.merge(torch.cat(parts, dim=1))


class C3(nn.Module):
    """YOLOv5's stage: only the end of the chain reaches the output."""

    def __init__(self, inputs: int, outputs: int, depth: int, shortcut: bool) -> None:
        super().__init__()
        half = outputs // 2
        self.chain = nn.Sequential(
            Conv(inputs, half), *(Bottleneck(half, shortcut, 1) for _ in range(depth))
        )
        self.bypass = Conv(inputs, half)
        self.merge = Conv(2 * half, outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.merge(torch.cat([self.chain(x), self.bypass(x)], dim=1))


class Elan(nn.Module):
    """YOLOv7's stage: always two pairs of 3x3 convolutions, without shortcuts."""

    def __init__(self, inputs: int, outputs: int, depth: int, shortcut: bool) -> None:
        super().__init__()
        half = outputs // 2
        self.bypass = Conv(inputs, half)
        self.entry = Conv(inputs, half)
        self.chain = nn.ModuleList(Bottleneck(half, shortcut=False) for _ in range(2))
        self.merge = Conv(4 * half, outputs)

    def forward(self, x: Tensor) -> Tensor:
        parts = [self.bypass(x), self.entry(x)]
        for pair in self.chain:
            parts.append(pair(parts[-1]))
        return self.merge(torch.cat(parts, dim=1))


class SPPF(nn.Module):
    """Three chained 5x5 max-pools see as far as pools of 5, 9 and 13, for less work."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.reduce = Conv(channels, channels // 2)
        self.pool = nn.MaxPool2d(5, stride=1, padding=2)
        self.merge = Conv(channels // 2 * 4, channels)

    def forward(self, x: Tensor) -> Tensor:
        parts = [self.reduce(x)]
        for _ in range(3):
            parts.append(self.pool(parts[-1]))
        return self.merge(torch.cat(parts, dim=1))


STAGES = {"c2f": C2f, "c3": C3, "elan": Elan}
