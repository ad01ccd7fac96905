"""Every random choice for one batch, made on the host. The same generator state gives the same batch."""

from typing import NamedTuple

import numpy as np

from onelook.augment.catalogue import Catalogue
from onelook.augment.layout import draw_layout
from onelook.augment.objects import copy_paste, place_objects, warp_objects
from onelook.augment.settings import Augmentation
from onelook.structures.boxes import Array


class Plan(NamedTuple):
    """B samples made of V views. V is B, or with mixup 2B: sample i then blends views i and B + i."""

    images: Array  # (V, 4) the image in each tile
    origins: Array  # (V, 4, 2) each image's top left corner on the canvas
    meeting: Array  # (V, 2) where the tiles meet
    to_canvas: Array  # (V, 3, 3) from output pixels
    pasted: Array  # (V, imgsz, imgsz) where the mirrored canvas shows; (V, 0, 0) without copy-paste
    blend: Array  # (B,) the second view's share
    hsv: Array  # (B, 3) hue shift, saturation gain, value gain


class Labels(NamedTuple):
    sample: Array  # (G,) index into the batch
    class_ids: Array  # (G,)
    xyxy: Array  # (G, 4)


def views_per_sample(settings: Augmentation) -> int:
    return 2 if settings.mixup else 1


def draw_plan(
    rng: np.random.Generator, tiles: Array, catalogue: Catalogue, settings: Augmentation
) -> tuple[Plan, Labels]:
    """`tiles` (V, 4) are the images of each view. A view that is not a mosaic shows only its first."""
    views, batch, size = len(tiles), len(tiles) // views_per_sample(settings), catalogue.imgsz
    layout = draw_layout(rng, tiles, catalogue, settings)
    placed = place_objects(layout, catalogue)
    pasted = np.zeros((views, 0, 0), bool)
    if settings.copy_paste:
        placed, pasted = copy_paste(rng, placed, layout.warps, settings.copy_paste, size)
    xyxy, kept = warp_objects(placed, layout.warps, size)

    blend = rng.beta(32, 32, batch) * (rng.random(batch) < settings.mixup)
    sample = placed.view % batch
    kept &= (placed.view < batch) | (blend[sample] > 0)
    hsv = (0, 1, 1) + rng.uniform(-1, 1, (batch, 3)) * (
        settings.hsv_h,
        settings.hsv_s,
        settings.hsv_v,
    )

    plan = Plan(
        tiles, layout.origins, layout.meeting, np.linalg.inv(layout.warps), pasted, blend, hsv
    )
    return plan, Labels(sample[kept], placed.class_ids[kept], xyxy[kept])
