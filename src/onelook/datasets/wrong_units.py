"""Recognise a label file whose boxes are all in another form than its format wants."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from onelook.datasets.dataset import Sample
from onelook.datasets.labels import ImageLabels
from onelook.errors import InputError

OVERHANG = 0.05  # of the image's side; a box that reaches further out was not drawn that way


def refuse_fractions(samples: Sequence[Sample], source: Path, format_name: str) -> None:
    """Refuse fractions of the image that were written where pixels belong."""
    labelled = [sample for sample in samples if len(sample.xyxy)]
    if labelled and all(sample.xyxy.max() <= 2 for sample in labelled):
        raise InputError(
            f"{source}: every box lies within the first two pixels, so these look like "
            f"fractions of the image. {format_name} boxes are in pixels: multiply them "
            "by the image's width and height."
        )


def refuse_corners(
    added: Sequence[tuple[ImageLabels, Sample]], source: Path, format_name: str
) -> str | None:
    """Refuse x1, y1, x2, y2 that were written where x, y, width, height belong.

    If the boxes only look suspicious, a note about them is returned.
    """
    rows = []
    for entry, sample in added:
        is_stated = all(side >= 1 for side in entry.size)
        size = entry.size if is_stated else (sample.width, sample.height)
        rows += [(*label.xyxy, *size, label.area or 0) for label in entry.labels]
    table = np.array(rows).reshape(-1, 7)
    table = table[(np.abs(table) < 1e9).all(axis=1)]
    if len(table) < 3:
        return None
    top_left, bottom_right, image_size, area = np.split(table, [2, 4, 6], axis=1)
    last_two = bottom_right - top_left  # the third and fourth number, as written

    reach = (1 + OVERHANG) * image_size
    hangs_over = (bottom_right > reach).any(axis=1)
    fits_as_corners = ((last_two > top_left) & (last_two <= reach)).all(axis=1)
    area_as_corners = (last_two - top_left).prod(axis=1)
    has_area_of_corners = np.isclose(area[:, 0], area_as_corners) & top_left.any(axis=1)
    has_evidence = hangs_over.mean() >= 0.1 or has_area_of_corners.mean() > 0.9
    if has_evidence and fits_as_corners.mean() > 0.98:
        raise InputError(
            f"{source}: the boxes look like corners (x1, y1, x2, y2), but {format_name} "
            "wants x, y, width and height. Subtract x1 from x2, and y1 from y2."
        )
    if hangs_over.mean() > 0.25:
        return (
            f"{source}: {hangs_over.sum()} of {len(table)} boxes hang far over the border, and "
            "are clipped. Check that they are x, y, width, height, from the top left corner."
        )
    return None
