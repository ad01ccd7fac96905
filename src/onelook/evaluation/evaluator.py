"""Score a model's detections on one split of a data set."""

import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from onelook.console import note
from onelook.datasets.dataset import Dataset
from onelook.datasets.ground_truth import GroundTruth
from onelook.errors import InputError, require
from onelook.evaluation.cap import CappedDetections, class_caps
from onelook.evaluation.classes import listed, match_classes, suppress_merged
from onelook.evaluation.coco import Scene, coco_metrics
from onelook.evaluation.result import Evaluation, coco_image_ids
from onelook.structures.boxes import Array
from onelook.structures.detections import Detections
from onelook.tasks import DetectionTask, Task

EVALUATION_CONF = 0.001  # so low that the precision-recall curves are all but complete


class Evaluator:
    """One split of a data set, set up to score one model.

    Run the model on `samples`, at EVALUATION_CONF and with this object's `model_classes` and
    `max_per_class`. Then pass the results to `score`.

    `classes` are the model's class ids to evaluate; the others are left out of every metric.
    `iou` is the threshold of NMS, which is needed where two of the model's classes become one.
    """

    def __init__(
        self,
        dataset: Dataset,
        split: str,
        model_names: Sequence[str],
        classes: Sequence[int] | Array | None = None,
        *,
        task: Task | None = None,
        iou: float = 0.7,
    ) -> None:
        self.samples = dataset.split(split)
        self._dataset = dataset
        self._names = tuple(dataset.names)
        self._task = (task or DetectionTask()).for_evaluation(dataset)
        self._iou = iou
        self._notes: list[str] = []

        self._truths = [self._task.ground_truth(sample) for sample in self.samples]
        require(
            self._count_objects(self._truths).any(),
            f"{dataset.root}: the {split} split has no labelled objects to evaluate on. "
            "Crowds and difficult objects do not count, nor do those without the task's labels.",
        )
        match = match_classes(model_names, dataset)
        if match.by_number:
            self._notes.append("The classes have no names to match, so they are matched by number.")
        self._dataset_ids = match.dataset_ids
        self.model_classes = np.flatnonzero(match.dataset_ids >= 0)
        if classes is not None:
            self._narrow_to(classes, model_names, split)
        self._has_merged_classes = self._count_model_classes().max() > 1
        self._note_special_classes()
        self._max_detections = self._choose_max_detections(self._task, self._truths)
        self._max_boxes = self._max_detections
        if self._task.has_box_metrics:
            box_truths = [truth.boxes_only() for truth in self._truths]
            self._max_boxes = self._choose_max_detections(DetectionTask(), box_truths)
        self.max_per_class = max(self._max_detections, self._max_boxes)

    def score(self, results: Iterable[Detections | InputError]) -> Evaluation:
        """Score the model's results: for each of `samples`, its detections or why it has none."""
        started = time.time()
        is_detected = self._count_model_classes() > 0
        caps = class_caps(self._count_objects(self._truths), len(self.samples), is_detected)
        capped = CappedDetections(caps)
        readable = []
        for index, found in zip(range(len(self.samples)), results, strict=True):
            if isinstance(found, InputError):
                note(f"{found} It is left out of the evaluation.")
            else:
                readable.append(index)
                capped.add(self._for_dataset(found))
        detections = capped.finish()

        truths = [self._truths[index] for index in readable]
        object_counts = self._count_objects(truths)
        require(object_counts.any(), f"{self._dataset.root}: no labelled image could be read.")
        all_image_ids = coco_image_ids(self.samples, self._dataset.root)
        image_ids = [all_image_ids[index] for index in readable]
        scenes = [Scene(truth, found) for truth, found in zip(truths, detections, strict=True)]
        if all(isinstance(image_id, int) for image_id in image_ids):
            # pycocotools breaks ties between scores by the image's id.
            scenes = [scenes[index] for index in np.argsort(image_ids, kind="stable")]
        class_ids = np.flatnonzero(object_counts)
        metrics = coco_metrics(self._task, scenes, class_ids, self._max_detections)

        notes = list(self._notes)
        if len(readable) < len(self.samples):
            unreadable = len(self.samples) - len(readable)
            notes.append(f"Left out as unreadable: {unreadable} of {len(self.samples)} images.")
        if capped.is_cut.any():
            notes.append(capped.describe(object_counts))
        names = [self._names[class_id] for class_id in class_ids]
        return Evaluation(
            metrics=metrics.means(),
            per_class=dict(zip(names, metrics.values["AP"].tolist(), strict=True)),
            per_class_ap50=dict(zip(names, metrics.values["AP50"].tolist(), strict=True)),
            objects=dict(zip(names, object_counts[class_ids].tolist(), strict=True)),
            max_detections=self._max_detections,
            box=self._box_metrics(scenes) if self._task.has_box_metrics else None,
            notes=notes,
            curves=dict(zip(names, metrics.curves, strict=True)),
            started=started,
            task=self._task,
            dataset=self._dataset,
            complete_above=float(capped.cutoffs.max()),
            samples=[self.samples[index] for index in readable],
            image_ids=image_ids,
            ground_truth=truths,
            detections=detections,
        )

    def _box_metrics(self, scenes: Sequence[Scene]) -> dict[str, float]:
        """Score the same detections by their boxes alone."""
        scenes = [
            Scene(truth.boxes_only(), replace(found, geometry=None)) for truth, found in scenes
        ]
        class_ids = np.flatnonzero(self._count_objects([scene.truth for scene in scenes]))
        return coco_metrics(DetectionTask(), scenes, class_ids, self._max_boxes).means()

    def _narrow_to(
        self, classes: Sequence[int] | Array, model_names: Sequence[str], split: str
    ) -> None:
        """Leave out the detections and the labels of all but these classes of the model."""
        self.model_classes = np.intersect1d(self.model_classes, classes).astype(np.int64)
        is_chosen = self._count_model_classes() > 0
        has_objects = self._count_objects(self._truths) > 0
        require(
            (is_chosen & has_objects).any(),
            f"{self._dataset.root}: the {split} split has no objects of the chosen classes "
            f"({listed([model_names[index] for index in classes])}). Choose others, or none.",
        )
        self._truths = [truth[is_chosen[truth.class_ids]] for truth in self._truths]
        self._note_classes(
            has_objects & ~is_chosen, "These classes were not chosen, and are left out of the mean"
        )

    def _note_special_classes(self) -> None:
        """Tell of the classes that the model lacks or has twice, and of difficult objects."""
        has_objects = self._count_objects(self._truths) > 0
        model_class_counts = self._count_model_classes()
        is_unknown = model_class_counts == 0
        is_merged = model_class_counts > 1
        self._note_classes(
            has_objects & is_unknown, "The model does not know these classes, which count with AP 0"
        )
        self._note_classes(
            is_merged, "The model has several classes of these names, which count as one"
        )
        difficult = sum(np.count_nonzero(truth.is_difficult) for truth in self._truths)
        if difficult:
            self._notes.append(
                f"Objects marked as difficult ({difficult}) count neither as found nor as missed."
            )
        bare = sum(np.count_nonzero(each.lacks_geometry & ~each.is_crowd) for each in self._truths)
        if bare:
            self._notes.append(
                f"Objects without {self._task.geometry_name} ({bare}) count only as boxes."
            )

    def _note_classes(self, mask: Array, message: str) -> None:
        if mask.any():
            names = [self._names[class_id] for class_id in np.flatnonzero(mask)]
            self._notes.append(f"{message}: {listed(names)}.")

    def _choose_max_detections(self, task: Task, truths: Sequence[GroundTruth]) -> int:
        """Take COCO's limit, unless an image has more objects of a class than that could find."""
        largest = 0
        for truth in truths:
            counts = np.bincount(truth.class_ids[~truth.is_region])
            largest = max(largest, int(counts.max(initial=0)))
        usual = task.max_detections
        if largest <= usual:
            return usual
        limit = usual * math.ceil(3 * largest / usual)
        remark = (
            f"An image has {largest} objects of one class, so COCO's limit of {usual} detections "
            f"for each class and image is raised to {limit}."
        )
        if remark not in self._notes:
            self._notes.append(remark)
        return limit

    def _count_objects(self, truths: Sequence[GroundTruth]) -> Array:
        """Count the objects of each of the data set's classes, without the ignored ones."""
        class_ids = [truth.class_ids[~truth.is_ignored] for truth in truths]
        all_class_ids = np.concatenate([np.zeros(0, np.int64), *class_ids])
        return np.bincount(all_class_ids, minlength=len(self._names))

    def _count_model_classes(self) -> Array:
        """Count for each of the data set's classes how many of `model_classes` stand for it."""
        return np.bincount(self._dataset_ids[self.model_classes], minlength=len(self._names))

    def _for_dataset(self, found: Detections) -> Detections:
        """Keep the detections of `model_classes`, and give them the data set's class ids."""
        is_evaluated = np.zeros(len(self._dataset_ids), bool)
        is_evaluated[self.model_classes] = True
        if not is_evaluated[found.class_ids].all():
            found = found[is_evaluated[found.class_ids]]
        if self._has_merged_classes:
            found = suppress_merged(found, self._dataset_ids, self._iou)
        class_ids = self._dataset_ids[found.class_ids]
        return replace(found, class_ids=class_ids, names=self._names)
