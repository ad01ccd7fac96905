"""Assignment and loss for rotated boxes: detection's, with ProbIoU in place of CIoU."""

from typing import NamedTuple

import torch
from torch import Tensor

from onelook.losses.assigner import Targets, TaskAlignedAssigner
from onelook.losses.detection import distribution_focal_loss, select_positives, weighted_terms
from onelook.losses.settings import LossSettings
from onelook.models.decoding import turn_boxes
from onelook.models.head import Anchors, HeadOutput, decode_boxes
from onelook.models.spec import ModelSpec
from onelook.structures.rotated_boxes import probiou

ADDED_VARIANCE = 0.01  # in strides squared; it keeps the gradient of a very thin box finite


class RotatedTargets(NamedTuple):
    xywhr: Tensor  # (G, 5) with w as the longer side


class RotatedLossTerms(NamedTuple):
    box: Tensor
    cls: Tensor
    dfl: Tensor
    angle: Tensor


class RotatedAssigner(TaskAlignedAssigner):
    """Task-aligned assignment for boxes that are (..., 5) `xywhr`."""

    def true_boxes(self, targets: Targets) -> Tensor:
        return RotatedTargets(*targets.geometry).xywhr

    def iou(self, first: Tensor, second: Tensor) -> Tensor:
        return probiou(torch, first, second)

    def widen(self, boxes: Tensor, min_side: float) -> Tensor:
        sides = boxes[..., 2:4].clamp(min=min_side)
        return torch.cat([boxes[..., :2], sides, boxes[..., 4:]], dim=-1)

    def bounds(self, boxes: Tensor) -> Tensor:
        radii = self.widen(boxes, self.spec.max_stride)[:, 2:4].norm(dim=1, keepdim=True) / 2
        return torch.cat([boxes[:, :2] - radii, boxes[:, :2] + radii], dim=1)

    def offsets(self, points: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return *along_sides(points, boxes[:, None]), boxes[:, 2:4] / 2


class RotatedLoss:
    def __init__(self, spec: ModelSpec, settings: LossSettings) -> None:
        self._settings = settings
        self.assigner = RotatedAssigner(spec, settings)

    def __call__(self, output: HeadOutput, targets: Targets) -> RotatedLossTerms:
        assert output.extras is not None
        with torch.no_grad():
            all_boxes = decode_rotated(output.box_logits, output.extras.float(), output.anchors)
            assignment = self.assigner(output.scores(), all_boxes, output.anchors, targets)

        box_logits, angle_logits, anchors = select_positives(output, assignment)
        predicted = decode_rotated(box_logits, angle_logits, anchors)
        truth = self.assigner.true_boxes(targets)[assignment.gt_index]

        def in_strides(xywhr: Tensor) -> Tensor:
            return torch.cat([xywhr[:, :4] / anchors.strides, xywhr[:, 4:]], dim=1)

        box = 1 - probiou(torch, in_strides(predicted), in_strides(truth), ADDED_VARIANCE)

        # Seen from the true box's centre and along its sides, that box is upright.
        turned_points = torch.stack(along_sides(anchors.points, truth), dim=1)
        upright = torch.cat([-truth[:, 2:4], truth[:, 2:4]], dim=1) / 2
        dfl = distribution_focal_loss(box_logits, Anchors(turned_points, anchors.strides), upright)

        # ProbIoU cannot see a square's angle. This term can, and it fades for longer boxes.
        width, height = truth[:, 2:4].clamp(min=1e-3).unbind(dim=1)
        squareness = torch.exp(-torch.log(width / height).square() / 9)
        angle = squareness * torch.sin(2 * (predicted[:, 4] - truth[:, 4])).square()
        angle = (angle * assignment.weight).sum() / assignment.total_weight

        terms = weighted_terms(output, assignment, box, dfl, self._settings)
        return RotatedLossTerms(*terms, angle=self._settings.angle * angle)


def decode_rotated(box_logits: Tensor, angle_logits: Tensor, anchors: Anchors) -> Tensor:
    """Turn box logits (..., A, 4R) and angle logits (..., A, 1) into `xywhr` (..., A, 5)."""
    xyxy, angles = turn_boxes(
        torch, decode_boxes(box_logits, anchors), angle_logits, anchors.points
    )
    top_left, bottom_right = xyxy.chunk(2, dim=-1)
    return torch.cat([(top_left + bottom_right) / 2, bottom_right - top_left, angles], dim=-1)


def along_sides(points: Tensor, xywhr: Tensor) -> tuple[Tensor, Tensor]:
    """Measure (..., 2) points from the centres of (..., 5) boxes, along side w and along side h."""
    dx = points[..., 0] - xywhr[..., 0]
    dy = points[..., 1] - xywhr[..., 1]
    cos = xywhr[..., 4].cos()
    sin = xywhr[..., 4].sin()
    return dx * cos + dy * sin, dy * cos - dx * sin
