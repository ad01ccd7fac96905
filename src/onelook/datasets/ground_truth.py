"""An image's labels, in the form that detections are matched against."""

from dataclasses import dataclass, replace

import numpy as np

from onelook.datasets.dataset import Sample
from onelook.structures import boxes
from onelook.structures.boxes import Array
from onelook.structures.geometry import Geometry


@dataclass(frozen=True, slots=True, eq=False)
class GroundTruth:
    """G labels of one image. Index it with a mask or an array of rows.

    Crowds and difficult objects are ignored: missing one is no false negative, and finding one
    is no false positive. A detection finds a crowd by lying inside it, and a difficult object by
    IoU, like any other object. An object that lacks the task's mask or keypoints is ignored too.
    """

    xyxy: Array  # (G, 4) float32
    class_ids: Array  # (G,) int64
    areas: Array  # (G,) float64, which sort objects into small, medium and large
    is_crowd: Array  # (G,) bool
    is_difficult: Array  # (G,) bool
    lacks_geometry: Array  # (G,) bool
    geometry: Geometry | None = None

    @classmethod
    def of(cls, sample: Sample) -> "GroundTruth":
        """Collect the boxes of a sample's objects, and then those of its crowds."""
        object_count = len(sample.xyxy)
        xyxy = np.concatenate([sample.xyxy, sample.crowd_xyxy])
        class_ids = np.concatenate([sample.class_ids, sample.crowd_class_ids])
        areas = boxes.area(xyxy.astype(np.float64))
        if sample.areas is not None:
            areas[:object_count] = sample.areas
        if sample.crowd_areas is not None:
            areas[object_count:] = sample.crowd_areas
        is_crowd = np.arange(len(xyxy)) >= object_count
        is_difficult = np.zeros(len(xyxy), bool)
        if sample.difficult is not None:
            is_difficult[:object_count] = sample.difficult
        return cls(xyxy, class_ids, areas, is_crowd, is_difficult, np.zeros(len(xyxy), bool))

    def __len__(self) -> int:
        return len(self.class_ids)

    def __getitem__(self, rows: Array) -> "GroundTruth":
        return GroundTruth(
            self.xyxy[rows],
            self.class_ids[rows],
            self.areas[rows],
            self.is_crowd[rows],
            self.is_difficult[rows],
            self.lacks_geometry[rows],
            None if self.geometry is None else self.geometry[np.arange(len(self))[rows]],
        )

    @property
    def is_region(self) -> Array:
        """(G,) bool: whether each label only marks a place where detections do not count."""
        return self.is_crowd | self.lacks_geometry

    @property
    def is_ignored(self) -> Array:
        """(G,) bool: whether each label is such a region or a difficult object."""
        return self.is_region | self.is_difficult

    def boxes_only(self) -> "GroundTruth":
        return replace(self, lacks_geometry=np.zeros(len(self), bool), geometry=None)
