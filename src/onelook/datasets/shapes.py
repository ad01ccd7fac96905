"""Generate a data set of coloured shapes, for the demo and for tests."""

import colorsys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from onelook.structures import boxes, rotated_boxes
from onelook.structures.boxes import Array

SUBPIXEL_BITS = 4
CORNERS = {"circle": 48, "square": 4, "triangle": 3}  # of regular polygons
# Shapes with a direction, pointing along x. Their points are the keypoints.
POINTERS = {
    "dart": [(1, 0), (-0.9, -0.5), (-0.4, 0), (-0.9, 0.5)],
    "kite": [(1, 0), (-0.7, -0.5), (-1, 0), (-0.7, 0.5)],
}
KEYPOINT_CONFIG = """\
kpt_shape: [4, 3]
kpt_names: [tip, left_wing, tail, right_wing]
kpt_edges: [[0, 2], [2, 1], [2, 3]]
"""


class Style(NamedTuple):
    """How one task's data set is made."""

    names: list[str]
    draw_outline: Callable[[np.random.Generator, str, int], Array]  # of a class, in an image size
    to_row: Callable[[Array], Array]  # from an outline in fractions of the image
    config: str = ""


def write_shapes(
    folder: Path, train: int, val: int, size: int = 160, seed: int = 0, task: str = "detect"
) -> Path:
    """Write `train` and `val` images of `size` pixels to `folder`, with YOLO labels for `task`."""
    style = {
        "detect": Style(list(CORNERS), _regular_outline, _box_row),
        "segment": Style(list(CORNERS), _regular_outline, np.ravel),
        "pose": Style(list(POINTERS), _pointer_outline, _keypoint_row, KEYPOINT_CONFIG),
        "obb": Style(list(POINTERS), _pointer_outline, _rotated_row),
    }[task]
    rng = np.random.default_rng(seed)
    for split, count in (("train", train), ("val", val)):
        images = folder / "images" / split
        labels = folder / "labels" / split
        images.mkdir(parents=True)
        labels.mkdir(parents=True)
        for index in range(count):
            pixels, rows = _scene(rng, size, style)
            Image.fromarray(pixels).save(images / f"{index:04d}.jpg", quality=92)
            (labels / f"{index:04d}.txt").write_text("".join(rows))
    config = f"train: images/train\nval: images/val\nnames: [{', '.join(style.names)}]\n"
    (folder / "data.yaml").write_text(config + style.config)
    return folder


def _scene(rng: np.random.Generator, size: int, style: Style) -> tuple[Array, list[str]]:
    """Draw bright shapes that do not overlap on a dark background. Return pixels and label rows."""
    background = rng.integers(0, 90, (4, 4, 3), np.uint8)
    pixels = cv2.resize(background, (size, size), interpolation=cv2.INTER_CUBIC)
    drawn_boxes = np.zeros((0, 4))
    rows = []
    for _ in range(rng.integers(3, 8)):
        class_id = rng.integers(len(style.names))
        outline = style.draw_outline(rng, style.names[class_id], size)
        xyxy = boxes.enclosing(outline)
        if boxes.intersection(xyxy[None], drawn_boxes).any():
            continue
        _fill(pixels, outline, rng)
        drawn_boxes = np.vstack([drawn_boxes, xyxy])
        numbers = " ".join(f"{value:.5f}" for value in style.to_row(outline / size))
        rows.append(f"{class_id} {numbers}\n")
    return pixels, rows


def _regular_outline(rng: np.random.Generator, name: str, size: int) -> Array:
    radius = rng.uniform(0.09, 0.2) * size
    tilt = rng.uniform(-0.2, 0.2)
    centre = rng.uniform(radius, size - radius, 2)
    angles = (np.arange(CORNERS[name]) + 0.5) * 2 * np.pi / CORNERS[name] + tilt
    return centre + radius * np.column_stack([np.sin(angles), np.cos(angles)])


def _pointer_outline(rng: np.random.Generator, name: str, size: int) -> Array:
    radius = rng.uniform(0.13, 0.22) * size
    centre = rng.uniform(1.15 * radius, size - 1.15 * radius, 2)
    directions = rotated_boxes.axes(np.array(rng.uniform(0, 2 * np.pi)))
    return centre + radius * np.array(POINTERS[name]) @ directions


def _box_row(outline: Array) -> Array:
    return boxes.to_centres(boxes.enclosing(outline))


def _keypoint_row(outline: Array) -> Array:
    return np.append(_box_row(outline), np.column_stack([outline, np.full(len(outline), 2)]))


def _rotated_row(outline: Array) -> Array:
    dx, dy = outline[0] - outline[2]  # from the tail to the tip
    return rotated_boxes.corners(rotated_boxes.fit(outline, np.arctan2(dy, dx))[None]).ravel()


def _fill(pixels: Array, outline: Array, rng: np.random.Generator) -> None:
    hue = rng.random()
    saturation = rng.uniform(0.3, 0.8)
    colour = [255 * part for part in colorsys.hsv_to_rgb(hue, saturation, 1)]
    # OpenCV counts from pixel centres, in fixed point.
    points = ((outline - 0.5) * 2**SUBPIXEL_BITS).round().astype(np.int32)
    cv2.fillPoly(pixels, [points], colour, cv2.LINE_AA, shift=SUBPIXEL_BITS)
