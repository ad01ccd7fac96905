"""The loss of instance segmentation: detection's, and a term for each positive anchor's mask.

A mask is judged at a fixed number of points around its object, and not at every cell of the
prototypes. The work then does not grow with the image, a small object's outline is learned finer
than a cell, and objects that overlap both keep their whole mask.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from onelook.losses.assigner import Targets
from onelook.losses.detection import DetectionLoss, select_positives
from onelook.losses.settings import LossSettings
from onelook.models.head import HeadOutput
from onelook.models.spec import ModelSpec


class MaskTargets(NamedTuple):
    """S points for each object."""

    points: Tensor  # (G, S, 2) in pixels of the network's input
    is_inside: Tensor  # (G, S) 1 where the point lies on the object, else 0
    weights: Tensor  # (G, S) they sum to 1, or to 0 for an object that has only a box


class MaskLossTerms(NamedTuple):
    box: Tensor
    cls: Tensor
    dfl: Tensor
    mask: Tensor


class MaskLoss:
    def __init__(self, spec: ModelSpec, settings: LossSettings) -> None:
        self._detection = DetectionLoss(spec, settings)
        self._settings = settings
        self._stride = spec.strides[0] // 2  # of the prototypes

    def __call__(self, output: HeadOutput, targets: Targets) -> MaskLossTerms:
        assert output.prototypes is not None
        masks = MaskTargets(*targets.geometry)
        assignment = self._detection.assign(output, targets)

        # The assignment has k rows for each object, so one product gives all their mask logits.
        by_object = (len(targets.xyxy), self._settings.topk)
        coefficients = select_positives(output, assignment).extras.unflatten(0, by_object)
        cells = masks.points / self._stride
        logits = coefficients @ sample_maps(output.prototypes, targets.image_index, cells)
        errors = F.binary_cross_entropy_with_logits(
            logits, masks.is_inside[:, None].expand_as(logits), reduction="none"
        )  # (G, k, S)
        per_anchor = (errors * masks.weights[:, None]).sum(dim=2)

        # An anchor that went to another object counts in that object's rows.
        objects = torch.arange(len(logits), device=logits.device)[:, None]
        counts = assignment.gt_index.view(by_object) == objects
        counts &= assignment.share.view(by_object) > 0
        counts &= masks.weights.any(dim=1, keepdim=True)
        mask = (per_anchor * counts).sum() / counts.sum().clamp(min=1)
        terms = self._detection.terms(output, targets, assignment)
        return MaskLossTerms(*terms, mask=self._settings.mask * mask)


def sample_maps(maps: Tensor, image_index: Tensor, points: Tensor) -> Tensor:
    """Read (B, E, H, W) maps bilinearly, at (G, S, 2) points in cells. Returns (G, E, S).

    The objects are one list over the batch, so the images' maps are stacked into one tall map.
    """
    batch_size, _, height, width = maps.shape
    tall_map = maps.float().transpose(0, 1).flatten(1, 2)[None]  # (1, E, B * H, W)
    x = points[..., 0].clamp(0.5, width - 0.5)
    y = points[..., 1].clamp(0.5, height - 0.5) + height * image_index[:, None]
    grid = 2 * torch.stack([x / width, y / (batch_size * height)], dim=-1) - 1
    return F.grid_sample(tall_map, grid[None], align_corners=False)[0].transpose(0, 1)
