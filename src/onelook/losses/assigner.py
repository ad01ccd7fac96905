"""Task-aligned assignment (TOOD, Feng et al., 2021): which anchors learn which box.

The batch's boxes are one flat list, so the work grows with G x A, and not with B x A times the
boxes of the most crowded image. On a GPU no shape depends on a value, and no value is read back
to the host.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from onelook.losses.iou import complete_iou
from onelook.losses.settings import LossSettings
from onelook.models.head import Anchors
from onelook.models.spec import ModelSpec

MIN_SIDE = 16.0  # px: a smaller box is widened to this, so that some anchor lies inside it
MAX_PAIRS = 1 << 21  # box-anchor pairs that are compared at once, which bounds the memory
GROUP_SIZE = 64  # neighbouring boxes that a CPU compares with the same anchors


class Targets(NamedTuple):
    """The ground truth of a batch as one list, which may be padded to a fixed length."""

    image_index: Tensor  # (G,) into the batch
    class_ids: Tensor  # (G,)
    xyxy: Tensor  # (G, 4) in pixels of the network's input
    is_valid: Tensor  # (G,) False on padding
    geometry: tuple[Tensor, ...] = ()  # what another task's loss adds, each with G rows

    @classmethod
    def from_lists(cls, boxes: Sequence[Tensor], class_ids: Sequence[Tensor]) -> "Targets":
        """Join each image's boxes (N, 4) and class ids (N,)."""
        xyxy = torch.cat(list(boxes)).float()
        counts = torch.tensor([len(own) for own in boxes], device=xyxy.device)
        image_index = torch.repeat_interleave(counts)
        is_valid = torch.ones_like(image_index, dtype=torch.bool)
        return cls(image_index, torch.cat(list(class_ids)).long(), xyxy, is_valid)


class Assignment(NamedTuple):
    """The positive anchors, in G * k rows: each box's top k.

    The number of rows is fixed, so some are not positives, and have the weight 0. An anchor that
    several boxes selected is in several rows. Those name the same box, and share its weight.
    """

    anchor_index: Tensor  # (G * k,) into the batch's B * A anchors
    gt_index: Tensor  # (G * k,) into the targets: the box that this anchor has to predict
    weight: Tensor  # (G * k,) an anchor's rows sum to its target score
    share: Tensor  # (G * k,) an anchor's rows sum to 1
    target_scores: Tensor  # (B, A, C)

    @property
    def total_weight(self) -> Tensor:
        """The sum of the target scores, but at least 1. Losses are divided by it."""
        return self.weight.sum().clamp(min=1)


class TopK(NamedTuple):
    anchor_index: Tensor  # (G, k) into the batch's B * A anchors
    is_positive: Tensor  # (G, k) 1 or 0; a box may have fewer than k usable candidates
    best_gt_index: Tensor  # (B * A,) the box with which each anchor has its highest IoU


@dataclass(frozen=True)
class TaskAlignedAssigner:
    """Match each ground-truth box to the anchors that already predict it best."""

    spec: ModelSpec
    settings: LossSettings

    @torch.no_grad()
    def __call__(
        self, scores: Tensor, pred_boxes: Tensor, anchors: Anchors, targets: Targets
    ) -> Assignment:
        """Assign, given the predicted scores (B, A, C) and boxes (B, A, 4) in float32."""
        batch_size, num_anchors, num_classes = scores.shape
        num_gts = len(targets.xyxy)

        # A first prediction barely overlaps an object of 4 px. Without widening, that object
        # would get no weight, and would never be learned.
        pred_boxes = self.widen(pred_boxes, self.settings.tiny)
        gt_boxes = self.widen(self.true_boxes(targets), self.settings.tiny)

        # 1. Each box selects its k best-aligned candidates.
        topk = self.select_topk(scores, pred_boxes, gt_boxes, anchors, targets)
        anchor_index = topk.anchor_index.flatten()
        is_positive = topk.is_positive.flatten()
        selected_by = torch.arange(num_gts, device=scores.device)[:, None]
        selected_by = selected_by.expand_as(topk.anchor_index).flatten()

        # 2. An anchor that several boxes selected goes to the box that it overlaps most.
        times_selected = scores.new_zeros(batch_size * num_anchors)
        times_selected = times_selected.index_add_(0, anchor_index, is_positive)[anchor_index]
        gt_index = torch.where(times_selected > 1, topk.best_gt_index[anchor_index], selected_by)

        # 3. A box's best-aligned anchor gets the box's best IoU as its target score. Its other
        #    anchors get less, in proportion to their alignment.
        score_index = anchor_index * num_classes + targets.class_ids[gt_index]
        iou = self.iou(gt_boxes[gt_index], pred_boxes.flatten(0, 1)[anchor_index])
        iou = iou.clamp(min=0) * is_positive
        alignment = self.alignment(scores.flatten()[score_index], iou) * is_positive

        def max_per_box(values: Tensor) -> Tensor:
            return values.new_zeros(num_gts).scatter_reduce_(0, gt_index, values, "amax")[gt_index]

        target_score = alignment * max_per_box(iou) / (max_per_box(alignment) + 1e-9)
        target_scores = scores.new_zeros(scores.numel())
        target_scores.scatter_reduce_(0, score_index, target_score, "amax")

        weight = target_score / times_selected.clamp(min=1)
        share = (target_score > 0) / times_selected.clamp(min=1)
        return Assignment(anchor_index, gt_index, weight, share, target_scores.view(scores.shape))

    def alignment(self, score: Tensor, iou: Tensor) -> Tensor:
        """Rate a prediction: high only if both its class score and its box are good."""
        return score.pow(self.settings.alpha) * iou.pow(self.settings.beta)

    def select_topk(
        self,
        scores: Tensor,
        pred_boxes: Tensor,
        gt_boxes: Tensor,
        anchors: Anchors,
        targets: Targets,
    ) -> TopK:
        """Compare every box with its candidates, a group of boxes at a time."""
        batch_size, num_anchors = scores.shape[:2]
        num_gts = len(targets.xyxy)
        topk_anchors = targets.image_index.new_zeros(num_gts, self.settings.topk)
        is_positive = scores.new_zeros(num_gts, self.settings.topk)
        best_iou = scores.new_zeros(batch_size, num_anchors)
        best_gt_index = scores.new_zeros(batch_size, num_anchors)  # indices are exact in float32
        # With each coordinate contiguous in memory, the IoU's arithmetic vectorises.
        coordinates = pred_boxes.permute(2, 0, 1).contiguous()  # (4, B, A)

        for gts, near in groups_to_compare(anchors, self.bounds(gt_boxes), self.spec.max_stride):
            image_index = targets.image_index[gts]

            # All of these are (boxes in the group, anchors near it).
            mask = self.is_candidate(anchors.select(near), gt_boxes[gts])
            mask = mask & targets.is_valid[gts, None]
            near_boxes = coordinates[..., near][:, image_index].permute(1, 2, 0)
            iou = self.iou(gt_boxes[gts, None], near_boxes).clamp(min=0) * mask
            score = scores[image_index[:, None], near, targets.class_ids[gts, None]]
            alignment = self.alignment(score, iou) * mask

            k = min(self.settings.topk, len(near))
            best = alignment.topk(k, dim=1)
            topk_anchors[gts, :k] = image_index[:, None] * num_anchors + near[best.indices]
            is_positive[gts, :k] = (best.values > 0).float()

            # Keep a running argmax of the IoU for each anchor. Ties go to the first box.
            image_of_pair = image_index[:, None].expand_as(iou)
            old_best = best_iou[:, near]
            new_best = old_best.scatter_reduce(0, image_of_pair, iou, "amax")
            new_winners = torch.where(iou == new_best[image_index], gts[:, None].float(), num_gts)
            old_winners = torch.where(new_best > old_best, num_gts, best_gt_index[:, near])
            best_gt_index[:, near] = old_winners.scatter_reduce_(
                0, image_of_pair, new_winners, "amin"
            )
            best_iou[:, near] = new_best

        return TopK(topk_anchors, is_positive, best_gt_index.flatten().long())

    def is_candidate(self, anchors: Anchors, gt_boxes: Tensor) -> Tensor:
        """Tell for each of G boxes and A anchors whether the anchor lies inside the box: (G, A).

        With `reach`, the anchor must also be able to predict the box. A side is at most
        `reg_max - 1` strides away, so an anchor further from an edge would cut the box short.
        """
        spec = self.spec
        dx, dy, half_sizes = self.offsets(anchors.points, gt_boxes)
        dx = dx.abs()
        dy = dy.abs()

        def is_within(half_sizes: Tensor) -> Tensor:
            return (dx < half_sizes[:, :1]) & (dy < half_sizes[:, 1:])

        if not self.settings.reach:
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

    # All that depends on the form of a box. Rotated boxes replace these.

    def true_boxes(self, targets: Targets) -> Tensor:
        return targets.xyxy

    def iou(self, first: Tensor, second: Tensor) -> Tensor:
        return complete_iou(first, second)

    def widen(self, boxes: Tensor, min_side: float) -> Tensor:
        """Grow boxes about their centres until no side is under `min_side`."""
        sides = boxes[..., 2:] - boxes[..., :2]
        growth = (min_side - sides).clamp(min=0) / 2
        return boxes + torch.cat([-growth, growth], dim=-1)

    def bounds(self, boxes: Tensor) -> Tensor:
        """Return the upright box around each of G boxes: (G, 4)."""
        return boxes

    def offsets(self, points: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Measure A points from the centres of G boxes, along the boxes' two sides: (G, A) each.

        Also returns half of each box's sides: (G, 2).
        """
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2
        half_sizes = (boxes[:, 2:] - boxes[:, :2]) / 2
        x, y = points.T.contiguous()
        return x - centres[:, :1], y - centres[:, 1:], half_sizes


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
