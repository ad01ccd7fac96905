"""The head, and how its outputs become boxes.

The head is anchor-free: an anchor is only a point, the centre of one cell of P3, P4 or P5.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from onelook.models.blocks import Conv
from onelook.models.spec import ModelSpec


class Anchors(NamedTuple):
    points: Tensor  # (A, 2) x and y, in pixels
    strides: Tensor  # (A, 1)

    def select(self, indices: Tensor) -> "Anchors":
        return Anchors(self.points[indices], self.strides[indices])


class HeadOutput(NamedTuple):
    box_logits: Tensor  # (B, A, 4R) left, top, right, bottom
    class_logits: Tensor  # (B, A, C)
    anchors: Anchors
    extras: Tensor | None = None  # (B, A, E) for mask coefficients, keypoints or an angle
    prototypes: Tensor | None = None  # (B, E, H / 4, W / 4), for masks

    def boxes(self) -> Tensor:
        """Decode every anchor's box: (B, A, 4), in pixels."""
        return decode_boxes(self.box_logits, self.anchors)

    def log_bins(self) -> Tensor:
        """Give the log probability of each bin, for every anchor and side: (B, A, 4, R)."""
        return self.box_logits.float().unflatten(2, (4, -1)).log_softmax(dim=3)

    def scores(self) -> Tensor:
        """Give every anchor's score for each class: (B, A, C), from 0 to 1."""
        return self.class_logits.float().sigmoid()


class Branch(nn.Module):
    """Two 3x3 convolutions, then a 1x1 convolution to the logits."""

    def __init__(self, in_channels: int, width: int, initial_bias: Tensor) -> None:
        super().__init__()
        self.first = Conv(in_channels, width, 3)
        self.second = Conv(width, width, 3)
        self.logits = nn.Conv2d(width, len(initial_bias), 1)
        self.logits.bias = nn.Parameter(initial_bias)

    def forward(self, x: Tensor) -> Tensor:
        return self.logits(self.second(self.first(x)))


class Prototypes(nn.Module):
    """Make maps at stride 4. A mask is a weighted sum of them (YOLACT, Bolya et al., 2019)."""

    def __init__(self, in_channels: int, width: int, count: int) -> None:
        super().__init__()
        self.first = Conv(in_channels, width, 3)
        self.upsample = nn.ConvTranspose2d(width, width, 2, stride=2)
        self.second = Conv(width, width, 3)
        self.maps = Conv(width, count)

    def forward(self, p3: Tensor) -> Tensor:
        return self.maps(self.second(self.upsample(self.first(p3))))


class Head(nn.Module):
    """A decoupled head: on each level, one branch says where and another says what.

    Masks, keypoints and rotated boxes add a third branch. Masks also add the prototypes.
    """

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.strides = spec.strides
        self.box = nn.ModuleList()
        self.cls = nn.ModuleList()
        self.extra = nn.ModuleList()
        for channels, stride in zip(spec.channels[2:], spec.strides, strict=True):
            self.box.append(Branch(channels, spec.box_width, torch.ones(4 * spec.reg_max)))
            # Scores start as low as if a 640 px image held five objects. Otherwise the
            # background would swamp the first steps' loss.
            prior = 5 / spec.num_classes / (640 / stride) ** 2
            class_bias = torch.full((spec.num_classes,), math.log(prior))
            self.cls.append(Branch(channels, spec.class_width, class_bias))
            if spec.extra_outputs:
                extra_bias = torch.zeros(spec.extra_outputs)
                if spec.skeleton and spec.skeleton.dims == 3:
                    extra_bias[2::3] = 2.0  # most keypoints are labelled
                self.extra.append(Branch(channels, spec.extra_width, extra_bias))

        self.prototypes = None
        if spec.prototype_width:
            self.prototypes = Prototypes(spec.channels[2], spec.prototype_width, spec.extra_outputs)

    def forward(self, levels: Sequence[Tensor]) -> HeadOutput:
        """Predict for every cell of P3, P4 and P5."""
        box_logits = per_anchor(self.box, levels)
        class_logits = per_anchor(self.cls, levels)
        height = levels[0].shape[2] * self.strides[0]
        width = levels[0].shape[3] * self.strides[0]
        anchors = self.anchors(height, width, box_logits.device)
        extras = per_anchor(self.extra, levels) if self.extra else None
        prototypes = self.prototypes(levels[0]) if self.prototypes else None
        return HeadOutput(box_logits, class_logits, anchors, extras, prototypes)

    def anchors(self, height: int, width: int, device: torch.device) -> Anchors:
        return make_anchors(height, width, self.strides, device)


def per_anchor(branches: nn.ModuleList, levels: Sequence[Tensor]) -> Tensor:
    """Run each level's branch, and list the cells row by row, P3 first: (B, A, channels)."""
    maps = [branch(level) for branch, level in zip(branches, levels, strict=True)]
    return torch.cat([logits.permute(0, 2, 3, 1).flatten(1, 2) for logits in maps], dim=1)


def make_anchors(
    height: int, width: int, strides: Sequence[int], device: torch.device | str = "cpu"
) -> Anchors:
    """Place an anchor at the centre of every cell, in the order of `per_anchor`."""
    points = []
    anchor_strides = []
    for stride in strides:
        x = torch.arange(width // stride, device=device) + 0.5
        y = torch.arange(height // stride, device=device) + 0.5
        centres = torch.stack(torch.meshgrid(x, y, indexing="xy"), dim=-1).flatten(0, 1)
        points.append(centres * stride)
        anchor_strides.append(torch.full_like(centres[:, :1], stride))
    return Anchors(torch.cat(points), torch.cat(anchor_strides))


def decode_boxes(box_logits: Tensor, anchors: Anchors) -> Tensor:
    """Turn box logits (..., A, 4R) into boxes (..., A, 4), in pixels.

    The distance from the anchor to each side is a distribution over 0 to R - 1 strides, and the
    box takes its expectation. This is done in float32: bfloat16 would be 4 px coarse at 640.
    """
    probabilities = box_logits.float().unflatten(-1, (4, -1)).softmax(dim=-1)  # (..., A, 4, R)
    bins = torch.arange(probabilities.shape[-1], dtype=torch.float32, device=box_logits.device)
    distances = (probabilities * bins).sum(dim=-1) * anchors.strides
    top_left = anchors.points - distances[..., :2]
    bottom_right = anchors.points + distances[..., 2:]
    return torch.cat([top_left, bottom_right], dim=-1)
