"""What goes wrong at the best score threshold: confusions, misses and false alarms."""

from typing import NamedTuple

import numpy as np

from onelook.datasets.dataset import Sample
from onelook.evaluation.result import Evaluation
from onelook.structures import boxes, matching
from onelook.structures.boxes import Array
from onelook.structures.detections import Detections

MATCH_IOU = 0.5


class ImageMistakes(NamedTuple):
    sample: Sample
    found: Detections  # those at or above the threshold
    missed: Array  # (objects,) bool
    false: Array  # (detections,) bool


class Mistakes(NamedTuple):
    threshold: float  # the score with the best F1
    f1: float
    precision: float
    recall: float
    sweep: Array  # (101, 3) precision, recall and F1 at thresholds from 0 to 1
    confusion: Array  # (C + 1, C + 1) counts by [true, predicted]; the last index is "nothing"
    images: list[ImageMistakes]


def find_mistakes(evaluation: Evaluation) -> Mistakes:
    pairs = zip(evaluation.samples, evaluation.detections, strict=True)
    matched = [(sample, *_match(sample, found)) for sample, found in pairs]
    scores = np.concatenate([found.scores for _, found, _ in matched])
    hits = np.concatenate([objects >= 0 for _, _, objects in matched])
    order = np.argsort(-scores, kind="stable")
    scores, hit_count = scores[order], np.r_[0, np.cumsum(hits[order])]
    total = sum(evaluation.objects.values())

    def quality(thresholds: Array) -> Array:
        count = np.searchsorted(-scores, -thresholds, side="right")
        right = hit_count[count]
        return np.column_stack(
            [
                np.where(count, right / np.maximum(count, 1), 1),
                right / total,
                2 * right / (count + total),
            ]
        )

    candidates = (
        np.arange(1, 1000) / 1000
    )  # as they are shown, so that typing the threshold gives these figures
    best = int(quality(candidates)[:, 2].argmax())
    precision, recall, f1 = quality(candidates[best : best + 1])[0].tolist()

    nothing = len(evaluation.dataset.names)
    confusion, images = np.zeros((nothing + 1, nothing + 1), np.int32), []
    for sample, found, objects in matched:
        sure = found.scores >= candidates[best]
        found, objects = found[sure], objects[sure]
        missed, false = ~np.isin(np.arange(len(sample.xyxy)), objects), objects < 0
        images.append(ImageMistakes(sample, found, missed, false))
        # A false alarm on a missed object is one confusion, not two separate errors.
        objects[false] = np.r_[np.flatnonzero(missed), -1][
            _pair_up(found.xyxy[false], sample.xyxy[missed])
        ]
        np.add.at(confusion, (np.r_[sample.class_ids, nothing][objects], found.class_ids), 1)
        np.add.at(confusion[:, nothing], np.delete(sample.class_ids, objects[objects >= 0]), 1)
    return Mistakes(
        float(candidates[best]),
        f1,
        precision,
        recall,
        quality(np.linspace(0, 1, 101)),
        confusion,
        images,
    )


def _match(sample: Sample, found: Detections) -> tuple[Detections, Array]:
    """The detections that count, and each one's object or -1. One that lies in a crowd of its class does not count."""
    objects = np.full(len(found), -1)
    for class_id in np.unique(sample.class_ids):
        rows, own = (
            np.flatnonzero(found.class_ids == class_id),
            np.flatnonzero(sample.class_ids == class_id),
        )
        objects[rows] = np.r_[own, -1][_pair_up(found.xyxy[rows], sample.xyxy[own])]
    covered = (
        boxes.intersection(found.xyxy, sample.crowd_xyxy)
        >= MATCH_IOU * boxes.area(found.xyxy)[:, None]
    )
    counts = (objects >= 0) | ~(covered & (found.class_ids[:, None] == sample.crowd_class_ids)).any(
        axis=1
    )
    return found[counts], objects[counts]


def _pair_up(found: Array, true: Array) -> Array:
    """For each box in `found`, the index of its object in `true`, or -1. The surest detection chooses first."""
    rows, columns, overlaps = matching.overlapping(found, true, MATCH_IOU)
    taken = matching.greedy_pairs(rows, columns, np.lexsort((columns, -overlaps, rows)))
    objects = np.full(len(found), -1)
    objects[rows[taken]] = columns[taken]
    return objects
