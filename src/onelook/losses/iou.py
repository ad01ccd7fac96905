"""Complete IoU (Zheng et al., 2020)."""

import math

import torch
from torch import Tensor

EPSILON = 1e-7


def ciou(first: Tensor, second: Tensor) -> Tensor:
    """(..., 4) and (..., 4), broadcast -> (...). IoU, less penalties for distant centres and unlike shapes."""
    ax1, ay1, ax2, ay2 = first.unbind(-1)
    bx1, by1, bx2, by2 = second.unbind(-1)
    aw, ah, bw, bh = ax2 - ax1, ay2 - ay1 + EPSILON, bx2 - bx1, by2 - by1 + EPSILON

    shared_width = torch.minimum(ax2, bx2) - torch.maximum(
        ax1, bx1
    )  # negative for boxes that lie apart
    shared_height = torch.minimum(ay2, by2) - torch.maximum(ay1, by1)
    shared = shared_width.clamp(min=0) * shared_height.clamp(min=0)
    iou = shared / (aw * ah + bw * bh - shared + EPSILON)

    # Squared lengths: between the centres, and across the box that encloses both.
    centres = ((ax1 + ax2 - bx1 - bx2) ** 2 + (ay1 + ay2 - by1 - by2) ** 2) / 4
    diagonal = (aw + bw - shared_width) ** 2 + (ah + bh - shared_height) ** 2 + EPSILON

    shape = 4 / math.pi**2 * (torch.atan(aw / ah) - torch.atan(bw / bh)) ** 2
    weight = (shape / (1 + EPSILON - iou + shape)).detach()
    return iou - centres / diagonal - weight * shape
