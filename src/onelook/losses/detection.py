"""The three terms of the loss, always in float32."""

import torch
import torch.nn.functional as F
from torch import Tensor

from onelook.losses.assigner import Targets, assign
from onelook.losses.iou import ciou
from onelook.losses.settings import LossSettings
from onelook.models.decoding import Anchors, decode_boxes
from onelook.models.metadata import REG_MAX


def detection_loss(
    box_logits: Tensor,
    class_logits: Tensor,
    anchors: Anchors,
    targets: Targets,
    settings: LossSettings,
) -> Tensor:
    """(B, A, 4R) and (B, A, C) -> (3,) the weighted box, class and DFL terms."""
    class_logits = class_logits.float()
    predicted = decode_boxes(box_logits.detach(), anchors)
    assigned = assign(class_logits.detach().sigmoid(), predicted, anchors, targets, settings)

    # Only claimed anchors learn a box, so only their logits take part from here on.
    logits = box_logits.flatten(0, 1).index_select(0, assigned.anchor).float()
    position = assigned.anchor % len(anchors.points)
    claimed = Anchors(anchors.points[position], anchors.strides[position])
    box = (1 - ciou(decode_boxes(logits, claimed), assigned.xyxy)) * assigned.weight
    dfl = distribution_focal_loss(logits, claimed, assigned.xyxy) * assigned.weight
    cls = classification_loss(class_logits, assigned.target_scores, settings)

    terms = [settings.box * box.sum(), settings.cls * cls, settings.dfl * dfl.sum()]
    return torch.stack(terms) / assigned.weight.sum().clamp(min=1)


def classification_loss(logits: Tensor, target_scores: Tensor, settings: LossSettings) -> Tensor:
    """The target is the quality of the anchor's box, so that scores come to rank boxes by how well they fit."""
    weight = None
    if settings.class_loss == "varifocal":
        weight = torch.where(
            target_scores > 0, target_scores, 0.75 * logits.detach().sigmoid() ** 2
        )
    return F.binary_cross_entropy_with_logits(logits, target_scores, weight, reduction="sum")


def distribution_focal_loss(logits: Tensor, anchors: Anchors, xyxy: Tensor) -> Tensor:
    """(N, 4R) -> (N,). Cross-entropy against the two bins on either side of each true distance."""
    distances = (
        torch.cat([anchors.points - xyxy[:, :2], xyxy[:, 2:] - anchors.points], dim=1)
        / anchors.strides
    )
    bins = torch.arange(REG_MAX, device=logits.device)
    shares = (1 - (distances.clamp(0, REG_MAX - 1.01)[..., None] - bins).abs()).clamp(
        min=0
    )  # (N, 4, R)
    return -(shares * logits.unflatten(1, (4, REG_MAX)).log_softmax(dim=2)).sum(dim=2).mean(dim=1)
