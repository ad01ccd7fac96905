"""From the objects that a label file lists to a checked `Sample`. All readers end here."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from onelook.core import boxes, limits
from onelook.core.boxes import Array
from onelook.core.errors import InputError, require
from onelook.core.images import Header, read_header
from onelook.datasets.dataset import Problem, Sample


class Label(NamedTuple):
    """One object as its file states it."""

    class_id: int
    xyxy: tuple[float, ...]
    line: int | None = None
    name: str = "the box"  # how a message points at it
    polygons: tuple[Array, ...] = ()
    area: float | None = None
    crowd: bool = False


def make_sample(
    image: Path,
    labels: Sequence[Label],
    source: Path,
    problems: list[Problem],
    stated_size: tuple[float, float] | None,
    image_id: int | str | None = None,
) -> Sample | None:
    """None when the image is unreadable. A bad box goes to `problems`, and the others are kept.

    `stated_size` is the (width, height) that the labels were drawn on, or None when they are fractions.
    """
    require(
        len(labels) <= limits.BOXES_PER_IMAGE,
        f"{source}: {image.name} has more than the limit of {limits.BOXES_PER_IMAGE:,} boxes. Cut it into parts.",
    )
    try:
        header = read_header(image)
    except InputError as error:
        problems.append(Problem.from_error(image, error))
        return None
    matrix, shift = _to_upright_pixels(stated_size, header, image, source, problems)

    stated = np.array([label.xyxy for label in labels], float).reshape(-1, 2, 2)
    finite = (np.abs(stated) < 1e9).all(axis=(1, 2))
    moved = np.where(finite[:, None, None], stated, 0) @ matrix + shift
    xyxy = boxes.clip(boxes.enclosing(moved), header.width, header.height).astype(np.float32)
    usable = (boxes.sides(xyxy) > 0).all(axis=1)
    for row in np.flatnonzero(~usable).tolist():
        has_area = (moved[row, 0] != moved[row, 1]).all()
        fault = "lies outside the image" if has_area else "has no area" if finite[row] else "has unusable numbers"
        problems.append(Problem(source, labels[row].line, f"{labels[row].name} {fault}, and is left out."))

    crowd = np.array([label.crowd for label in labels], bool)
    class_ids = np.array([label.class_id for label in labels], np.int64)
    kept = usable & ~crowd
    objects = [label for label, keep in zip(labels, kept, strict=True) if keep]
    polygons = tuple(tuple((part @ matrix + shift).astype(np.float32) for part in label.polygons) for label in objects)
    areas = None
    if objects and all(label.area for label in objects):
        areas = np.array([label.area for label in objects]) * abs(np.linalg.det(matrix))
    return Sample(
        image,
        header.width,
        header.height,
        xyxy[kept],
        class_ids[kept],
        polygons if any(polygons) else (),
        areas,
        xyxy[usable & crowd],
        class_ids[usable & crowd],
        image_id,
    )


def _to_upright_pixels(
    stated_size: tuple[float, float] | None, header: Header, image: Path, source: Path, problems: list[Problem]
) -> tuple[Array, Array]:
    """`points @ matrix + shift` takes the label file's coordinates to pixels of the upright image."""
    size, still = np.array(header[:2], float), np.zeros(2)
    if stated_size is None:
        return np.diag(size), still
    if stated_size == header[:2] or not all(1 <= side < math.inf for side in stated_size):
        return np.eye(2), still

    width, height = stated_size
    mismatch = f"it gives {image.name} as {width:g}x{height:g}, but the image is {header.width}x{header.height}"
    if header.turn[0] and (height, width) == header[:2]:  # the labelling tool ignored the EXIF orientation
        mirrors = np.array(header.turn[1:])
        return np.array([[0, 1], [1, 0]]) * (1 - 2 * mirrors), mirrors * size
    if math.isclose(width / height, header.width / header.height, rel_tol=0.02):
        problems.append(Problem(source, None, f"{mismatch}. Its boxes are scaled to fit."))
        return np.diag(size / stated_size), still
    problems.append(Problem(source, None, f"{mismatch}. Its boxes are used as they stand: check that they fit."))
    return np.eye(2), still


def to_number(text: object) -> float:
    """NaN for what is not a number. A comma is a decimal mark."""
    try:
        return float(text.replace(",", ".") if isinstance(text, str) else text)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        return math.nan


def refuse_fractions(samples: Sequence[Sample], source: Path, kind: str) -> None:
    xyxy = [sample.xyxy for sample in samples if len(sample.xyxy)]
    require(
        not xyxy or any(image.max() > 2 for image in xyxy),
        f"{source}: every box lies within the first two pixels, so these look like fractions of the image. "
        f"{kind} boxes are in pixels: multiply them by the image's width and height.",
    )
