"""Detection: an upright box and a class for each object."""

from typing import TYPE_CHECKING

import numpy as np

from onelook.losses.settings import LossSettings
from onelook.models.spec import ModelSpec
from onelook.structures import boxes, matching
from onelook.structures.boxes import Array
from onelook.structures.candidates import Candidates, Kept
from onelook.structures.detections import Detections
from onelook.structures.letterbox import Letterbox
from onelook.tasks.protocol import Loss

if TYPE_CHECKING:
    from onelook.augment.labels import Labels
    from onelook.losses.assigner import Targets


class DetectionTask:
    """`Task` describes each method."""

    name = "detect"
    loss_names: tuple[str, ...] = ("box", "class", "dfl")
    iou_type = "bbox"

    def make_targets(self, labels: "Labels", length: int) -> "Targets":
        import torch

        from onelook.losses.assigner import Targets

        count = len(labels.xyxy)
        padding = (0, length - count)
        return Targets(
            image_index=torch.from_numpy(np.pad(labels.image_index, padding)),
            class_ids=torch.from_numpy(np.pad(labels.class_ids, padding)),
            xyxy=torch.from_numpy(np.pad(labels.xyxy, (padding, (0, 0)))).float(),
            is_valid=torch.arange(length) < count,
        )

    def make_loss(self, spec: ModelSpec, settings: LossSettings) -> Loss:
        from onelook.losses.detection import DetectionLoss

        return DetectionLoss(spec, settings)

    def decode(
        self, candidates: Candidates, kept: Kept, letterbox: Letterbox, names: tuple[str, ...]
    ) -> Detections:
        xyxy = letterbox.restore(candidates.xyxy[kept.anchors])
        in_image = boxes.area(xyxy) > 0  # the others lay in the padding
        width, height = letterbox.original
        return Detections(
            xyxy[in_image], kept.scores[in_image], kept.class_ids[in_image], names, width, height
        )

    def overlapping(self, first: Array, second: Array, min_iou: float) -> matching.Overlaps:
        return matching.overlapping(first, second, min_iou)
