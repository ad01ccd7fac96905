"""Non-maximum suppression (NMS): of the many anchors that see one object, keep the best.

There is no time limit, and no cap unless the settings ask for one.
"""

from dataclasses import dataclass

import numpy as np

from onelook.inference.settings import EngineSettings
from onelook.structures.boxes import Array
from onelook.structures.candidates import Candidates, Kept
from onelook.tasks import DetectionTask, Task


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


def non_max_suppression(
    candidates: Candidates, settings: NmsSettings, task: Task | None = None
) -> Kept:
    """Choose one image's detections among its candidates, from the highest score down.

    Ties keep their order.
    """
    task = task or DetectionTask()
    anchors, class_ids = _above_threshold(candidates.scores, settings)
    scores = candidates.scores[anchors, class_ids]
    iou = _iou_threshold(candidates, settings)

    # Only the boxes of one group suppress each other.
    groups = np.zeros_like(class_ids) if settings.agnostic else class_ids
    order = np.lexsort((-scores, groups))
    kept_by_group = [
        group[task.suppress(candidates, anchors[group], iou, settings.max_per_class)]
        for group in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
    ]
    kept = np.concatenate(kept_by_group)
    kept = kept[np.lexsort((kept, -scores[kept]))]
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
