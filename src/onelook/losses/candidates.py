"""Which anchors may learn a box at all."""

from collections.abc import Iterator

import torch
from torch import Tensor

from onelook.models.decoding import Anchors
from onelook.models.metadata import REG_MAX, STRIDES

MIN_SIDE = 16.0  # px: smaller boxes are widened when looking for candidates, so that each has one
CHUNK = 1 << 21  # box-anchor pairs handled at once, which bounds the memory
NEIGHBOURS = 64  # boxes that share one search on a CPU


def candidates(grid: Anchors, xyxy: Tensor, reach: bool) -> Tensor:
    """(G, 4) -> (G, A): whether the anchor's point lies strictly inside the box, widened to MIN_SIDE."""
    centre, half = (xyxy[:, :2] + xyxy[:, 2:]) / 2, (xyxy[:, 2:] - xyxy[:, :2]) / 2
    x, y = grid.points.T.contiguous()
    across, down = (x - centre[:, :1]).abs(), (y - centre[:, 1:]).abs()
    if not reach:
        return (across < half[:, :1].clamp(min=MIN_SIDE / 2)) & (
            down < half[:, 1:].clamp(min=MIN_SIDE / 2)
        )

    # A side is at most REG_MAX - 1 strides away, so an anchor any further from an edge would cut the box short.
    # The coarsest level is exempt, as nothing reaches further. A box that is too long for P4 is widened
    # to P5's stride, so that a thin one cannot fall between two of its rows.
    strides = grid.strides[:, 0]
    furthest = torch.maximum(across + half[:, :1], down + half[:, 1:])
    reaches = (furthest <= (REG_MAX - 1) * strides) | (strides == STRIDES[-1])
    is_long = half.amax(dim=1, keepdim=True) > (REG_MAX - 2) * STRIDES[1]
    widened = torch.maximum(half, torch.where(is_long, STRIDES[-1] / 2 + 0.01, MIN_SIDE / 2))
    return (across < widened[:, :1]) & (down < widened[:, 1:]) & reaches


def searches(grid: Anchors, xyxy: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Every box once, in groups: the indices of some boxes, and those of anchors that include all their candidates.

    On a GPU no shape may depend on a value, so that is every anchor. A CPU groups boxes by size and place, and
    searches only around each group, which in a crowded image is a small part of it.
    """
    count, rows = len(xyxy), max(1, CHUNK // len(grid.points))
    if not xyxy.is_cpu or count <= NEIGHBOURS:
        everywhere = torch.arange(len(grid.points), device=xyxy.device)
        yield from (
            (group, everywhere) for group in torch.arange(count, device=xyxy.device).split(rows)
        )
        return
    octave = (xyxy[:, 2:] - xyxy[:, :2]).amax(dim=1).clamp(min=2 * MIN_SIDE).log2().floor()
    band = (xyxy[:, 1] / (4 * 2**octave)).floor()
    order = xyxy[:, 0].argsort(stable=True)
    for key in (band, octave):
        order = order[key[order].argsort(stable=True)]
    margin = STRIDES[-1] / 2 + 1  # more than any box is widened by
    for group in order.split(min(rows, NEIGHBOURS)):
        low, high = xyxy[group, :2].amin(dim=0) - margin, xyxy[group, 2:].amax(dim=0) + margin
        yield group, ((grid.points > low) & (grid.points < high)).all(dim=1).nonzero()[:, 0]
