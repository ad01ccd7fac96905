"""Task-aligned assignment (TOOD, Feng et al., 2021): which anchors learn which box.

The batch's boxes are one flat list, so the work grows with G x A and never with B x (most boxes) x A.
On a GPU, no shape depends on a value, and no value is read back to the host.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from onelook.losses.candidates import candidates, searches
from onelook.losses.iou import ciou
from onelook.losses.settings import LossSettings
from onelook.models.decoding import Anchors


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
    weight: (
        Tensor  # (G * k,) sums, over an anchor's claims, to its target score; 0 for an empty claim
    )
    target_scores: Tensor  # (B, A, C)


@torch.no_grad()
def assign(
    scores: Tensor, predicted: Tensor, grid: Anchors, targets: Targets, settings: LossSettings
) -> Assignment:
    """`scores` is (B, A, C) and `predicted` is (B, A, 4), both float32."""
    batch, anchors, classes = scores.shape
    # A first prediction barely overlaps an object of 4 px, which would then get no weight, and never be learned.
    predicted, widened = _widened(predicted, settings.tiny), _widened(targets.xyxy, settings.tiny)
    claimed, holds, most_overlapping = _claim(
        scores, predicted, grid, targets._replace(xyxy=widened), settings
    )
    claimant = (
        torch.arange(len(claimed), device=claimed.device)[:, None].expand_as(claimed).flatten()
    )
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
    target_scores = (
        torch.zeros_like(scores).flatten().scatter_reduce_(0, score_index, quality, "amax")
    )
    return Assignment(
        anchor, xyxy, quality / claims.clamp(min=1), target_scores.view(batch, anchors, classes)
    )


def _claim(
    scores: Tensor, predicted: Tensor, grid: Anchors, targets: Targets, settings: LossSettings
) -> tuple[Tensor, Tensor, Tensor]:
    """Each box claims its k best-aligned candidates.

    Returns the claimed anchors (G, k); whether each claim holds, as 1 or 0 (G, k); and for every anchor in
    the batch, the box that it overlaps most among those it is a candidate for (B * A,).
    """
    batch, anchors = scores.shape[:2]
    count = len(targets.xyxy)
    planes = predicted.permute(
        2, 0, 1
    ).contiguous()  # (4, B, A): arithmetic on whole rows vectorises
    claimed, holds = (
        targets.image.new_zeros(count, settings.topk),
        scores.new_zeros(count, settings.topk),
    )
    highest, whose = scores.new_zeros(2, batch, anchors)  # box numbers are exact in float32
    for rows, near in searches(grid, targets.xyxy):
        image, class_id, xyxy, valid = (column[rows] for column in targets)
        nearby = Anchors(grid.points[near], grid.strides[near])
        candidate = candidates(nearby, xyxy, settings.reach) & valid[:, None]  # (rows, near)
        overlap = (
            ciou(xyxy[:, None], planes[..., near][:, image].permute(1, 2, 0)).clamp(min=0)
            * candidate
        )
        alignment = (
            _alignment(scores[image[:, None], near, class_id[:, None]], overlap, settings)
            * candidate
        )
        k = min(settings.topk, len(near))
        best = alignment.topk(k, dim=1)
        claimed[rows, :k] = image[:, None] * anchors + near[best.indices]
        holds[rows, :k] = (best.values > 0).float()

        # Ties go to the first box, within a group and between groups.
        own_image, before = image[:, None].expand_as(overlap), highest[:, near]
        raised = before.scatter_reduce(0, own_image, overlap, "amax")
        leaders = torch.where(overlap == raised[image], rows[:, None].float(), count)
        earlier = torch.where(raised > before, count, whose[:, near])
        highest[:, near], whose[:, near] = (
            raised,
            earlier.scatter_reduce_(0, own_image, leaders, "amin"),
        )
    return claimed, holds, whose.flatten().long()


def _widened(xyxy: Tensor, side: float) -> Tensor:
    growth = (side - (xyxy[..., 2:] - xyxy[..., :2])).clamp(min=0) / 2
    return xyxy + torch.cat([-growth, growth], dim=-1)


def _alignment(score: Tensor, overlap: Tensor, settings: LossSettings) -> Tensor:
    return score.pow(settings.alpha) * overlap.pow(settings.beta)
