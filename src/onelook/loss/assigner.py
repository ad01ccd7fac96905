"""Task-aligned assignment (TOOD, Feng et al., 2021): which anchors learn which box.

The batch's boxes are one flat list, so the work grows with G x A and never with B x (most boxes) x A.
No shape depends on a value, and no value is read back to the host.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from onelook.core.metadata import REG_MAX, STRIDES
from onelook.loss.ciou import ciou
from onelook.loss.settings import LossSettings
from onelook.model.decoding import Anchors

MIN_SIDE = 16.0  # px: smaller boxes are widened when looking for candidates, so that each has one
CHUNK = 1 << 21  # box-anchor pairs handled at once, which bounds the memory


class Targets(NamedTuple):
    """The true boxes of a batch, padded to a fixed length."""

    image: Tensor  # (G,) index into the batch
    class_id: Tensor  # (G,)
    xyxy: Tensor  # (G, 4)
    valid: Tensor  # (G,) False on padding


class Assignment(NamedTuple):
    """One row for each of the G * k claims. Claims on the same anchor agree, and split its weight."""

    anchor: Tensor  # (G * k,) index into the batch's B * A anchors
    xyxy: Tensor  # (G * k, 4) the box that this anchor has to predict
    weight: Tensor  # (G * k,) sums, over an anchor's claims, to its target score; 0 for an empty claim
    target_scores: Tensor  # (B, A, C)


@torch.no_grad()
def assign(scores: Tensor, predicted: Tensor, grid: Anchors, targets: Targets, settings: LossSettings) -> Assignment:
    """`scores` is (B, A, C) and `predicted` is (B, A, 4), both float32."""
    batch, anchors, classes = scores.shape
    # A first prediction barely overlaps an object of 4 px, which would then get no weight, and never be learned.
    predicted, widened = _widened(predicted, settings.tiny), _widened(targets.xyxy, settings.tiny)
    claimed, holds, most_overlapping = _claim(scores, predicted, grid, targets._replace(xyxy=widened), settings)
    claimant = torch.arange(len(claimed), device=claimed.device)[:, None].expand_as(claimed).flatten()
    anchor, holds = claimed.flatten(), holds.flatten()

    # An anchor that several boxes claim goes to the box that its prediction overlaps most.
    claims = holds.new_zeros(batch * anchors).index_add_(0, anchor, holds)[anchor]
    owner = torch.where(claims > 1, most_overlapping[anchor], claimant)
    xyxy, score_index = targets.xyxy[owner], anchor * classes + targets.class_id[owner]
    overlap = ciou(widened[owner], predicted.flatten(0, 1)[anchor]).clamp(min=0) * holds
    alignment = _alignment(scores.flatten()[score_index], overlap, settings) * holds

    # A box's best-aligned anchor gets the box's best overlap as its target, and the others get less.
    def best_of_owner(values: Tensor) -> Tensor:
        return values.new_zeros(len(claimed)).scatter_reduce_(0, owner, values, "amax")[owner]

    quality = alignment * best_of_owner(overlap) / (best_of_owner(alignment) + 1e-9)
    target_scores = torch.zeros_like(scores).flatten().scatter_reduce_(0, score_index, quality, "amax")
    return Assignment(anchor, xyxy, quality / claims.clamp(min=1), target_scores.view(batch, anchors, classes))


def _claim(
    scores: Tensor, predicted: Tensor, grid: Anchors, targets: Targets, settings: LossSettings
) -> tuple[Tensor, Tensor, Tensor]:
    """Each box claims its k best-aligned candidates.

    Returns the claimed anchors (G, k); whether each claim holds, as 1 or 0 (G, k); and for every anchor in
    the batch, the box that it overlaps most among those it is a candidate for (B * A,).
    """
    batch, anchors = scores.shape[:2]
    count, rows = len(targets.xyxy), max(1, CHUNK // anchors)
    planes = predicted.permute(2, 0, 1).contiguous()  # (4, B, A): arithmetic on whole rows vectorises
    highest, whose = scores.new_zeros(2, batch, anchors)  # box numbers are exact in float32
    claimed, holds = [], []
    for start in range(0, count, rows):
        image, class_id, xyxy, valid = (column[start : start + rows] for column in targets)
        candidate = _candidates(grid, xyxy, settings.reach) & valid[:, None]  # (rows, A)
        overlap = ciou(xyxy[:, None], planes[:, image].permute(1, 2, 0)).clamp(min=0) * candidate
        alignment = _alignment(scores[image, :, class_id], overlap, settings) * candidate
        best = alignment.topk(min(settings.topk, anchors), dim=1)
        claimed.append(image[:, None] * anchors + best.indices)
        holds.append((best.values > 0).float())

        # Ties go to the first box, within a chunk and between chunks.
        own_image = image[:, None].expand_as(overlap)
        raised = highest.scatter_reduce(0, own_image, overlap, "amax")
        numbers = torch.arange(start, start + len(image), dtype=overlap.dtype, device=overlap.device)[:, None]
        leaders = torch.where(overlap == raised[image], numbers, count)
        first = torch.full_like(whose, count).scatter_reduce_(0, own_image, leaders, "amin")
        highest, whose = raised, torch.where(raised > highest, first, whose)
    return torch.cat(claimed), torch.cat(holds), whose.flatten().long()


def _candidates(grid: Anchors, xyxy: Tensor, reach: bool) -> Tensor:
    """(G, 4) -> (G, A): whether the anchor's point lies strictly inside the box, widened to MIN_SIDE."""
    centre, half = (xyxy[:, :2] + xyxy[:, 2:]) / 2, (xyxy[:, 2:] - xyxy[:, :2]) / 2
    x, y = grid.points.T.contiguous()
    across, down = (x - centre[:, :1]).abs(), (y - centre[:, 1:]).abs()
    if not reach:
        return (across < half[:, :1].clamp(min=MIN_SIDE / 2)) & (down < half[:, 1:].clamp(min=MIN_SIDE / 2))

    # A side is at most REG_MAX - 1 strides away, so an anchor any further from an edge would cut the box short.
    # The coarsest level is exempt, as nothing reaches further. A box that is too long for P4 is widened
    # to P5's stride, so that a thin one cannot fall between two of its rows.
    strides = grid.strides[:, 0]
    furthest = torch.maximum(across + half[:, :1], down + half[:, 1:])
    reaches = (furthest <= (REG_MAX - 1) * strides) | (strides == STRIDES[-1])
    is_long = half.amax(dim=1, keepdim=True) > (REG_MAX - 2) * STRIDES[1]
    widened = torch.maximum(half, torch.where(is_long, STRIDES[-1] / 2 + 0.01, MIN_SIDE / 2))
    return (across < widened[:, :1]) & (down < widened[:, 1:]) & reaches


def _widened(xyxy: Tensor, side: float) -> Tensor:
    growth = (side - (xyxy[..., 2:] - xyxy[..., :2])).clamp(min=0) / 2
    return xyxy + torch.cat([-growth, growth], dim=-1)


def _alignment(score: Tensor, overlap: Tensor, settings: LossSettings) -> Tensor:
    return score.pow(settings.alpha) * overlap.pow(settings.beta)
