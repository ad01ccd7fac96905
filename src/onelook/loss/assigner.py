"""Task-aligned assignment (TOOD, Feng et al., 2021): which anchors learn which box.

The batch's boxes are one flat list, so the work grows with G x A and never with B x (most boxes) x A.
No shape depends on a value, and no value is read back to the host.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from onelook.loss.ciou import ciou
from onelook.loss.settings import LossSettings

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
def assign(scores: Tensor, predicted: Tensor, points: Tensor, targets: Targets, settings: LossSettings) -> Assignment:
    """`scores` is (B, A, C), `predicted` is (B, A, 4) and `points` is (A, 2), all float32."""
    batch, anchors, classes = scores.shape
    claimed, holds, most_overlapping = _claim(scores, predicted, points, targets, settings)
    claimant = torch.arange(len(claimed), device=claimed.device)[:, None].expand_as(claimed).flatten()
    anchor, holds = claimed.flatten(), holds.flatten()

    # An anchor that several boxes claim goes to the box that its prediction overlaps most.
    claims = holds.new_zeros(batch * anchors).index_add_(0, anchor, holds)[anchor]
    owner = torch.where(claims > 1, most_overlapping[anchor], claimant)
    xyxy, score_index = targets.xyxy[owner], anchor * classes + targets.class_id[owner]
    overlap = ciou(xyxy, predicted.flatten(0, 1)[anchor]).clamp(min=0) * holds
    alignment = _alignment(scores.flatten()[score_index], overlap, settings) * holds

    # A box's best-aligned anchor gets the box's best overlap as its target, and the others get less.
    def best_of_owner(values: Tensor) -> Tensor:
        return values.new_zeros(len(claimed)).scatter_reduce_(0, owner, values, "amax")[owner]

    quality = alignment * best_of_owner(overlap) / (best_of_owner(alignment) + 1e-9)
    target_scores = torch.zeros_like(scores).flatten().scatter_reduce_(0, score_index, quality, "amax")
    return Assignment(anchor, xyxy, quality / claims.clamp(min=1), target_scores.view(batch, anchors, classes))


def _claim(
    scores: Tensor, predicted: Tensor, points: Tensor, targets: Targets, settings: LossSettings
) -> tuple[Tensor, Tensor, Tensor]:
    """Each box claims its k best-aligned candidates.

    Returns the claimed anchors (G, k); whether each claim holds, as 1 or 0 (G, k); and for every anchor in
    the batch, the box that it overlaps most among those it is a candidate for (B * A,).
    """
    batch, anchors = scores.shape[:2]
    count, rows = len(targets.xyxy), max(1, CHUNK // anchors)
    planes = predicted.permute(2, 0, 1).contiguous()  # (4, B, A): arithmetic on whole rows vectorises
    ranking = torch.zeros(batch, anchors, dtype=torch.int64, device=scores.device)
    claimed, holds = [], []
    for start in range(0, count, rows):
        image, class_id, xyxy, valid = (column[start : start + rows] for column in targets)
        candidate = _inside(points, xyxy) & valid[:, None]  # (rows, A)
        overlap = ciou(xyxy[:, None], planes[:, image].permute(1, 2, 0)).clamp(min=0) * candidate
        alignment = _alignment(scores[image, :, class_id], overlap, settings) * candidate
        best = alignment.topk(min(settings.topk, anchors), dim=1)
        claimed.append(image[:, None] * anchors + best.indices)
        holds.append((best.values > 0).float())

        # Non-negative floats sort like their bits. With the box's number in the low half (reversed, so that
        # ties go to the first box), one maximum finds both the highest overlap and whose it is.
        reverse = count - 1 - torch.arange(start, start + len(image), device=scores.device)
        rank = (overlap.view(torch.int32).long() << 32) | reverse[:, None]
        ranking.scatter_reduce_(0, image[:, None].expand_as(rank), rank, "amax")
    return torch.cat(claimed), torch.cat(holds), count - 1 - (ranking.flatten() & 0xFFFFFFFF)


def _inside(points: Tensor, xyxy: Tensor) -> Tensor:
    """(A, 2), (G, 4) -> (G, A): whether the point lies strictly inside the box, widened to MIN_SIDE."""
    growth = (MIN_SIDE - (xyxy[:, 2:] - xyxy[:, :2])).clamp(min=0) / 2
    low, high = xyxy[:, :2] - growth, xyxy[:, 2:] + growth
    x, y = points.T.contiguous()
    return (x > low[:, :1]) & (x < high[:, :1]) & (y > low[:, 1:]) & (y < high[:, 1:])


def _alignment(score: Tensor, overlap: Tensor, settings: LossSettings) -> Tensor:
    return score.pow(settings.alpha) * overlap.pow(settings.beta)
