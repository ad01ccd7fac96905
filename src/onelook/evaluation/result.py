"""What an evaluation gives."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from onelook.datasets.dataset import Dataset, Sample
from onelook.structures.boxes import Array
from onelook.structures.detections import Detections


@dataclass(frozen=True, eq=False)
class Evaluation:
    figures: dict[str, float]  # COCO's twelve, as fractions; -1 where no object is of that size
    per_class: dict[str, float]  # AP of each class that has objects
    per_class_ap50: dict[str, float]
    objects: dict[str, int]  # how many of each of those classes
    max_detections: int  # read of each class in each image
    notes: list[str]
    curves: dict[str, Array] = field(repr=False)  # precision at 101 recalls from 0 to 1, at IoU 0.5
    dataset: Dataset = field(repr=False)
    samples: list[Sample] = field(repr=False)
    detections: list[Detections] = field(
        repr=False
    )  # one per sample, with the data set's class ids

    @property
    def ap(self) -> float:
        return self.figures["AP"]

    @property
    def ap50(self) -> float:
        return self.figures["AP50"]

    @property
    def ap75(self) -> float:
        return self.figures["AP75"]

    def to_dict(self) -> dict[str, Any]:
        per_class = {
            "per_class": self.per_class,
            "per_class_AP50": self.per_class_ap50,
            "objects": self.objects,
        }
        return {
            **self.figures,
            **per_class,
            "images": len(self.samples),
            "max_detections": self.max_detections,
        }

    def to_coco(self) -> list[dict[str, Any]]:
        """A COCO results file, with a COCO data set's own ids. Otherwise an image's id is its file's name."""
        return [entry for entries in self.coco_by_image() for entry in entries]

    def coco_by_image(self) -> Iterator[list[dict[str, Any]]]:
        categories = [
            self.dataset.category_ids.get(name, index)
            for index, name in enumerate(self.dataset.names)
        ]
        for sample, found in zip(self.samples, self.detections, strict=True):
            yield found.to_coco(
                sample.path.name if sample.image_id is None else sample.image_id, categories
            )
