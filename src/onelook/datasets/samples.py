"""From the objects that a label file lists to a checked `Sample`. All readers end here."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from onelook.datasets.dataset import Problem, Sample
from onelook.errors import InputError, require
from onelook.io import limits
from onelook.io.images import Header, read_header
from onelook.structures import boxes
from onelook.structures.boxes import Array


class Label(NamedTuple):
    """One object as its file states it."""

    class_id: int
    xyxy: tuple[float, ...]
    line: int | None = None
    name: str = "the box"  # how a message points at it
    polygons: tuple[Array, ...] = ()
    area: float | None = None
    crowd: bool = False
    difficult: bool = False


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
    require_box_limit(len(labels), image, source)
    try:
        header = read_header(image)
    except InputError as error:
        problems.append(Problem.from_error(image, error))
        return None
    matrix, shift = _to_upright_pixels(stated_size, header, image, source, problems)

    stated = np.array([label.xyxy for label in labels], float).reshape(-1, 2, 2)
    finite = (np.abs(stated) < 1e9).all(axis=(1, 2))
    stated[~finite] = 0
    moved = stated @ matrix + shift  # (N, 2, 2): two opposite corners
    xyxy = boxes.clip(boxes.enclosing(moved), header.width, header.height).astype(np.float32)
    usable = (boxes.sides(xyxy).min(axis=1) > 0).tolist()

    objects, crowds = list[int](), list[int]()
    for row, label in enumerate(labels):
        if usable[row]:
            (crowds if label.crowd else objects).append(row)
        else:
            has_area = (moved[row, 0] != moved[row, 1]).all()
            fault = (
                "lies outside the image"
                if has_area
                else "has no area"
                if finite[row]
                else "has unusable numbers"
            )
            problems.append(Problem(source, label.line, f"{label.name} {fault}, and is left out."))

    def rows(chosen: list[int]) -> tuple[Array, Array]:
        return xyxy.take(chosen, axis=0), np.array(
            [labels[row].class_id for row in chosen], np.int64
        )

    polygons, areas = (
        [labels[row].polygons for row in objects],
        [labels[row].area for row in objects],
    )
    return Sample(
        image,
        header.width,
        header.height,
        *rows(objects),
        tuple(_moved(parts, matrix, shift) for parts in polygons) if any(polygons) else (),
        np.array(areas) * abs(np.linalg.det(matrix)) if areas and all(areas) else None,
        *rows(crowds),
        image_id,
        np.array([labels[row].difficult for row in objects], bool)
        if any(label.difficult for label in labels)
        else None,
    )


def require_box_limit(count: int, image: Path, source: Path) -> None:
    if count > limits.BOXES_PER_IMAGE:
        limit = f"the limit of {limits.BOXES_PER_IMAGE:,} boxes"
        raise InputError(f"{source}: {image.name} has more than {limit}. Cut it into parts.")


def _moved(parts: tuple[Array, ...], matrix: Array, shift: Array) -> tuple[Array, ...]:
    return tuple((part @ matrix + shift).astype(np.float32) for part in parts)


def _to_upright_pixels(
    stated_size: tuple[float, float] | None,
    header: Header,
    image: Path,
    source: Path,
    problems: list[Problem],
) -> tuple[Array, Array]:
    """`points @ matrix + shift` takes the label file's coordinates to pixels of the upright image."""
    size, still = np.array(header[:2], float), np.zeros(2)
    if stated_size is None:
        return np.diag(size), still
    if stated_size == header[:2] or not all(1 <= side < math.inf for side in stated_size):
        return np.eye(2), still

    width, height = stated_size
    mismatch = f"it gives {image.name} as {width:g}x{height:g}, but the image is {header.width}x{header.height}"
    if (
        header.turn[0] and (height, width) == header[:2]
    ):  # the labelling tool ignored the EXIF orientation
        mirrors = np.array(header.turn[1:])
        return np.array([[0, 1], [1, 0]]) * (1 - 2 * mirrors), mirrors * size
    if math.isclose(width / height, header.width / header.height, rel_tol=0.02):
        problems.append(Problem(source, None, f"{mismatch}. Its boxes are scaled to fit."))
        return np.diag(size / stated_size), still
    problems.append(
        Problem(source, None, f"{mismatch}. Its boxes are used as they stand: check that they fit.")
    )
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
