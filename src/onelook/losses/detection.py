"""The detection loss: a box term, a class term and the distribution focal loss, in float32."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from onelook.losses.assigner import Assignment, Targets, TaskAlignedAssigner
from onelook.losses.iou import complete_iou
from onelook.losses.settings import LossSettings
from onelook.models.head import Anchors, HeadOutput, decode_boxes
from onelook.models.spec import ModelSpec


class LossTerms(NamedTuple):
    """Scalars, already weighted."""

    box: Tensor
    cls: Tensor
    dfl: Tensor

    @property
    def total(self) -> Tensor:
        return self.box + self.cls + self.dfl


class Positives(NamedTuple):
    """The outputs in the N rows of an assignment, in float32. Only these learn a box."""

    box_logits: Tensor  # (N, 4R)
    extras: Tensor  # (N, E)
    anchors: Anchors


class DetectionLoss:
    """Compare a batch's predictions with its ground truth."""

    def __init__(self, spec: ModelSpec, settings: LossSettings | None = None) -> None:
        self.settings = settings or LossSettings()
        self.assigner = TaskAlignedAssigner(spec, self.settings)

    def __call__(self, output: HeadOutput, targets: Targets) -> LossTerms:
        return self.terms(output, targets, self.assign(output, targets))

    @torch.no_grad()
    def assign(self, output: HeadOutput, targets: Targets) -> Assignment:
        return self.assigner(output.scores(), output.boxes(), output.anchors, targets)

    def terms(self, output: HeadOutput, targets: Targets, assignment: Assignment) -> LossTerms:
        positives = select_positives(output, assignment)
        gt_boxes = targets.xyxy[assignment.gt_index]
        box = 1 - complete_iou(decode_boxes(positives.box_logits, positives.anchors), gt_boxes)
        dfl = distribution_focal_loss(positives.box_logits, positives.anchors, gt_boxes)
        return weighted_terms(output, assignment, box, dfl, self.settings)


def select_positives(output: HeadOutput, assignment: Assignment) -> Positives:
    def rows_of(values: Tensor) -> Tensor:
        return values.flatten(0, 1).index_select(0, assignment.anchor_index).float()

    box_logits = rows_of(output.box_logits)
    extras = box_logits[:, :0] if output.extras is None else rows_of(output.extras)
    anchors = output.anchors.select(assignment.anchor_index % len(output.anchors.points))
    return Positives(box_logits, extras, anchors)


def weighted_terms(
    output: HeadOutput, assignment: Assignment, box: Tensor, dfl: Tensor, settings: LossSettings
) -> LossTerms:
    """Average the positives' (N,) box and DFL losses, and add the class loss of every anchor."""
    varifocal = settings.class_loss == "varifocal"
    cls = classification_loss(output.class_logits.float(), assignment.target_scores, varifocal)
    normaliser = assignment.total_weight
    return LossTerms(
        box=settings.box * (box * assignment.weight).sum() / normaliser,
        cls=settings.cls * cls / normaliser,
        dfl=settings.dfl * (dfl * assignment.weight).sum() / normaliser,
    )


def classification_loss(logits: Tensor, target_scores: Tensor, varifocal: bool = False) -> Tensor:
    """Sum the binary cross-entropy over all anchors and classes.

    A positive's target is not 1 but the quality of its box. Scores thus learn to rank boxes by
    how well they fit, which is what NMS needs. Varifocal loss (Zhang et al., 2021) weights
    positives by that quality, and easy negatives down.
    """
    weight = None
    if varifocal:
        negative_weight = 0.75 * logits.detach().sigmoid() ** 2
        weight = torch.where(target_scores > 0, target_scores, negative_weight)
    return F.binary_cross_entropy_with_logits(logits, target_scores, weight, reduction="sum")


def distribution_focal_loss(box_logits: Tensor, anchors: Anchors, gt_boxes: Tensor) -> Tensor:
    """Pull each side's distribution towards the two bins around its true distance.

    A distance of 3.2 strides is a target of 0.8 on bin 3 and 0.2 on bin 4 (Li et al., 2020).
    `box_logits` is (N, 4R). The result is (N,): the cross-entropy, averaged over the four sides.
    """
    logits = box_logits.unflatten(1, (4, -1))  # (N, 4, R)
    reg_max = logits.shape[2]
    to_top_left = anchors.points - gt_boxes[:, :2]
    to_bottom_right = gt_boxes[:, 2:] - anchors.points
    distances = torch.cat([to_top_left, to_bottom_right], dim=1) / anchors.strides
    distances = distances.clamp(0, reg_max - 1.01)

    bins = torch.arange(reg_max, device=logits.device)
    target = (1 - (distances[..., None] - bins).abs()).clamp(min=0)  # (N, 4, R)
    return -(target * logits.log_softmax(dim=2)).sum(dim=2).mean(dim=1)
