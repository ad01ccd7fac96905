"""Two kinds of non-maximum suppression. Both take boxes that are sorted by falling score."""

import cv2
import numpy as np

from onelook.structures import rotated_boxes
from onelook.structures.boxes import Array, enclosing, to_xywh
from onelook.structures.matching import overlapping

BLOCK_SIZE = 400  # boxes that are dealt with at a time


def greedy_nms(xyxy: Array, iou: float, limit: int | None) -> Array:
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
    if len(xyxy) < 2:
        return np.arange(len(xyxy))
    falling_scores = np.arange(len(xyxy), 0, -1, dtype=np.float32)
    kept = cv2.dnn.NMSBoxes(to_xywh(xyxy), falling_scores, 0, iou)  # type: ignore[arg-type]
    return np.asarray(kept, np.int64)


def rotated_nms(xywhr: Array, iou: float, limit: int | None) -> Array:
    """Keep each box whose ProbIoU with no earlier box is over `iou`. Returns their indices.

    This is not greedy: a dropped box still suppresses others (Fast NMS, Bolya et al., 2019).
    """
    xyxy = enclosing(rotated_boxes.corners(xywhr))
    is_kept = np.zeros(len(xywhr), bool)
    for start in range(0, len(xywhr), BLOCK_SIZE):
        if limit and is_kept.sum() >= limit:
            break
        end = start + BLOCK_SIZE
        touching = overlapping(xyxy[start:end], xyxy[:end], 0)
        rows, rivals, _ = touching.where(touching.columns < start + touching.rows)
        overlaps = rotated_boxes.probiou(np, xywhr[start + rows], xywhr[rivals])
        is_kept[start:end] = True
        is_kept[start + rows[overlaps > iou]] = False
    return np.flatnonzero(is_kept)[:limit]
