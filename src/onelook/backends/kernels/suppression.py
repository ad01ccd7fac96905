"""Greedy NMS for many groups of boxes at once, such as each class of each image in a batch."""

import torch
import triton
import triton.language as tl
from torch import Tensor


def greedy_nms(xyxy: Tensor, group_sizes: Tensor, iou: float, limit: int) -> Tensor:
    """Tell which boxes (N, 4) overlap no earlier kept box of their group by more than `iou`.

    The groups lie one after the other, each sorted by falling score. Each keeps at most `limit`.
    """
    is_kept = torch.zeros(len(xyxy), dtype=torch.bool, device=xyxy.device)
    if len(xyxy):
        places = triton.next_power_of_2(limit)
        nms_kernel[(len(group_sizes),)](
            xyxy.contiguous(),
            group_sizes.cumsum(dim=0),
            group_sizes,
            is_kept,
            iou,
            limit,
            PLACES=places,
            num_warps=min(max(places // 128, 1), 16),
        )
    return is_kept


@triton.jit(do_not_specialize=["limit"])
def nms_kernel(  # type: ignore[no-untyped-def]
    xyxy, group_ends, group_sizes, is_kept, max_iou, limit, PLACES: tl.constexpr
) -> None:
    """Go through one group's boxes. Those that are kept so far stay in registers."""
    end = tl.load(group_ends + tl.program_id(0))
    box = end - tl.load(group_sizes + tl.program_id(0))
    place = tl.arange(0, PLACES)
    # A free place holds a box without area, which overlaps nothing.
    kept_x1 = tl.zeros((PLACES,), tl.float32)
    kept_y1 = tl.zeros((PLACES,), tl.float32)
    kept_x2 = tl.zeros((PLACES,), tl.float32)
    kept_y2 = tl.zeros((PLACES,), tl.float32)
    count = 0
    while (box < end) & (count < limit):
        x1 = tl.load(xyxy + 4 * box)
        y1 = tl.load(xyxy + 4 * box + 1)
        x2 = tl.load(xyxy + 4 * box + 2)
        y2 = tl.load(xyxy + 4 * box + 3)
        width = tl.maximum(tl.minimum(x2, kept_x2) - tl.maximum(x1, kept_x1), 0.0)
        height = tl.maximum(tl.minimum(y2, kept_y2) - tl.maximum(y1, kept_y1), 0.0)
        intersection = width * height
        union = (x2 - x1) * (y2 - y1) + (kept_x2 - kept_x1) * (kept_y2 - kept_y1) - intersection
        overlaps = tl.sum((intersection > max_iou * union).to(tl.int32))
        if overlaps == 0:
            kept_x1 = tl.where(place == count, x1, kept_x1)
            kept_y1 = tl.where(place == count, y1, kept_y1)
            kept_x2 = tl.where(place == count, x2, kept_x2)
            kept_y2 = tl.where(place == count, y2, kept_y2)
            count += 1
            tl.store(is_kept + box, True)
        box += 1
