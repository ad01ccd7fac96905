"""How the third branch's outputs become keypoints and angles.

The loss, the exports and every backend share these functions. So they take tensors or NumPy
arrays, and `xp` is torch or numpy. An anchor is given by `points` (A, 2) and `strides` (A, 1).
"""

import math
from types import ModuleType

from onelook.structures.boxes import ArrayOrTensor


def decode_keypoints(
    xp: ModuleType, outputs: ArrayOrTensor, points: ArrayOrTensor, strides: ArrayOrTensor, dims: int
) -> ArrayOrTensor:
    """Turn outputs (..., A, K * dims) into keypoints (..., A, K, dims): x, y and perhaps a score.

    A keypoint is an offset from the top left corner of the anchor's cell, in units of two strides.
    """
    corners = points - strides * 0.5
    x = corners[..., :1] + outputs[..., 0::dims] * (strides * 2)
    y = corners[..., 1:] + outputs[..., 1::dims] * (strides * 2)
    if dims == 2:
        return xp.stack([x, y], -1)
    return xp.stack([x, y, _sigmoid(xp, outputs[..., 2::dims])], -1)


def turn_boxes(
    xp: ModuleType, xyxy: ArrayOrTensor, outputs: ArrayOrTensor, points: ArrayOrTensor
) -> tuple[ArrayOrTensor, ArrayOrTensor]:
    """Turn decoded boxes (..., A, 4) about their anchors, by the angles in `outputs` (..., A, 1).

    Returns the boxes, still upright but moved to their new centres, and their angles in radians.
    """
    angles = (_sigmoid(xp, outputs) - 0.25) * math.pi
    cos = xp.cos(angles)
    sin = xp.sin(angles)
    offsets = (xyxy[..., :2] + xyxy[..., 2:]) * 0.5 - points  # of the centres
    along_w = offsets[..., :1]
    along_h = offsets[..., 1:]
    shift_x = along_w * cos - along_h * sin - along_w
    shift_y = along_w * sin + along_h * cos - along_h
    return xyxy + xp.concat([shift_x, shift_y, shift_x, shift_y], axis=-1), angles


def _sigmoid(xp: ModuleType, logits: ArrayOrTensor) -> ArrayOrTensor:
    return xp.tanh(logits * 0.5) * 0.5 + 0.5  # NumPy has no sigmoid, and this form cannot overflow
