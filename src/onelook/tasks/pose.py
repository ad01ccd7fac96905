"""Pose estimation: a fixed list of keypoints for each object."""

from collections.abc import Sequence
from dataclasses import replace
from types import ModuleType
from typing import TYPE_CHECKING, Self

import numpy as np

from onelook.datasets.dataset import Dataset, Sample
from onelook.datasets.ground_truth import GroundTruth
from onelook.errors import InputError, require
from onelook.losses.settings import LossSettings
from onelook.models.decoding import decode_keypoints
from onelook.models.spec import Metadata, ModelSpec
from onelook.structures.boxes import Array, ArrayOrTensor
from onelook.structures.candidates import Candidates
from onelook.structures.detections import Detections
from onelook.structures.keypoints import Keypoints, oks
from onelook.structures.letterbox import Letterbox
from onelook.structures.matching import Overlaps
from onelook.structures.skeleton import Skeleton
from onelook.tasks.detection import DetectionTask, Loss, first_problem

if TYPE_CHECKING:
    from onelook.augment.labels import Labels


class PoseTask(DetectionTask):
    """`DetectionTask` describes each method."""

    name = "pose"
    geometry_name = Keypoints.name
    loss_names = ("box", "class", "dfl", "pose", "visibility")
    iou_type = "keypoints"
    similarity = "OKS"
    max_detections = 20
    has_box_metrics = True

    def __init__(self, skeleton: Skeleton, in_dataset: Sequence[int] = ()) -> None:
        """`in_dataset` gives each keypoint's place in a data set that has another order."""
        self._skeleton = skeleton
        self._in_dataset = list(in_dataset or range(len(skeleton)))
        self.extra_outputs = len(skeleton) * skeleton.dims
        self.bytes_per_object = DetectionTask.bytes_per_object + 1000 * len(skeleton)
        self.flip_idx = skeleton.flip_idx
        self.can_flip = bool(skeleton.flip_idx)
        self.sigmas = skeleton.oks_sigmas()

    @classmethod
    def of_model(cls, metadata: Metadata) -> Self:
        assert metadata.skeleton, "a pose model is not opened without one"
        return cls(metadata.skeleton)

    @classmethod
    def of_dataset(cls, dataset: Dataset) -> Self:
        if not (dataset.skeleton and dataset.has_keypoints):
            raise InputError(
                f"{dataset.root}: the task pose needs keypoints, and these labels have none. In "
                f"YOLO, `kpt_shape` in the YAML file says how many.{first_problem(dataset)}"
            )
        return cls(dataset.skeleton)

    # Training

    def with_head(self, spec: ModelSpec) -> ModelSpec:
        return replace(super().with_head(spec), skeleton=self._skeleton)

    def for_training(self, sample: Sample) -> Sample:
        return replace(super().for_training(sample), keypoints=sample.keypoints)

    def geometry_of(self, labels: "Labels") -> Keypoints:
        return Keypoints(labels.keypoints, self._skeleton)

    def geometry_targets(self, labels: "Labels", rng: "np.random.Generator") -> Sequence[Array]:
        """Give the arrays of `losses.keypoints.KeypointTargets`."""
        is_labelled = labels.keypoints[..., 2] > 0
        points = labels.keypoints[..., :2] * is_labelled[..., None]
        return points, is_labelled, np.tile(self.sigmas, (len(points), 1))

    def make_loss(self, spec: ModelSpec, settings: LossSettings) -> Loss:
        from onelook.losses.keypoints import KeypointLoss

        return KeypointLoss(spec, settings)

    # Prediction

    def decode_anchors(
        self,
        xp: ModuleType,
        xyxy: ArrayOrTensor,
        outputs: ArrayOrTensor,
        points: ArrayOrTensor,
        strides: ArrayOrTensor,
    ) -> tuple[ArrayOrTensor, ArrayOrTensor]:
        return xyxy, decode_keypoints(xp, outputs, points, strides, self._skeleton.dims)

    def decode_geometry(
        self, xyxy: Array, candidates: Candidates, anchors: Array, letterbox: Letterbox
    ) -> tuple[Array, Keypoints]:
        assert candidates.extras is not None
        shape = (len(anchors), len(self._skeleton))
        points = np.ones((*shape, 3), np.float32)  # without visibilities, every score is 1
        dims = self._skeleton.dims
        points[..., :dims] = candidates.extras[anchors].reshape(*shape, dims)
        points[..., :2] = letterbox.restore_points(points[..., :2]).clip(0, letterbox.original)
        return xyxy, Keypoints(points, self._skeleton)

    # Evaluation

    def for_evaluation(self, dataset: Dataset) -> Self:
        """Take the data set's sigmas, and find the model's keypoints among its own."""
        theirs = self.of_dataset(dataset)._skeleton
        require(
            len(theirs) == len(self._skeleton),
            f"{dataset.root}: its objects have {len(theirs)} keypoints, and the model's have "
            f"{len(self._skeleton)}.",
        )
        positions = theirs.positions_of(self._skeleton) or list(range(len(theirs)))
        sigmas = tuple(theirs.oks_sigmas()[position] for position in positions)
        return type(self)(replace(self._skeleton, sigmas=sigmas), positions)

    def ground_truth(self, sample: Sample) -> GroundTruth:
        assert sample.keypoints is not None
        truth = GroundTruth.of(sample)
        points = np.zeros((len(truth), len(self._skeleton), 3), np.float32)  # crowds have none
        points[: len(sample.keypoints)] = sample.keypoints[:, self._in_dataset]
        has_none = np.count_nonzero(points[..., 2], axis=1) == 0
        return replace(truth, lacks_geometry=has_none, geometry=Keypoints(points, self._skeleton))

    def overlapping(self, found: Detections, truth: GroundTruth, least: float) -> Overlaps:
        assert isinstance(found.geometry, Keypoints) and isinstance(truth.geometry, Keypoints)
        similarity = oks(found.geometry.points, truth.geometry.points, truth.areas, self.sigmas)
        return Overlaps.of_matrix(similarity, least)
