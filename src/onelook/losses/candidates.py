"""Which anchors may be assigned to a ground-truth box at all."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from onelook.models.head import Anchors
from onelook.models.spec import ModelSpec

MIN_SIDE = 16.0  # px: a smaller box is widened to this, so that some anchor lies inside it
MAX_PAIRS = 1 << 21  # box-anchor pairs that are compared at once, which bounds the memory
GROUP_SIZE = 64  # neighbouring boxes that a CPU compares with the same anchors


def is_candidate(anchors: Anchors, gt_boxes: Tensor, spec: ModelSpec, reach: bool) -> Tensor:
    """Tell for each of G boxes and A anchors whether the anchor lies inside the box: (G, A).

    With `reach`, the anchor must also be able to predict the box. A side is at most
    `reg_max - 1` strides away, so an anchor further from an edge would cut the box short.
    """
    centres = (gt_boxes[:, :2] + gt_boxes[:, 2:]) / 2
    half_sizes = (gt_boxes[:, 2:] - gt_boxes[:, :2]) / 2
    x, y = anchors.points.T.contiguous()
    dx = (x - centres[:, :1]).abs()  # (G, A)
    dy = (y - centres[:, 1:]).abs()

    def is_within(half_sizes: Tensor) -> Tensor:
        return (dx < half_sizes[:, :1]) & (dy < half_sizes[:, 1:])

    if not reach:
        return is_within(half_sizes.clamp(min=MIN_SIDE / 2))

    strides = anchors.strides[:, 0]
    furthest_edge = torch.maximum(dx + half_sizes[:, :1], dy + half_sizes[:, 1:])
    reaches_edges = furthest_edge <= (spec.reg_max - 1) * strides
    is_coarsest = strides == spec.max_stride  # exempt, since nothing reaches further

    # A box that is too long for P4 is widened to P5's stride. A thin one could otherwise fall
    # between two rows of P5's anchors.
    is_long = half_sizes.amax(dim=1, keepdim=True) > (spec.reg_max - 2) * spec.strides[-2]
    min_half_size = torch.where(is_long, spec.max_stride / 2 + 0.01, MIN_SIDE / 2)
    return is_within(torch.maximum(half_sizes, min_half_size)) & (reaches_edges | is_coarsest)


class Group(NamedTuple):
    """Some of the ground-truth boxes, and a set of anchors that includes all their candidates."""

    gt_indices: Tensor
    anchor_indices: Tensor


def groups_to_compare(anchors: Anchors, gt_boxes: Tensor, max_stride: int) -> Iterator[Group]:
    """Split the work of comparing boxes with anchors. Every box is in one group.

    On a GPU no shape may depend on a value, so each group has every anchor. A CPU groups the
    boxes by size and position, and takes only the anchors around a group. In a crowded image
    those are few.
    """
    device = gt_boxes.device
    max_boxes = max(1, MAX_PAIRS // len(anchors.points))
    if not gt_boxes.is_cpu or len(gt_boxes) <= GROUP_SIZE:
        all_anchors = torch.arange(len(anchors.points), device=device)
        for gt_indices in torch.arange(len(gt_boxes), device=device).split(max_boxes):
            yield Group(gt_indices, all_anchors)
        return

    # Sort by size, then into horizontal bands, then from left to right.
    long_sides = (gt_boxes[:, 2:] - gt_boxes[:, :2]).amax(dim=1)
    octaves = long_sides.clamp(min=2 * MIN_SIDE).log2().floor()
    bands = (gt_boxes[:, 1] / (4 * 2**octaves)).floor()
    order = gt_boxes[:, 0].argsort(stable=True)
    for key in (bands, octaves):
        order = order[key[order].argsort(stable=True)]

    margin = max_stride / 2 + 1  # more than any box is widened by
    for gt_indices in order.split(min(max_boxes, GROUP_SIZE)):
        top_left = gt_boxes[gt_indices, :2].amin(dim=0) - margin
        bottom_right = gt_boxes[gt_indices, 2:].amax(dim=0) + margin
        is_near = ((anchors.points > top_left) & (anchors.points < bottom_right)).all(dim=1)
        yield Group(gt_indices, is_near.nonzero()[:, 0])
