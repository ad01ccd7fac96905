"""Non-maximum suppression (NMS): of the many anchors that see one object, keep the best.

There is no time limit, and no cap unless the settings ask for one.
"""

from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np

from onelook.inference.settings import EngineSettings
from onelook.structures.boxes import Array, to_xywh
from onelook.structures.candidates import Candidates, Kept
from onelook.structures.matching import overlapping

BLOCK_SIZE = 400  # boxes that OpenCV is given at a time


@dataclass(frozen=True, slots=True)
class NmsSettings:
    """Which candidates become detections.

    An anchor usually offers only its best class. Evaluation sets `max_per_class`, and then an
    anchor offers every class whose score is above `conf`.
    """

    conf: float  # a score must be above this
    iou: float  # a box that overlaps a better one by more than this is dropped
    classes: Array | None = None  # the only class ids to report
    agnostic: bool = False  # boxes of different classes suppress each other too
    max_per_class: int | None = None  # detections of one class in one image


def non_max_suppression(candidates: Candidates, settings: NmsSettings) -> Kept:
    """Choose one image's detections among its candidates, from the highest score down."""
    anchors, class_ids = _above_threshold(candidates.scores, settings)
    scores = candidates.scores[anchors, class_ids]
    groups = np.zeros_like(class_ids) if settings.agnostic else class_ids
    xyxy = candidates.xyxy.take(anchors, axis=0)
    iou = _iou_threshold(candidates, settings)
    kept = grouped_nms(xyxy, scores, groups, iou, settings.max_per_class)
    return Kept(anchors[kept], class_ids[kept], scores[kept])


def _iou_threshold(candidates: Candidates, settings: NmsSettings) -> float:
    """Suppress none of a model's final detections, unless the settings are stricter than usual."""
    is_stricter = settings.agnostic or settings.iou < EngineSettings.iou
    return 1.0 if candidates.is_final and not is_stricter else settings.iou


def _above_threshold(scores: Array, settings: NmsSettings) -> tuple[Array, Array]:
    """Return the anchor and the class of each of the (K, C) scores that may become a detection."""
    if settings.max_per_class:
        passing = np.flatnonzero(scores > settings.conf)
        anchors, class_ids = np.divmod(passing, scores.shape[1])
    else:
        best_classes = scores.argmax(axis=1)
        best_scores = scores[np.arange(len(scores)), best_classes]
        anchors = np.flatnonzero(best_scores > settings.conf)
        class_ids = best_classes[anchors]
    if settings.classes is None:
        return anchors, class_ids
    is_wanted = np.isin(class_ids, settings.classes)
    return anchors[is_wanted], class_ids[is_wanted]


def grouped_nms(
    xyxy: Array, scores: Array, groups: Array, iou: float, max_per_group: int | None = None
) -> Array:
    """Run greedy NMS on N boxes, within each of their (N,) groups.

    Returns the indices of the kept boxes, from the highest score down. Ties keep their order.
    """
    order = np.lexsort((-scores, groups))
    sorted_xyxy = xyxy.take(order, axis=0).astype(np.float64)
    group_starts = np.flatnonzero(np.diff(groups[order])) + 1
    bounds = [0, *group_starts.tolist(), len(order)]
    positions = [
        start + _greedy_nms(sorted_xyxy[start:end], iou, max_per_group)
        for start, end in pairwise(bounds)
    ]
    kept = order[np.concatenate(positions)]
    return kept[np.lexsort((kept, -scores[kept]))]


def _greedy_nms(xyxy: Array, iou: float, limit: int | None) -> Array:
    """Keep each box that overlaps no earlier kept box by more than `iou`. Returns their indices.

    OpenCV compares a box with all that it has kept, which is slow in a crowded image. So it gets
    a block at a time, less the boxes that earlier blocks suppress.
    """
    kept = _opencv_nms(xyxy[:BLOCK_SIZE], iou)
    for start in range(BLOCK_SIZE, len(xyxy), BLOCK_SIZE):
        if limit and len(kept) >= limit:
            break
        block = np.arange(start, min(start + BLOCK_SIZE, len(xyxy)))
        overlaps = overlapping(xyxy[block], xyxy[kept], iou)
        block = np.delete(block, overlaps.rows[overlaps.ious > iou])
        survivors = block[_opencv_nms(xyxy[block], iou)]
        kept = np.concatenate([kept, survivors])
    return kept[:limit]


def _opencv_nms(xyxy: Array, iou: float) -> Array:
    """Run OpenCV's NMS on boxes that are sorted already."""
    if len(xyxy) < 2:
        return np.arange(len(xyxy))
    falling_scores = np.arange(len(xyxy), 0, -1, dtype=np.float32)
    kept = cv2.dnn.NMSBoxes(to_xywh(xyxy), falling_scores, 0, iou)  # type: ignore[arg-type]
    return np.asarray(kept, np.int64)
