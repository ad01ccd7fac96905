"""Detection: an upright box and a class for each object. Every other task adds to this one.

Only a task's training half needs PyTorch, which is imported on use.
"""

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Self

import numpy as np

from onelook.datasets.dataset import Dataset, Sample
from onelook.datasets.ground_truth import GroundTruth
from onelook.losses.settings import LossSettings
from onelook.models.spec import Metadata, ModelSpec
from onelook.structures import boxes, matching
from onelook.structures.boxes import Array, ArrayOrTensor
from onelook.structures.candidates import Candidates, Kept
from onelook.structures.detections import Detections
from onelook.structures.geometry import Geometry
from onelook.structures.letterbox import Letterbox
from onelook.structures.suppression import greedy_nms

if TYPE_CHECKING:
    from torch import Tensor

    from onelook.augment.labels import Labels
    from onelook.losses.assigner import Targets
    from onelook.models.head import HeadOutput

Loss = Callable[["HeadOutput", "Targets"], Sequence["Tensor"]]


class DetectionTask:
    name = "detect"
    geometry_name = ""  # of what it adds to an object in JSON and CSV
    extra_outputs = 0  # of the head's third branch, for each anchor
    has_prototypes = False
    is_rotated = False

    # Training
    loss_names: tuple[str, ...] = ("box", "class", "dfl")  # of the loss's terms, in their order
    min_visible = 0.1  # of an object's box, for augmentation to keep the object
    bytes_per_object = 30_000  # that the loss takes for each object of a training image
    flip_idx: tuple[int, ...] = ()  # the keypoint that each becomes in a mirror
    can_flip = True

    # Evaluation
    iou_type = "bbox"  # COCO's name for the metric
    similarity = "IoU"  # the report's name for it
    max_detections = 100  # of one class in one image, that count for COCO
    sigmas: tuple[float, ...] = ()  # for OKS
    has_box_metrics = False  # besides its own

    @classmethod
    def of_model(cls, metadata: Metadata) -> Self:
        return cls()

    @classmethod
    def of_dataset(cls, dataset: Dataset) -> Self:
        """Set the task up for a data set, or refuse one that lacks its labels."""
        return cls()

    # Training

    def with_head(self, spec: ModelSpec) -> ModelSpec:
        """Describe a network like `spec` that has this task's head."""
        return spec.with_third_branch(self.name, self.extra_outputs)

    def for_training(self, sample: Sample) -> Sample:
        """Leave a sample with the polygons and keypoints that augmentation is to move."""
        return sample.with_drawn_polygons()

    def geometry_of(self, labels: "Labels") -> Geometry | None:
        """Give the geometry of an augmented batch's objects."""
        return None

    def make_targets(self, labels: "Labels", length: int, rng: "np.random.Generator") -> "Targets":
        """Turn an augmented batch's labels into the loss's targets, padded to `length` rows."""
        import torch

        from onelook.losses.assigner import Targets

        count = len(labels.xyxy)

        def padded(values: Array) -> "Tensor":
            dtype = torch.int64 if values.dtype.kind == "i" else torch.float32
            tensor = torch.zeros(length, *values.shape[1:], dtype=dtype)
            tensor[:count] = torch.from_numpy(values)
            return tensor

        return Targets(
            image_index=padded(labels.image_index),
            class_ids=padded(labels.class_ids),
            xyxy=padded(labels.xyxy),
            is_valid=torch.arange(length) < count,
            geometry=tuple(map(padded, self.geometry_targets(labels, rng))),
        )

    def geometry_targets(self, labels: "Labels", rng: "np.random.Generator") -> Sequence[Array]:
        """Give what the loss needs besides boxes: arrays with a row for each object."""
        return ()

    def make_loss(self, spec: ModelSpec, settings: LossSettings) -> Loss:
        from onelook.losses.detection import DetectionLoss

        return DetectionLoss(spec, settings)

    # Prediction

    def decode_anchors(
        self,
        xp: ModuleType,
        xyxy: ArrayOrTensor,
        outputs: ArrayOrTensor,
        points: ArrayOrTensor,
        strides: ArrayOrTensor,
    ) -> tuple[ArrayOrTensor, ArrayOrTensor]:
        """Turn anchors' boxes and their third branch's `outputs` into `Candidates`' two fields.

        `models/decoding.py` describes the arguments.
        """
        return xyxy, outputs

    def suppress(self, candidates: Candidates, rows: Array, iou: float, limit: int | None) -> Array:
        """Run NMS on these candidates, the best first. Returns positions in `rows`."""
        return greedy_nms(candidates.xyxy.take(rows, axis=0).astype(np.float64), iou, limit)

    def decode(
        self, candidates: Candidates, kept: Kept, letterbox: Letterbox, names: tuple[str, ...]
    ) -> Detections:
        """Look up what was predicted at the anchors that NMS kept, in the image's own pixels."""
        xyxy = letterbox.restore(candidates.xyxy[kept.anchors])
        xyxy, geometry = self.decode_geometry(xyxy, candidates, kept.anchors, letterbox)
        width, height = letterbox.original
        found = Detections(
            xyxy, kept.scores, kept.class_ids, names, width, height, geometry=geometry
        )
        is_real = boxes.area(xyxy) > 0  # the others lay in the padding
        return found if is_real.all() else found[is_real]

    def decode_geometry(
        self, xyxy: Array, candidates: Candidates, anchors: Array, letterbox: Letterbox
    ) -> tuple[Array, Geometry | None]:
        """Add to the kept anchors' boxes. A box that is returned without area is dropped."""
        return xyxy, None

    # Evaluation

    def for_evaluation(self, dataset: Dataset) -> Self:
        """Set a model's task up to be measured on a data set."""
        return self.of_dataset(dataset)

    def ground_truth(self, sample: Sample) -> GroundTruth:
        return GroundTruth.of(sample)

    def overlapping(self, found: Detections, truth: GroundTruth, least: float) -> matching.Overlaps:
        """Find the detections (rows) and labels (columns) whose similarity is at least `least`."""
        return matching.overlapping(found.xyxy, truth.xyxy, least)


Task = DetectionTask


def first_problem(dataset: Dataset) -> str:
    """Name what may explain a task's missing labels, for the end of a message."""
    return f" The first problem is {dataset.problems[0]}" if dataset.problems else ""
