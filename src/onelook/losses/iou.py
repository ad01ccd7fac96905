"""Complete IoU (Zheng et al., 2020)."""

import math

import torch
from torch import Tensor

EPSILON = 1e-7


def complete_iou(first: Tensor, second: Tensor) -> Tensor:
    """Compute IoU, less a penalty for distant centres and one for unlike aspect ratios.

    Plain IoU is 0 for all boxes that lie apart, and so gives them no gradient. CIoU does.
    `first` and `second` are (..., 4) and broadcast against each other. The result is (...).
    """
    ax1, ay1, ax2, ay2 = first.unbind(-1)
    bx1, by1, bx2, by2 = second.unbind(-1)
    a_width = ax2 - ax1
    a_height = ay2 - ay1 + EPSILON
    b_width = bx2 - bx1
    b_height = by2 - by1 + EPSILON

    # These are negative for boxes that lie apart.
    overlap_width = torch.minimum(ax2, bx2) - torch.maximum(ax1, bx1)
    overlap_height = torch.minimum(ay2, by2) - torch.maximum(ay1, by1)
    intersection = overlap_width.clamp(min=0) * overlap_height.clamp(min=0)
    union = a_width * a_height + b_width * b_height - intersection
    iou = intersection / (union + EPSILON)

    # Squared lengths: between the centres, and across the box that encloses both.
    centre_distance = ((ax1 + ax2 - bx1 - bx2) ** 2 + (ay1 + ay2 - by1 - by2) ** 2) / 4
    enclosing_width = a_width + b_width - overlap_width
    enclosing_height = a_height + b_height - overlap_height
    diagonal = enclosing_width**2 + enclosing_height**2 + EPSILON

    # The paper's v and alpha. The aspect ratio counts for more once the boxes overlap well.
    angle_difference = torch.atan(a_width / a_height) - torch.atan(b_width / b_height)
    v = 4 / math.pi**2 * angle_difference**2
    alpha = (v / (1 + EPSILON - iou + v)).detach()
    return iou - centre_distance / diagonal - alpha * v
