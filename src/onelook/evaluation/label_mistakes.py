"""Find likely mistakes in a data set's labels, from where a model disagrees with them.

Scores differ from model to model and from class to class. So a detection is trusted as far as
the labels bear out others of its class and score.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from onelook.datasets.ground_truth import GroundTruth
from onelook.evaluation.result import Evaluation
from onelook.structures import boxes
from onelook.structures.boxes import Array
from onelook.structures.detections import Detections
from onelook.structures.matching import greedy_pairs, overlapping
from onelook.structures.suppression import greedy_nms

MIN_SCORE = 0.1  # a detection under this says too little
SAME_OBJECT_IOU = 0.5
NEARBY_IOU = 0.2  # a box that overlaps a label less than this is about something else
TIGHT_IOU = 0.8  # from here up, a label counts as fitting its object
MIN_LIKELIHOOD = 0.05  # of a mistake, for it to be listed

Kind = Literal["missing", "wrong class", "loose"]


@dataclass(frozen=True)
class LabelMistake:
    path: Path  # of the image
    kind: Kind
    score: float  # from 0 to 1: how likely the model is right, and the label wrong
    name: str  # the class that the model sees
    xyxy: list[float]  # and its box
    label_name: str | None = None  # what the label says, unless it is missing
    label_xyxy: list[float] | None = None

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self), "path": str(self.path)}

    def describe(self) -> str:
        if self.kind == "missing":
            return f"a {self.name} has no label"
        if self.kind == "wrong class":
            return f"a {self.label_name} looks like a {self.name}"
        return f"the box of a {self.label_name} does not fit"


def find_label_mistakes(evaluation: Evaluation) -> list[LabelMistake]:
    """List the likely mistakes, the likeliest first."""
    truths = [truth.boxes_only() for truth in evaluation.ground_truth]
    detections = [_one_for_each_object(found) for found in evaluation.detections]
    images = zip(evaluation.samples, truths, detections, _trust(truths, detections), strict=True)
    mistakes = [
        mistake
        for sample, truth, found, trust in images
        for mistake in _mistakes_in(sample.path, truth, found, trust)
        if mistake.score >= MIN_LIKELIHOOD
    ]
    return sorted(mistakes, key=lambda mistake: -mistake.score)


def _one_for_each_object(found: Detections) -> Detections:
    """Keep each object's best detection, of whatever class."""
    found = found[found.scores > MIN_SCORE]
    return found[greedy_nms(found.xyxy.astype(float), SAME_OBJECT_IOU, None)]


def _trust(truths: Sequence[GroundTruth], detections: Sequence[Detections]) -> list[Array]:
    """Rate each image's detections from 0 to 1, by the precision of their class at their score."""
    confirmations = []
    for truth, found in zip(truths, detections, strict=True):
        rows, columns, _ = overlapping(found.xyxy, truth.xyxy, SAME_OBJECT_IOU)
        agrees = found.class_ids[rows] == truth.class_ids[columns]
        confirmations.append(np.isin(np.arange(len(found)), rows[agrees]))
    is_confirmed = np.concatenate(confirmations)
    scores = np.concatenate([found.scores for found in detections])
    class_ids = np.concatenate([found.class_ids for found in detections])

    trust = np.zeros(len(scores))
    for class_id in np.unique(class_ids):
        own = np.flatnonzero(class_ids == class_id)
        own = own[np.argsort(scores[own])]
        # The share that is confirmed among the neighbours in score. The score itself counts as one.
        reach = max(10, len(own) // 10)
        positions = np.arange(len(own))
        low = np.maximum(positions - reach, 0)
        high = np.minimum(positions + reach + 1, len(own))
        confirmed_so_far = np.append(0, np.cumsum(is_confirmed[own]))
        shares = (confirmed_so_far[high] - confirmed_so_far[low] + scores[own]) / (high - low + 1)
        trust[own] = shares * scores[own] ** 0.25  # the score still ranks where shares are level
    return np.split(trust, np.cumsum([len(found) for found in detections])[:-1])


def _mistakes_in(
    path: Path, truth: GroundTruth, found: Detections, trust: Array
) -> Iterator[LabelMistake]:
    pairs = overlapping(found.xyxy, truth.xyxy, NEARBY_IOU)
    is_same_class = found.class_ids[pairs.rows] == truth.class_ids[pairs.columns]
    # Each detection gets one label: of its own class if one is on it, else the nearest.
    merit = pairs.ious + (is_same_class & (pairs.ious >= SAME_OBJECT_IOU))
    chosen = greedy_pairs(pairs.rows, pairs.columns, np.argsort(-merit))
    label_of = {pairs.rows[pair]: (pairs.columns[pair], pairs.ious[pair]) for pair in chosen}

    for row, name in enumerate(found.class_names):
        xyxy = found.xyxy[row]
        label, iou = label_of.get(row, (None, 0.0))
        kind: Kind
        if label is not None and truth.is_ignored[label]:
            continue
        if label is not None and truth.class_ids[label] == found.class_ids[row]:
            kind = "loose"
            weight = min(1.0, (TIGHT_IOU - iou) / (TIGHT_IOU - SAME_OBJECT_IOU))
        elif iou >= SAME_OBJECT_IOU:
            kind = "wrong class"
            weight = 1.0
        else:
            # A box within a label of its class is more often a part of that object, or of a crowd.
            kind = "missing"
            label = None
            own_labels = truth.xyxy[truth.class_ids == found.class_ids[row]]
            covered = boxes.intersection(xyxy[None], own_labels).max(initial=0) / boxes.area(xyxy)
            weight = 1 - covered**2
        score = round(float(trust[row] * weight), 4)
        if label is None:
            yield LabelMistake(path, kind, score, name, _rounded(xyxy))
        else:
            label_name = found.names[truth.class_ids[label]]
            label_xyxy = _rounded(truth.xyxy[label])
            yield LabelMistake(path, kind, score, name, _rounded(xyxy), label_name, label_xyxy)


def _rounded(xyxy: Array) -> list[float]:
    return xyxy.astype(float).round(1).tolist()
