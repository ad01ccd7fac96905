"""Objects as a label file states them, and their conversion to a checked `Sample`."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from onelook.datasets.dataset import Outline, Problem, Sample
from onelook.errors import InputError
from onelook.io import limits
from onelook.io.images import Header, read_header
from onelook.structures.boxes import Array

Box = tuple[float, float, float, float]  # two opposite corners: x1, y1, x2, y2
Size = tuple[float, float]  # width, height

NO_BOX: Box = (math.nan,) * 4
UNKNOWN_SIZE: Size = (math.nan, math.nan)
MIN_SIDE = 0.01  # px; a thinner box could lose its width in float32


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


def with_outline(label: Label, *parts: Array) -> Label:
    """Give a label (P, 2) polygons, and the box around them."""
    points = np.concatenate(parts)
    if not len(points):
        return label._replace(xyxy=NO_BOX)
    x1, y1 = points.min(axis=0).tolist()
    x2, y2 = points.max(axis=0).tolist()
    polygons = tuple(part for part in parts if len(part) >= 3)
    return label._replace(xyxy=(x1, y1, x2, y2), polygons=polygons)


def rotated(label: Label, degrees: float, pivot: tuple[float, float] | None = None) -> Label:
    """Turn a label's box clockwise about `pivot`, or its centre. The result encloses it."""
    if not degrees or not math.isfinite(degrees + sum(label.xyxy)):
        return label
    x1, y1, x2, y2 = label.xyxy
    corners = np.array([[x1, y1], [x2, y1], [x2, y2], [x1, y2]])
    origin = corners.mean(axis=0) if pivot is None else np.array(pivot)
    cos = math.cos(math.radians(degrees))
    sin = math.sin(math.radians(degrees))
    return with_outline(label, (corners - origin) @ [[cos, sin], [-sin, cos]] + origin)


def ellipse_box(x: float, y: float, radius_x: float, radius_y: float, degrees: float) -> Box:
    """Return the box around an ellipse that is turned about its centre (x, y)."""
    angle = math.radians(degrees) if math.isfinite(degrees) else 0
    half_width = math.hypot(radius_x * math.cos(angle), radius_y * math.sin(angle))
    half_height = math.hypot(radius_x * math.sin(angle), radius_y * math.cos(angle))
    return from_centre(x, y, 2 * half_width, 2 * half_height)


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
        outline = tuple(part.tobytes() for part in label.polygons) if label.polygons else ()
        identity = (label.class_id, label.xyxy, label.is_crowd, outline)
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

    polygons: tuple[Outline, ...] = ()
    if any(label.polygons for label in objects):
        polygons = tuple(tuple(map(to_pixels.points, label.polygons)) for label in objects)
    areas = None
    if objects and all(label.area for label in objects):
        areas = np.array([label.area for label in objects]) * to_pixels.area_scale
    difficult = [label.is_difficult for label in objects]
    return Sample(
        path=image,
        width=header.width,
        height=header.height,
        xyxy=np.array(object_boxes, np.float32).reshape(-1, 4),
        class_ids=np.array([label.class_id for label in objects], np.int64),
        polygons=polygons,
        areas=areas,
        crowd_xyxy=np.array(crowd_boxes, np.float32).reshape(-1, 4),
        crowd_class_ids=np.array([label.class_id for label in crowds], np.int64),
        image_id=stated.image_id,
        difficult=np.array(difficult) if any(difficult) else None,
    )


class _Transform(NamedTuple):
    """From a label file's coordinates to pixels: swap the axes, then scale, then shift."""

    scale_x: float = 1.0
    scale_y: float = 1.0
    shift_x: float = 0.0
    shift_y: float = 0.0
    transpose: bool = False

    @property
    def area_scale(self) -> float:
        return abs(self.scale_x * self.scale_y)

    def box(self, xyxy: Box) -> Box:
        """Transform two opposite corners, and return the top left and the bottom right one."""
        x1, y1, x2, y2 = xyxy
        if self.transpose:
            y1, x1, y2, x2 = xyxy
        x1 = x1 * self.scale_x + self.shift_x
        x2 = x2 * self.scale_x + self.shift_x
        y1 = y1 * self.scale_y + self.shift_y
        y2 = y2 * self.scale_y + self.shift_y
        if x2 < x1:
            x1, x2 = x2, x1
        if y2 < y1:
            y1, y2 = y2, y1
        return x1, y1, x2, y2

    def points(self, points: Array) -> Array:
        if self.transpose:
            points = points[:, ::-1]
        moved = points * (self.scale_x, self.scale_y) + (self.shift_x, self.shift_y)
        return moved.astype(np.float32)


def _transform_to_pixels(
    stated: ImageLabels, header: Header, image: Path, source: Path, problems: list[Problem]
) -> _Transform:
    if stated.in_fractions:
        return _Transform(float(header.width), float(header.height))
    if stated.size == header.size or not all(1 <= side < math.inf for side in stated.size):
        return _Transform()

    width, height = stated.size
    turn = header.turn
    if turn.transpose and (height, width) == header.size:  # the tool ignored the EXIF orientation
        return _Transform(
            scale_x=-1.0 if turn.mirror_x else 1.0,
            scale_y=-1.0 if turn.mirror_y else 1.0,
            shift_x=header.width if turn.mirror_x else 0.0,
            shift_y=header.height if turn.mirror_y else 0.0,
            transpose=True,
        )
    if math.isclose(width / height, header.width / header.height, rel_tol=0.02):
        transform = _Transform(header.width / width, header.height / height)
        outcome = "Its boxes are scaled to fit."
    else:
        transform = _Transform()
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
