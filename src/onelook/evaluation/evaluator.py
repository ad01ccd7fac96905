"""Scores a model on one split: matches its classes to the data set's, and collects the figures."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from onelook.console import note
from onelook.datasets.dataset import Dataset
from onelook.errors import InputError, require
from onelook.evaluation.coco import coco_metrics
from onelook.evaluation.result import Evaluation
from onelook.structures.detections import Detections
from onelook.structures.names import match_names

EVALUATION_CONF = 0.001
COCO_MOST = 100  # detections of one class in one image that COCO reads


class Evaluator:
    """One split of a data set, set up to score one model."""

    def __init__(self, dataset: Dataset, split: str, model_names: Sequence[str]) -> None:
        self._dataset, self.samples, self._notes = dataset, dataset.split(split), list[str]()
        counts = [
            np.bincount(sample.class_ids).max() for sample in self.samples if len(sample.class_ids)
        ]
        require(
            counts, f"{dataset.root}: the {split} split has no labelled objects to evaluate on."
        )
        self._to_dataset = np.array(
            self._match(model_names)
        )  # model's class id -> the data set's, or -1
        self.model_classes = np.flatnonzero(self._to_dataset >= 0)

        self.most = (
            COCO_MOST
            if max(counts) <= COCO_MOST
            else COCO_MOST * math.ceil(3 * max(counts) / COCO_MOST)
        )
        if self.most > COCO_MOST:
            self._notes.append(
                f"An image has {max(counts)} objects of one class, so COCO's limit of {COCO_MOST} detections for "
                f"each class and image is raised to {self.most}."
            )

    def _match(self, model_names: Sequence[str]) -> list[int]:
        names = self._dataset.names
        matches = match_names(model_names, names)
        if max(matches) < 0:
            is_unnamed = any(
                all(re.fullmatch(r"(class)?\d+", name) for name in side)
                for side in (names, model_names)
            )
            require(
                is_unnamed and len(names) <= len(model_names),
                f"The model's classes ({', '.join(model_names[:8])}) and those of {self._dataset.root} "
                f"({', '.join(names[:8])}) share no name. Rename the data set's classes, or use another model.",
            )
            self._notes.append("The classes have no names to match, so they are matched by number.")
            return [index if index < len(names) else -1 for index in range(len(model_names))]
        used = set(np.concatenate([sample.class_ids for sample in self.samples]).tolist())
        if unknown := [names[index] for index in sorted(used - set(matches))]:
            self._notes.append(
                f"The model does not know these classes, which count with AP 0: {', '.join(unknown)}."
            )
        return matches

    def score(self, results: Iterable[Detections | InputError]) -> Evaluation:
        """`results` has one entry for each of `samples`."""
        names, samples, detections = tuple(self._dataset.names), [], []
        for sample, found in zip(self.samples, results, strict=True):
            if isinstance(found, InputError):
                note(f"{found} It is left out of the evaluation.")
            else:
                samples.append(sample)
                detections.append(
                    replace(found, class_ids=self._to_dataset[found.class_ids], names=names)
                )
        require(
            any(len(sample.xyxy) for sample in samples),
            f"{self._dataset.root}: no labelled image could be read.",
        )

        figures, precision = coco_metrics(samples, detections, len(names), self.most)
        counts = np.bincount(
            np.concatenate([sample.class_ids for sample in samples]), minlength=len(names)
        )
        present = {names[index]: index for index in np.flatnonzero(counts)}
        return Evaluation(
            figures=figures,
            per_class={
                name: float(precision[..., index].mean()) for name, index in present.items()
            },
            per_class_ap50={
                name: float(precision[0, :, index].mean()) for name, index in present.items()
            },
            objects={name: int(counts[index]) for name, index in present.items()},
            max_detections=self.most,
            notes=self._notes,
            curves={name: precision[0, :, index] for name, index in present.items()},
            dataset=self._dataset,
            samples=samples,
            detections=detections,
        )
