"""From box logits to boxes."""

from typing import NamedTuple

import torch
from torch import Tensor

from onelook.models.metadata import REG_MAX, STRIDES


class Anchors(NamedTuple):
    points: Tensor  # (A, 2) cell centres as (x, y), in pixels
    strides: Tensor  # (A, 1)


def make_anchors(height: int, width: int, device: torch.device | str = "cpu") -> Anchors:
    """Row by row, P3 first, as the head lays out its output."""
    points, strides = [], []
    for stride in STRIDES:
        columns, rows = (
            torch.arange(side // stride, device=device) + 0.5 for side in (width, height)
        )
        centres = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), dim=-1).flatten(0, 1)
        points.append(centres * stride)
        strides.append(torch.full_like(centres[:, :1], stride))
    return Anchors(torch.cat(points), torch.cat(strides))


def decode_boxes(box_logits: Tensor, anchors: Anchors) -> Tensor:
    """(..., A, 4R) -> (..., A, 4), in float32: bfloat16 would be 4 px coarse at 640.

    Each side is a distribution over whole numbers of strides, and its distance is the expectation.
    """
    logits = box_logits.float().unflatten(-1, (4, REG_MAX))
    bins = torch.arange(REG_MAX, dtype=torch.float32, device=logits.device)
    distances = (logits.softmax(dim=-1) * bins).sum(
        dim=-1
    ) * anchors.strides  # left, top, right, bottom
    return torch.cat(
        [anchors.points - distances[..., :2], anchors.points + distances[..., 2:]], dim=-1
    )
