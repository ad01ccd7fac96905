"""COCO's metrics, computed by hotcoco."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import hotcoco
import numpy as np

from onelook.core.boxes import Array, area, to_xywh
from onelook.core.console import note
from onelook.core.detections import Detections
from onelook.core.errors import InputError, require
from onelook.core.metadata import match_names
from onelook.datasets.dataset import Dataset, Sample

EVALUATION_CONF = 0.001
COCO_MOST = 100  # detections of one class in one image that COCO reads
FIGURES = (
    *("AP", "AP50", "AP75", "AP_small", "AP_medium", "AP_large"),
    *("AR1", "AR10", "AR100", "AR_small", "AR_medium", "AR_large"),
)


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
    detections: list[Detections] = field(repr=False)  # one per sample, with the data set's class ids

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
        per_class = {"per_class": self.per_class, "per_class_AP50": self.per_class_ap50, "objects": self.objects}
        return {**self.figures, **per_class, "images": len(self.samples), "max_detections": self.max_detections}

    def to_coco(self) -> list[dict[str, Any]]:
        """A COCO results file, with a COCO data set's own ids. Otherwise an image's id is its file's name."""
        categories = [self.dataset.category_ids.get(name, index) for index, name in enumerate(self.dataset.names)]
        return [
            entry
            for sample, found in zip(self.samples, self.detections, strict=True)
            for entry in found.to_coco(sample.path.name if sample.image_id is None else sample.image_id, categories)
        ]


class Benchmark:
    """One split of a data set, set up to score one model."""

    def __init__(self, dataset: Dataset, split: str, model_names: Sequence[str]) -> None:
        self._dataset, self.samples, self._notes = dataset, dataset.split(split), list[str]()
        counts = [np.bincount(sample.class_ids).max() for sample in self.samples if len(sample.class_ids)]
        require(counts, f"{dataset.root}: the {split} split has no labelled objects to evaluate on.")
        self._to_dataset = np.array(self._match(model_names))  # model's class id -> the data set's, or -1
        self.model_classes = np.flatnonzero(self._to_dataset >= 0)

        self.most = COCO_MOST if max(counts) <= COCO_MOST else COCO_MOST * math.ceil(3 * max(counts) / COCO_MOST)
        if self.most > COCO_MOST:
            self._notes.append(
                f"An image has {max(counts)} objects of one class, so COCO's limit of {COCO_MOST} detections for "
                f"each class and image is raised to {self.most}."
            )

    def _match(self, model_names: Sequence[str]) -> list[int]:
        names = self._dataset.names
        matches = match_names(model_names, names)
        if max(matches) < 0:
            is_unnamed = any(all(re.fullmatch(r"(class)?\d+", name) for name in side) for side in (names, model_names))
            require(
                is_unnamed and len(names) <= len(model_names),
                f"The model's classes ({', '.join(model_names[:8])}) and those of {self._dataset.root} "
                f"({', '.join(names[:8])}) share no name. Rename the data set's classes, or use another model.",
            )
            self._notes.append("The classes have no names to match, so they are matched by number.")
            return [index if index < len(names) else -1 for index in range(len(model_names))]
        used = set(np.concatenate([sample.class_ids for sample in self.samples]).tolist())
        if unknown := [names[index] for index in sorted(used - set(matches))]:
            self._notes.append(f"The model does not know these classes, which count with AP 0: {', '.join(unknown)}.")
        return matches

    def score(self, results: Iterable[Detections | InputError]) -> Evaluation:
        """`results` has one entry for each of `samples`."""
        names, samples, detections = tuple(self._dataset.names), [], []
        for sample, found in zip(self.samples, results, strict=True):
            if isinstance(found, InputError):
                note(f"{found} It is left out of the evaluation.")
            else:
                samples.append(sample)
                detections.append(replace(found, class_ids=self._to_dataset[found.class_ids], names=names))
        require(any(len(sample.xyxy) for sample in samples), f"{self._dataset.root}: no labelled image could be read.")

        stats, precision = _coco_evaluation(samples, detections, len(names), self.most)
        counts = np.bincount(np.concatenate([sample.class_ids for sample in samples]), minlength=len(names))
        present = {names[index]: index for index in np.flatnonzero(counts)}
        return Evaluation(
            figures=dict(zip(FIGURES, stats, strict=True)),
            per_class={name: float(precision[..., index].mean()) for name, index in present.items()},
            per_class_ap50={name: float(precision[0, :, index].mean()) for name, index in present.items()},
            objects={name: int(counts[index]) for name, index in present.items()},
            max_detections=self.most,
            notes=self._notes,
            curves={name: precision[0, :, index] for name, index in present.items()},
            dataset=self._dataset,
            samples=samples,
            detections=detections,
        )


def _coco_evaluation(
    samples: Sequence[Sample], detections: Sequence[Detections], classes: int, most: int
) -> tuple[list[float], Array]:
    """The twelve figures, and precision by (IoU threshold, recall, class)."""
    # pycocotools breaks ties between scores by image id.
    has_ids = all(isinstance(sample.image_id, int) for sample in samples)
    order = sorted(range(len(samples)), key=lambda index: samples[index].image_id if has_ids else index)  # type: ignore[arg-type, return-value]
    truth, found = [], []
    for image, index in enumerate(order):
        sample, result = samples[index], detections[index]
        xyxy = np.concatenate([sample.xyxy, sample.crowd_xyxy]).astype(float)
        areas = area(xyxy)
        if sample.areas is not None:
            areas[: len(sample.areas)] = sample.areas
        class_ids, crowd = np.r_[sample.class_ids, sample.crowd_class_ids], np.arange(len(xyxy)) >= len(sample.xyxy)
        truth.append(np.column_stack([np.full(len(xyxy), image), class_ids, to_xywh(xyxy), areas, crowd]))
        xywh = to_xywh(result.xyxy.astype(float))
        found.append(np.column_stack([np.full(len(result), image), xywh, result.scores, result.class_ids]))

    rows = np.concatenate(truth)
    ground_truth = hotcoco.COCO.from_arrays(
        images=[
            {"id": image, "width": samples[index].width, "height": samples[index].height}
            for image, index in enumerate(order)
        ],
        categories=[{"id": index, "name": str(index)} for index in range(classes)],
        image_ids=rows[:, 0],
        category_ids=rows[:, 1],
        boxes=rows[:, 2:6],
        area=rows[:, 6],
        iscrowd=rows[:, 7].astype(bool),
    )
    evaluator = hotcoco.COCOeval(ground_truth, ground_truth.load_res(np.concatenate(found)), "bbox")
    evaluator.params.max_dets = [1, 10, most]
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summary_lines()
    assert evaluator.eval is not None
    return [float(value) for value in evaluator.stats], np.array(evaluator.eval["precision"][..., 0, -1])
