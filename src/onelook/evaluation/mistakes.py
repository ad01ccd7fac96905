"""Find the score threshold with the best F1, and the false positives and negatives there."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onelook.datasets.ground_truth import GroundTruth
from onelook.structures import boxes
from onelook.structures.boxes import Array
from onelook.structures.detections import Detections
from onelook.structures.matching import Overlaps, greedy_pairs
from onelook.tasks import Task

MATCH_IOU = 0.5
THRESHOLDS = np.arange(1001) / 1000  # as they are printed, so that a user can type the best one
UNMATCHED = -1


class ImageMatches(NamedTuple):
    """How one image's D detections pair with its G labels, whatever the threshold."""

    overlaps: Overlaps  # of detections (rows) with objects that are not ignored, of any class
    gt_index: Array  # (D,) the object that each detection found, or UNMATCHED
    is_false_positive: Array  # (D,) bool: it found no object, and no ignored label either


class ImageMistakes(NamedTuple):
    """One image's D detections and G labels, judged at a threshold."""

    is_true_positive: Array  # (D,) bool
    is_false_positive: Array  # (D,) bool
    is_false_negative: Array  # (G,) bool


class Sweep(NamedTuple):
    """Counts over all classes, at IoU 0.5, for each of THRESHOLDS. NaN where it is not known."""

    precision: Array
    recall: Array
    f1: Array


class Confusion(NamedTuple):
    """The K cells of a confusion matrix that are not zero. Class id C is the background."""

    true_ids: Array  # (K,)
    predicted_ids: Array  # (K,)
    counts: Array  # (K,)

    def matrix(self, class_ids: Array) -> Array:
        """Return the counts by [true, predicted] for these classes, which are in rising order."""
        is_inside = np.isin(self.true_ids, class_ids) & np.isin(self.predicted_ids, class_ids)
        rows = np.searchsorted(class_ids, self.true_ids[is_inside])
        columns = np.searchsorted(class_ids, self.predicted_ids[is_inside])
        matrix = np.zeros((len(class_ids), len(class_ids)), np.int64)
        matrix[rows, columns] = self.counts[is_inside]
        return matrix


class Mistakes(NamedTuple):
    """How a model does at the threshold with the best F1."""

    conf: float  # that threshold
    precision: float
    recall: float
    f1: float
    confusion: Confusion
    images: list[ImageMistakes]
    sweep: Sweep


def find_mistakes(
    task: Task,
    truths: Sequence[GroundTruth],
    detections: Sequence[Detections],
    class_count: int,
    complete_above: float,
) -> Mistakes:
    """Match each image's detections to its labels, and judge them at the best threshold.

    Detections with a score up to `complete_above` may have been dropped. Precision would look
    too good below it, so the threshold is chosen at or above it.
    """
    matches = [_match(task, *image) for image in zip(truths, detections, strict=True)]
    object_count = sum(int(np.count_nonzero(~truth.is_ignored)) for truth in truths)
    sweep = _sweep(detections, matches, object_count, complete_above)
    best = 1 + int(np.nanargmax(sweep.f1[1:]))  # evaluation itself starts at THRESHOLDS[1]
    conf = float(THRESHOLDS[best])

    images = []
    cells = []
    for truth, found, match in zip(truths, detections, matches, strict=True):
        image = _judge(truth, found, match, conf)
        images.append(image)
        cells.append(_confusion_cells(truth, found, match, image, background=class_count))
    distinct_cells, counts = np.unique(np.concatenate(cells), return_counts=True)
    true_ids, predicted_ids = np.divmod(distinct_cells, class_count + 1)
    return Mistakes(
        conf=conf,
        precision=float(sweep.precision[best]),
        recall=float(sweep.recall[best]),
        f1=float(sweep.f1[best]),
        confusion=Confusion(true_ids, predicted_ids, counts),
        images=images,
        sweep=sweep,
    )


def _match(task: Task, truth: GroundTruth, found: Detections) -> ImageMatches:
    """Pair detections with objects of their class, and excuse those that lie on ignored labels."""
    overlaps = task.overlapping(found, truth, MATCH_IOU)
    is_same_class = found.class_ids[overlaps.rows] == truth.class_ids[overlaps.columns]
    is_on_object = ~truth.is_ignored[overlaps.columns]
    pairs = _pair_up(overlaps.where(is_same_class & is_on_object), found.scores)
    gt_index = np.full(len(found), UNMATCHED, np.int32)
    gt_index[pairs.rows] = pairs.columns

    is_false_positive = gt_index == UNMATCHED
    is_on_difficult = is_same_class & truth.is_difficult[overlaps.columns]
    is_false_positive[overlaps.rows[is_on_difficult]] = False
    if truth.is_region.any():
        is_false_positive &= ~_is_in_region(found, truth[truth.is_region])
    return ImageMatches(overlaps.where(is_on_object), gt_index, is_false_positive)


def _pair_up(overlaps: Overlaps, scores: Array) -> Overlaps:
    """From the highest score down, give each detection the free object that it overlaps most."""
    rows, columns, ious = overlaps
    order = np.lexsort((columns, -ious, rows, -scores[rows]))
    return overlaps.where(np.array(greedy_pairs(rows, columns, order), np.int64))


def _is_in_region(found: Detections, regions: GroundTruth) -> Array:
    """Tell for each detection whether half of its box lies in an ignored region of its class."""
    shared_areas = boxes.intersection(found.xyxy, regions.xyxy)
    is_inside = shared_areas >= MATCH_IOU * boxes.area(found.xyxy)[:, None]
    is_same_class = found.class_ids[:, None] == regions.class_ids
    return (is_inside & is_same_class).any(axis=1)


def _sweep(
    detections: Sequence[Detections],
    matches: Sequence[ImageMatches],
    object_count: int,
    complete_above: float,
) -> Sweep:
    """Compute precision, recall and F1 at every threshold."""
    scores = np.concatenate([found.scores for found in detections])
    is_true_positive = np.concatenate([match.gt_index != UNMATCHED for match in matches])
    is_false_positive = np.concatenate([match.is_false_positive for match in matches])
    thresholds = THRESHOLDS.astype(np.float32)  # as NMS compares them
    true_positives = _count_above(scores[is_true_positive], thresholds)
    reported = true_positives + _count_above(scores[is_false_positive], thresholds)

    precision = true_positives / np.maximum(reported, 1)
    recall = true_positives / object_count
    f1 = 2 * true_positives / (reported + object_count)
    for values in (precision, recall, f1):
        values[thresholds < complete_above] = np.nan
    return Sweep(precision, recall, f1)


def _count_above(scores: Array, thresholds: Array) -> Array:
    return len(scores) - np.searchsorted(np.sort(scores), thresholds, side="right")


def _judge(
    truth: GroundTruth, found: Detections, match: ImageMatches, conf: float
) -> ImageMistakes:
    """Judge the detections above `conf`. They chose first, so their matches hold as they are."""
    is_reported = found.scores > conf
    is_true_positive = is_reported & (match.gt_index != UNMATCHED)
    is_false_negative = ~truth.is_ignored
    is_false_negative[match.gt_index[is_true_positive]] = False
    return ImageMistakes(is_true_positive, is_reported & match.is_false_positive, is_false_negative)


def _confusion_cells(
    truth: GroundTruth,
    found: Detections,
    match: ImageMatches,
    image: ImageMistakes,
    background: int,
) -> Array:
    """Return the flat index in the confusion matrix of each detection and each missed object."""
    # A false positive that lies on a false negative is one confusion, and not two mistakes.
    is_false_positive = image.is_false_positive[match.overlaps.rows]
    is_false_negative = image.is_false_negative[match.overlaps.columns]
    confused = _pair_up(match.overlaps.where(is_false_positive & is_false_negative), found.scores)

    true_ids = np.where(image.is_true_positive, found.class_ids, background)
    true_ids[confused.rows] = truth.class_ids[confused.columns]
    is_counted = image.is_true_positive | image.is_false_positive
    is_missed = image.is_false_negative.copy()
    is_missed[confused.columns] = False

    row_length = background + 1
    detection_cells = true_ids[is_counted] * row_length + found.class_ids[is_counted]
    missed_cells = truth.class_ids[is_missed] * row_length + background
    return np.concatenate([detection_cells, missed_cells])
