"""From scored anchors to one box per object. There is no time limit and no cap."""

from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np

from onelook.core.boxes import Array, to_xywh
from onelook.engines.protocol import Candidates


@dataclass(frozen=True, slots=True)
class Rules:
    conf: float
    iou: float
    classes: Array | None = None  # the only class ids to report
    agnostic: bool = False  # boxes of different classes suppress each other too
    # To evaluate, an anchor offers every class over `conf`, and COCO reads only this many boxes of each.
    per_class: int | None = None


def suppress(candidates: Candidates, rules: Rules) -> tuple[Array, Array, Array]:
    """Boxes (N, 4), scores (N,) and class ids (N,), from the highest score down."""
    if rules.per_class:
        anchors, class_ids = np.divmod(np.flatnonzero(candidates.scores > rules.conf), candidates.scores.shape[1])
    else:
        anchors, class_ids = np.arange(len(candidates.scores)), candidates.scores.argmax(axis=1)
    scores = candidates.scores[anchors, class_ids]
    wanted = scores > rules.conf
    if rules.classes is not None:
        wanted &= np.isin(class_ids, rules.classes)
    xyxy, scores, class_ids = candidates.xyxy[anchors[wanted]], scores[wanted], class_ids[wanted]
    kept = grouped_nms(xyxy, scores, class_ids * (not rules.agnostic), rules.iou, rules.per_class)
    return xyxy[kept], scores[kept], class_ids[kept]


def grouped_nms(xyxy: Array, scores: Array, groups: Array, iou: float, most: int | None = None) -> Array:
    """Greedy suppression within each group. Returns indices by falling score; ties keep their order."""
    order = np.lexsort((-scores, groups))
    xywh = to_xywh(xyxy[order].astype(np.float64))
    bounds = [0, *np.flatnonzero(np.diff(groups[order])) + 1, len(order)]
    kept = order[np.concatenate([start + _nms(xywh[start:end], iou, most) for start, end in pairwise(bounds)])]
    return kept[np.lexsort((kept, -scores[kept]))]


def _nms(xywh: Array, iou: float, most: int | None) -> Array:
    """`xywh` is sorted by score. A box's fate depends only on those before it, so a prefix gives the first `most`."""
    if len(xywh) < 2:
        return np.arange(len(xywh))
    length = 4 * most if most else len(xywh)
    while True:
        prefix = xywh[:length]
        rank = np.arange(len(prefix), 0, -1, dtype=np.float32)
        kept = np.asarray(cv2.dnn.NMSBoxes(prefix, rank, 0, iou), np.int64)  # type: ignore[arg-type]
        if length >= len(xywh) or len(kept) >= (most or 0):
            return kept[:most]
        length *= 2
