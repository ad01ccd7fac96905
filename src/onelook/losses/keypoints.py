"""The loss of pose estimation: detection's, and terms for the keypoints' places and visibility."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from onelook.losses.assigner import Targets
from onelook.losses.detection import DetectionLoss, select_positives
from onelook.losses.settings import LossSettings
from onelook.models.decoding import decode_keypoints
from onelook.models.head import HeadOutput
from onelook.models.spec import ModelSpec


class KeypointTargets(NamedTuple):
    points: Tensor  # (G, K, 2) in pixels of the network's input
    is_labelled: Tensor  # (G, K) 1 or 0; a hidden keypoint that is labelled counts as a seen one
    sigmas: Tensor  # (G, K) how far off each may be, as in OKS


class KeypointLossTerms(NamedTuple):
    box: Tensor
    cls: Tensor
    dfl: Tensor
    pose: Tensor
    visibility: Tensor


class KeypointLoss:
    def __init__(self, spec: ModelSpec, settings: LossSettings) -> None:
        assert spec.skeleton
        self._detection = DetectionLoss(spec, settings)
        self._settings = settings
        self._dims = spec.skeleton.dims

    def __call__(self, output: HeadOutput, targets: Targets) -> KeypointLossTerms:
        settings = self._settings
        assignment = self._detection.assign(output, targets)
        positives = select_positives(output, assignment)
        truth = KeypointTargets(*(values[assignment.gt_index] for values in targets.geometry))
        gt_boxes = targets.xyxy[assignment.gt_index]
        areas = (gt_boxes[:, 2:] - gt_boxes[:, :2]).prod(dim=1, keepdim=True).clamp(min=1)

        # 1 - OKS has no gradient for a keypoint that is far off. The plain distance has.
        predicted = decode_keypoints(torch, positives.extras, *positives.anchors, self._dims)
        squared_distances = (predicted[..., :2] - truth.points).square().sum(dim=2) / areas
        similarity = torch.exp(-squared_distances / (8 * truth.sigmas**2 + 1e-9))  # (N, K)
        errors = 1 - similarity + settings.pose_l1 * (squared_distances + 1e-6).sqrt()
        pose = (errors * truth.is_labelled).sum(dim=1) / truth.is_labelled.sum(dim=1).clamp(min=1)

        visibility = torch.zeros_like(pose)
        if self._dims == 3:
            visibility = F.binary_cross_entropy_with_logits(
                positives.extras[:, 2::3], truth.is_labelled, reduction="none"
            ).mean(dim=1)

        shares = assignment.share / assignment.share.sum().clamp(min=1)  # a mean over the positives
        return KeypointLossTerms(
            *self._detection.terms(output, targets, assignment),
            pose=settings.pose * (pose * shares).sum(),
            visibility=settings.kobj * (visibility * shares).sum(),
        )
