"""From scored anchors to one box per object. There is no time limit and no cap."""

from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np

from onelook.structures.boxes import Array, to_xywh
from onelook.structures.candidates import Candidates, Kept
from onelook.structures.matching import overlapping

BLOCK = 400  # boxes


@dataclass(frozen=True, slots=True)
class NmsSettings:
    conf: float
    iou: float
    classes: Array | None = None  # the only class ids to report
    agnostic: bool = False  # boxes of different classes suppress each other too
    # To evaluate, an anchor offers every class over `conf`, and COCO reads only this many boxes of each.
    max_per_class: int | None = None
    max_detections: int | None = None  # in one image, over all classes


def non_max_suppression(candidates: Candidates, rules: NmsSettings) -> Kept:
    """Keep one anchor for each object."""
    if rules.max_per_class:
        anchors, class_ids = np.divmod(
            np.flatnonzero(candidates.scores > rules.conf), candidates.scores.shape[1]
        )
    else:
        anchors, class_ids = np.arange(len(candidates.scores)), candidates.scores.argmax(axis=1)
    scores = candidates.scores[anchors, class_ids]
    wanted = scores > rules.conf
    if rules.classes is not None:
        wanted &= np.isin(class_ids, rules.classes)
    anchors, scores, class_ids = anchors[wanted], scores[wanted], class_ids[wanted]
    kept = grouped_nms(
        candidates.xyxy[anchors],
        scores,
        class_ids * (not rules.agnostic),
        rules.iou,
        rules.max_per_class,
    )
    kept = kept[: rules.max_detections]
    return Kept(anchors[kept], class_ids[kept], scores[kept])


def grouped_nms(
    xyxy: Array, scores: Array, groups: Array, iou: float, most: int | None = None
) -> Array:
    """Greedy suppression within each group. Returns indices by falling score; ties keep their order."""
    order = np.lexsort((-scores, groups))
    ranked = xyxy.take(order, axis=0).astype(np.float64)
    bounds = [0, *(np.flatnonzero(np.diff(groups[order])) + 1).tolist(), len(order)]
    kept = order[
        np.concatenate(
            [start + _nms(ranked[start:end], iou, most) for start, end in pairwise(bounds)]
        )
    ]
    return kept[np.lexsort((kept, -scores[kept]))]


def _nms(xyxy: Array, iou: float, most: int | None) -> Array:
    """`xyxy` is sorted by score. A box's fate depends only on those before it, so this goes a block at a time.

    OpenCV compares each box with all that it has kept. In a crowd that is slow, so it only ever sees one block.
    """
    kept = _nms_block(xyxy[:BLOCK], iou)
    for start in range(BLOCK, len(xyxy), BLOCK):
        if most and len(kept) >= most:
            break
        block = np.arange(start, min(start + BLOCK, len(xyxy)))
        rows, _, overlaps = overlapping(xyxy[block], xyxy[kept], iou)
        block = np.delete(block, rows[overlaps > iou])
        kept = np.concatenate([kept, block[_nms_block(xyxy[block], iou)]])
    return kept[:most]


def _nms_block(xyxy: Array, iou: float) -> Array:
    if len(xyxy) < 2:
        return np.arange(len(xyxy))
    rank = np.arange(len(xyxy), 0, -1, dtype=np.float32)
    return np.asarray(cv2.dnn.NMSBoxes(to_xywh(xyxy), rank, 0, iou), np.int64)  # type: ignore[arg-type]
