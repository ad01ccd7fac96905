"""The result of an evaluation."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from onelook.datasets.dataset import Dataset, Sample
from onelook.datasets.ground_truth import GroundTruth
from onelook.evaluation.mistakes import Mistakes, find_mistakes
from onelook.structures.boxes import Array
from onelook.structures.detections import Detections
from onelook.tasks import Task

MAX_JSON_CONFUSION_CLASSES = 3000  # the matrix grows with the square of their number


@dataclass(frozen=True, eq=False, kw_only=True)
class Evaluation:
    """How well a model does on one split of a data set.

    `conf`, `precision`, `recall`, `f1` and `confusion` are computed when one is first read.
    """

    metrics: dict[str, float]  # COCO's twelve, as fractions; -1 where no object has that size
    per_class: dict[str, float]  # the AP of each evaluated class that has objects
    per_class_ap50: dict[str, float]
    objects: dict[str, int]  # how many of each of those classes, without the ignored ones
    max_detections: int  # that count for each class in each image
    box: dict[str, float] | None  # with masks or keypoints: COCO's twelve for the boxes alone
    notes: list[str]  # what was assumed, left out or capped
    curves: dict[str, Array] = field(repr=False)  # precision at IoU 0.5, at 101 recalls from 0 to 1
    started: float = field(repr=False)  # as `time.time` gives it
    task: Task = field(repr=False)
    dataset: Dataset = field(repr=False)
    complete_above: float = field(repr=False)  # no detection with a higher score was dropped

    # One entry for each image that could be read. Class ids are the data set's.
    samples: list[Sample] = field(repr=False)
    image_ids: list[int | str] = field(repr=False)  # in COCO results
    ground_truth: list[GroundTruth] = field(repr=False)
    detections: list[Detections] = field(repr=False)

    @property
    def figures(self) -> dict[str, float]:
        """Another name for `metrics`."""
        return self.metrics

    @property
    def ap(self) -> float:
        """Average precision, over the classes and over IoU thresholds from 0.5 to 0.95."""
        return self.metrics["AP"]

    @property
    def ap50(self) -> float:
        """Average precision at IoU 0.5."""
        return self.metrics["AP50"]

    @property
    def ap75(self) -> float:
        """Average precision at IoU 0.75."""
        return self.metrics["AP75"]

    @cached_property
    def mistakes(self) -> Mistakes:
        """The false positives and false negatives at the threshold with the best F1."""
        class_count = len(self.dataset.names)
        return find_mistakes(
            self.task, self.ground_truth, self.detections, class_count, self.complete_above
        )

    @property
    def conf(self) -> float:
        """The score threshold with the best F1."""
        return self.mistakes.conf

    @property
    def precision(self) -> float:
        """The share of the detections above `conf` that match an object, at IoU 0.5."""
        return self.mistakes.precision

    @property
    def recall(self) -> float:
        """The share of the objects that a detection above `conf` matches, at IoU 0.5."""
        return self.mistakes.recall

    @property
    def f1(self) -> float:
        """The harmonic mean of `precision` and `recall`."""
        return self.mistakes.f1

    @cached_property
    def confusion(self) -> Array:
        """(C + 1, C + 1) counts at `conf`, by [true class, predicted class].

        The classes are `dataset.names`, and the last row and column are the background.
        """
        return self.mistakes.confusion.matrix(np.arange(len(self.dataset.names) + 1))

    @cached_property
    def per_class_precision(self) -> dict[str, float]:
        """The precision at `conf` of each class in `per_class`. It is 0 without detections."""
        return self._shares_of(self.mistakes.confusion.predicted_ids)

    @cached_property
    def per_class_recall(self) -> dict[str, float]:
        return self._shares_of(self.mistakes.confusion.true_ids)

    def _shares_of(self, class_ids: Array) -> dict[str, float]:
        """Divide the confusion matrix's diagonal by the sums of its columns, or of its rows."""
        true_ids, predicted_ids, counts = self.mistakes.confusion
        length = len(self.dataset.names) + 1
        hits = np.bincount(class_ids, counts * (true_ids == predicted_ids), length)
        shares = hits / np.maximum(np.bincount(class_ids, counts, length), 1)
        by_name = zip(self.dataset.names, shares.tolist(), strict=False)
        return {name: share for name, share in by_name if name in self.per_class}

    def to_dict(self) -> dict[str, Any]:
        """Return what `val --json` prints."""
        has_confusion = len(self.dataset.names) <= MAX_JSON_CONFUSION_CLASSES
        summary = {
            **self.metrics,
            "precision": self.precision,
            "recall": self.recall,
            "F1": self.f1,
            "conf": self.conf,
            "per_class": self.per_class,
            "per_class_AP50": self.per_class_ap50,
            "per_class_precision": self.per_class_precision,
            "per_class_recall": self.per_class_recall,
            "objects": self.objects,
            "images": len(self.samples),
            "max_detections": self.max_detections,
            "names": list(self.dataset.names),
            "confusion": self.confusion.tolist() if has_confusion else None,
            "task": self.task.name,
        }
        if self.box:
            summary["box"] = self.box
        if self.task.sigmas:
            summary["sigmas"] = list(self.task.sigmas)
        return summary

    def to_coco(self) -> list[dict[str, Any]]:
        """Return the entries of a COCO results file, with a COCO data set's own ids."""
        return [entry for entries in self.coco_by_image() for entry in entries]

    def coco_by_image(self) -> Iterator[list[dict[str, Any]]]:
        """Yield those entries an image at a time, which takes far less memory."""
        category_ids = [
            self.dataset.category_ids.get(name, class_id)
            for class_id, name in enumerate(self.dataset.names)
        ]
        for image_id, found in zip(self.image_ids, self.detections, strict=True):
            yield found.to_coco(image_id, category_ids)


def coco_image_ids(samples: Sequence[Sample], root: Path) -> list[int | str]:
    """Give each image an id for COCO results that no other image of `samples` has.

    That is the first of these to be its alone: the id that its COCO file states, its file's
    name, and its path from `root`.
    """
    stated_ids = {sample.path: sample.image_id for sample in samples}
    uses: Counter[int | str | None] = Counter()
    for path, stated_id in stated_ids.items():
        uses.update({stated_id, path.name})

    image_ids: list[int | str] = []
    for sample in samples:
        path = sample.path
        stated_id = stated_ids[path]
        if stated_id is not None and uses[stated_id] == 1:
            image_ids.append(stated_id)
        elif uses[path.name] == 1:
            image_ids.append(path.name)
        elif path.is_relative_to(root):
            image_ids.append(path.relative_to(root).as_posix())
        else:
            image_ids.append(path.absolute().as_posix())
    return image_ids
