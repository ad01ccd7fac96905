"""The decoupled, anchor-free head: one branch says where, the other says what."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from onelook.models.blocks import Conv
from onelook.models.metadata import REG_MAX, STRIDES
from onelook.models.spec import Architecture


class Branch(nn.Module):
    def __init__(self, inputs: int, width: int, bias: Tensor) -> None:
        super().__init__()
        self.first = Conv(inputs, width, 3)
        self.second = Conv(width, width, 3)
        self.logits = nn.Conv2d(width, len(bias), 1)
        self.logits.bias = nn.Parameter(bias)

    def forward(self, x: Tensor) -> Tensor:
        return self.logits(self.second(self.first(x)))


class Head(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.box, self.cls = nn.ModuleList(), nn.ModuleList()
        for inputs, stride in zip(architecture.channels[2:], STRIDES, strict=True):
            # Scores start at the rate of five objects in a 640 px image, so that background does not swamp the loss.
            prior = math.log(5 / architecture.classes / (640 / stride) ** 2)
            self.box.append(Branch(inputs, architecture.box_width, torch.ones(4 * REG_MAX)))
            self.cls.append(
                Branch(inputs, architecture.class_width, torch.full((architecture.classes,), prior))
            )

    def forward(self, levels: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """P3, P4 and P5 -> box logits (B, A, 4R) and class logits (B, A, C)."""
        return _per_anchor(self.box, levels), _per_anchor(self.cls, levels)


def _per_anchor(branches: nn.ModuleList, levels: Sequence[Tensor]) -> Tensor:
    maps = [branch(level) for branch, level in zip(branches, levels, strict=True)]
    return torch.cat([logits.permute(0, 2, 3, 1).flatten(1, 2) for logits in maps], dim=1)
