"""Objects as a label file states them, and their conversion to a checked `Sample`."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from onelook.datasets.dataset import Outline, Problem, Sample
from onelook.datasets.painted import PaintedOutline
from onelook.datasets.transform import Box, Transform
from onelook.errors import InputError
from onelook.io import limits
from onelook.io.images import Header, read_header
from onelook.structures.boxes import Array
from onelook.structures.keypoints import MIN_SCORE, VISIBLE
from onelook.structures.rotated_boxes import axes

Size = tuple[float, float]  # width, height

NO_BOX: Box = (math.nan,) * 4
UNKNOWN_SIZE: Size = (math.nan, math.nan)
MIN_SIDE = 0.01  # px; a thinner box could lose its width in float32
ELLIPSE_POINTS = 64


class Label(NamedTuple):
    """One object, in the coordinates of its label file."""

    class_id: int
    xyxy: Box
    line: int | None = None
    name: str = "the box"  # how a message points at it
    polygons: Outline = ()
    area: float | None = None
    is_crowd: bool = False
    is_difficult: bool = False
    keypoints: Array | None = None  # (K, 3), in the order of the data set's `KeypointTable`


class ImageLabels(NamedTuple):
    """What a label file says of one image."""

    file_name: str  # as written; it may have folders, or come from another computer
    labels: Sequence[Label]
    size: Size = UNKNOWN_SIZE  # of the image that the labels were drawn on
    in_fractions: bool = False  # of the image's width and height, and not in pixels
    split: str | None = None
    image_id: int | str | None = None
    line: int | None = None


def to_number(value: object) -> float:
    """Convert to a float, or to NaN what is not a number. A comma is a decimal mark."""
    if isinstance(value, str):
        value = value.replace(",", ".")
    try:
        return float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        return math.nan


def from_xywh(x: float, y: float, width: float, height: float) -> Box:
    """Convert a top left corner and a size to two corners."""
    return x, y, x + width, y + height


def from_centre(x: float, y: float, width: float, height: float) -> Box:
    """Convert a centre and a size to two corners."""
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def box_around(points: Array) -> Box:
    """Return the box around (P, 2) points."""
    if not len(points):
        return NO_BOX
    x1, y1 = points.min(axis=0).tolist()
    x2, y2 = points.max(axis=0).tolist()
    return x1, y1, x2, y2


def with_outline(label: Label, *parts: Array) -> Label:
    """Give a label (P, 2) polygons, and the box around them."""
    polygons = tuple(part for part in parts if len(part) >= 3)
    return label._replace(xyxy=box_around(np.concatenate(parts)), polygons=polygons)


def rotated(label: Label, degrees: float, pivot: tuple[float, float] | None = None) -> Label:
    """Turn a label's box clockwise about `pivot`, or its centre. The result encloses it."""
    if not degrees or not math.isfinite(degrees + sum(label.xyxy)):
        return label
    x1, y1, x2, y2 = label.xyxy
    corners = np.array([[x1, y1], [x2, y1], [x2, y2], [x1, y2]])
    origin = corners.mean(axis=0) if pivot is None else np.array(pivot)
    return with_outline(label, (corners - origin) @ axes(np.radians(degrees)) + origin)


def ellipse(
    label: Label, x: float, y: float, radius_x: float, radius_y: float, degrees: float
) -> Label:
    """Give a label the outline of an ellipse that is turned about its centre (x, y)."""
    angle = math.radians(degrees) if math.isfinite(degrees) else 0
    half_width = math.hypot(radius_x * math.cos(angle), radius_y * math.sin(angle))
    half_height = math.hypot(radius_x * math.sin(angle), radius_y * math.cos(angle))
    xyxy = from_centre(x, y, 2 * half_width, 2 * half_height)
    if not math.isfinite(sum(xyxy)):
        return label
    turns = np.linspace(0, 2 * math.pi, ELLIPSE_POINTS, endpoint=False)
    upright = np.column_stack([radius_x * np.cos(turns), radius_y * np.sin(turns)])
    return label._replace(xyxy=xyxy, polygons=(upright @ axes(np.array(angle)) + (x, y),))


def require_box_limit(count: int, image: Path, source: Path) -> None:
    """Refuse an image with more boxes than training can hold."""
    if count > limits.BOXES_PER_IMAGE:
        raise InputError(
            f"{source}: {image.name} has more than the limit of {limits.BOXES_PER_IMAGE:,} boxes. "
            "Cut it into parts."
        )


def make_sample(
    image: Path, stated: ImageLabels, source: Path, problems: list[Problem]
) -> Sample | None:
    """Convert the labels from the file `source` to pixels of the upright image, and clip them.

    A box that cannot be used goes to `problems`, and the others are kept. Return None if the
    image is unreadable.
    """
    require_box_limit(len(stated.labels), image, source)
    try:
        header = read_header(image)
    except InputError as error:
        problems.append(Problem.from_error(image, error))
        return None
    if header.pages > 1:
        message = f"it has {header.pages} pages or frames, and only the first is used."
        problems.append(Problem(image, None, message))
    to_pixels = _transform_to_pixels(stated, header, image, source, problems)

    objects: list[Label] = []
    crowds: list[Label] = []
    object_boxes: list[Box] = []
    crowd_boxes: list[Box] = []
    seen = set()
    for label in stated.labels:
        box = to_pixels.box(label.xyxy)
        clipped = _clip(box, header.width, header.height)
        identity = _identity(label)
        fault = "repeats an earlier one" if identity in seen else _fault(box, clipped)
        if fault:
            problems.append(Problem(source, label.line, f"{label.name} {fault}, and is left out."))
            continue
        seen.add(identity)
        if label.is_crowd:
            crowds.append(label)
            crowd_boxes.append(clipped)
        else:
            objects.append(label)
            object_boxes.append(clipped)

    difficult = [label.is_difficult for label in objects]
    return Sample(
        path=image,
        width=header.width,
        height=header.height,
        xyxy=np.array(object_boxes, np.float32).reshape(-1, 4),
        class_ids=np.array([label.class_id for label in objects], np.int64),
        polygons=_outlines(objects, to_pixels),
        areas=_areas(objects, to_pixels),
        crowd_xyxy=np.array(crowd_boxes, np.float32).reshape(-1, 4),
        crowd_class_ids=np.array([label.class_id for label in crowds], np.int64),
        image_id=stated.image_id,
        difficult=np.array(difficult) if any(difficult) else None,
        keypoints=_keypoints(objects, to_pixels),
        crowd_polygons=_outlines(crowds, to_pixels),
        crowd_areas=_areas(crowds, to_pixels),
    )


def _identity(label: Label) -> object:
    """Return what two labels share only if one repeats the other."""
    outline: object = label.polygons
    if isinstance(outline, tuple) and outline:
        outline = tuple(part.tobytes() for part in outline)
    keypoints = None if label.keypoints is None else label.keypoints.tobytes()
    return label.class_id, label.xyxy, label.is_crowd, outline, keypoints


def _areas(labels: Sequence[Label], to_pixels: Transform) -> Array | None:
    if not labels or not all(label.area for label in labels):
        return None
    return np.array([label.area for label in labels]) * to_pixels.area_scale


def _outlines(labels: Sequence[Label], to_pixels: Transform) -> tuple[Outline, ...]:
    if not any(label.polygons for label in labels):
        return ()
    return tuple(
        replace(parts, transform=to_pixels)
        if isinstance(parts, PaintedOutline)
        else tuple(map(to_pixels.points, parts))
        for parts in (label.polygons for label in labels)
    )


def _keypoints(labels: Sequence[Label], to_pixels: Transform) -> Array | None:
    """Stack the labels' keypoints: (N, K, 3). One with unusable numbers is not labelled."""
    stated = {row: each.keypoints for row, each in enumerate(labels) if each.keypoints is not None}
    if not stated:
        return None
    keypoints = np.zeros((len(labels), max(map(len, stated.values())), 3))
    for row, points in stated.items():
        keypoints[row, : len(points)] = points
    keypoints[~(np.abs(keypoints) < 1e9).all(axis=2)] = 0
    keypoints[..., :2] = to_pixels.points(keypoints[..., :2])

    # A model's saved keypoints have a score where a label has 0, 1 or 2.
    flags = keypoints[..., 2]
    keypoints[..., 2] = np.where(flags < 1, VISIBLE * (flags > MIN_SCORE), flags.round().clip(1, 2))
    return keypoints.astype(np.float32)


def _transform_to_pixels(
    stated: ImageLabels, header: Header, image: Path, source: Path, problems: list[Problem]
) -> Transform:
    if stated.in_fractions:
        return Transform(float(header.width), float(header.height))
    if stated.size == header.size or not all(1 <= side < math.inf for side in stated.size):
        return Transform()

    width, height = stated.size
    turn = header.turn
    if turn.transpose and (height, width) == header.size:  # the tool ignored the EXIF orientation
        return Transform(
            scale_x=-1.0 if turn.mirror_x else 1.0,
            scale_y=-1.0 if turn.mirror_y else 1.0,
            shift_x=header.width if turn.mirror_x else 0.0,
            shift_y=header.height if turn.mirror_y else 0.0,
            transpose=True,
        )
    if math.isclose(width / height, header.width / header.height, rel_tol=0.02):
        transform = Transform(header.width / width, header.height / height)
        outcome = "Its boxes are scaled to fit."
    else:
        transform = Transform()
        outcome = "Its boxes are used as they stand: check that they fit."
    mismatch = (
        f"it gives {image.name} as {width:g}x{height:g}, "
        f"but the image is {header.width}x{header.height}."
    )
    problems.append(Problem(source, None, f"{mismatch} {outcome}"))
    return transform


def _clip(box: Box, width: int, height: int) -> Box:
    x1, y1, x2, y2 = box
    return max(x1, 0.0), max(y1, 0.0), min(x2, width), min(y2, height)


def _fault(box: Box, clipped: Box) -> str | None:
    """Say what is wrong with a box, if anything."""
    if not sum(map(abs, box)) < 1e9:  # NaN fails this too
        return "has unusable numbers"
    if _has_area(clipped):
        return None
    return "lies outside the image" if _has_area(box) else "has no area"


def _has_area(box: Box) -> bool:
    x1, y1, x2, y2 = box
    return x2 - x1 >= MIN_SIDE and y2 - y1 >= MIN_SIDE
