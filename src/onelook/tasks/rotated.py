"""Oriented bounding boxes: a rectangle at any angle for each object."""

from collections.abc import Sequence
from dataclasses import replace
from types import ModuleType
from typing import TYPE_CHECKING, Self

import numpy as np

from onelook.datasets.dataset import Dataset, Sample
from onelook.datasets.ground_truth import GroundTruth
from onelook.errors import require
from onelook.losses.settings import LossSettings
from onelook.models.decoding import turn_boxes
from onelook.models.spec import ModelSpec
from onelook.structures import boxes, matching, rotated_boxes
from onelook.structures.boxes import Array, ArrayOrTensor
from onelook.structures.candidates import Candidates
from onelook.structures.detections import Detections
from onelook.structures.letterbox import Letterbox
from onelook.structures.rotated_boxes import RotatedBoxes
from onelook.structures.suppression import rotated_nms
from onelook.tasks.detection import DetectionTask, Loss, first_problem

if TYPE_CHECKING:
    from onelook.augment.labels import Labels


class RotatedTask(DetectionTask):
    """`DetectionTask` describes each method."""

    name = "obb"
    geometry_name = RotatedBoxes.name
    extra_outputs = 1  # the angle
    is_rotated = True
    loss_names = ("box", "class", "dfl", "angle")
    min_visible = 0.01  # a slanted box fills little of the upright one around it
    iou_type = "obb"
    similarity = "rotated IoU"

    @classmethod
    def of_dataset(cls, dataset: Dataset) -> Self:
        require(
            dataset.has_polygons,
            f"{dataset.root}: the task obb needs rotated boxes or polygons, and these labels have "
            f"only upright boxes.{first_problem(dataset)}",
        )
        return cls()

    # Training

    def for_training(self, sample: Sample) -> Sample:
        """Send each box through augmentation twice: as a polygon, and as four keypoints.

        The polygon is cut at the edges, and gives the extent. The keypoints are not, and give the
        direction.
        """
        corners = rotated_boxes.corners(_fit_each(sample.corners))
        keypoints = np.pad(corners, [(0, 0), (0, 0), (0, 1)])
        return replace(sample, polygons=tuple((points,) for points in corners), keypoints=keypoints)

    def geometry_of(self, labels: "Labels") -> RotatedBoxes:
        angles = _fit_each(labels.keypoints[..., :2])[:, 4].tolist()
        in_view = zip(labels.polygons, angles, strict=True)
        fitted = [rotated_boxes.fit(parts[0], angle) for parts, angle in in_view]
        return RotatedBoxes(np.array(fitted, np.float32).reshape(-1, 5))

    def geometry_targets(self, labels: "Labels", rng: "np.random.Generator") -> Sequence[Array]:
        return (self.geometry_of(labels).xywhr,)

    def make_loss(self, spec: ModelSpec, settings: LossSettings) -> Loss:
        from onelook.losses.rotated_boxes import RotatedLoss

        return RotatedLoss(spec, settings)

    # Prediction

    def decode_anchors(
        self,
        xp: ModuleType,
        xyxy: ArrayOrTensor,
        outputs: ArrayOrTensor,
        points: ArrayOrTensor,
        strides: ArrayOrTensor,
    ) -> tuple[ArrayOrTensor, ArrayOrTensor]:
        return turn_boxes(xp, xyxy, outputs, points)

    def suppress(self, candidates: Candidates, rows: Array, iou: float, limit: int | None) -> Array:
        return rotated_nms(_xywhr(candidates, rows).astype(np.float64), iou, limit)

    def decode_geometry(
        self, xyxy: Array, candidates: Candidates, anchors: Array, letterbox: Letterbox
    ) -> tuple[Array, RotatedBoxes]:
        xywhr = _xywhr(candidates, anchors)
        xywhr[:, :2] = letterbox.restore_points(xywhr[:, :2])
        xywhr[:, 2:4] *= letterbox.zoom.mean()
        around = boxes.enclosing(rotated_boxes.corners(xywhr))
        return boxes.clip(around, *letterbox.original), RotatedBoxes(xywhr)

    # Evaluation

    def ground_truth(self, sample: Sample) -> GroundTruth:
        xywhr = _fit_each(np.concatenate([sample.corners, boxes.corners(sample.crowd_xyxy)]))
        areas = xywhr[:, 2:4].prod(axis=1, dtype=float)
        return replace(GroundTruth.of(sample), areas=areas, geometry=RotatedBoxes(xywhr))

    def overlapping(self, found: Detections, truth: GroundTruth, least: float) -> matching.Overlaps:
        first = found.geometry
        second = truth.geometry
        assert isinstance(first, RotatedBoxes) and isinstance(second, RotatedBoxes)
        near = matching.overlapping(
            boxes.enclosing(first.corners), boxes.enclosing(second.corners), 0
        )
        ious = rotated_boxes.paired_iou(first.xywhr[near.rows], second.xywhr[near.columns])
        return near._replace(ious=ious).where(ious >= least)


def _fit_each(corners: Array) -> Array:
    """Fit the smallest rectangle to each object's points: (N, P, 2) -> (N, 5)."""
    return np.array([rotated_boxes.fit(points) for points in corners], np.float32).reshape(-1, 5)


def _xywhr(candidates: Candidates, rows: Array) -> Array:
    assert candidates.extras is not None
    return np.hstack([boxes.to_centres(candidates.xyxy[rows]), candidates.extras[rows]])
