"""Generate a data set of circles, squares and triangles, for the demo and for tests."""

import colorsys
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from onelook.structures import boxes
from onelook.structures.boxes import Array

CORNERS = {"circle": 48, "square": 4, "triangle": 3}  # each class is a regular polygon
SUBPIXEL_BITS = 4


def write_shapes(folder: Path, train: int, val: int, size: int = 160, seed: int = 0) -> Path:
    """Write `train` and `val` images of `size` pixels to `folder`, in YOLO format."""
    rng = np.random.default_rng(seed)
    for split, count in (("train", train), ("val", val)):
        images = folder / "images" / split
        labels = folder / "labels" / split
        images.mkdir(parents=True)
        labels.mkdir(parents=True)
        for index in range(count):
            pixels, rows = _scene(rng, size)
            Image.fromarray(pixels).save(images / f"{index:04d}.jpg", quality=92)
            (labels / f"{index:04d}.txt").write_text("".join(rows))
    config = f"train: images/train\nval: images/val\nnames: [{', '.join(CORNERS)}]\n"
    (folder / "data.yaml").write_text(config)
    return folder


def _scene(rng: np.random.Generator, size: int) -> tuple[Array, list[str]]:
    """Draw bright shapes that do not overlap on a dark background. Return pixels and label rows."""
    background = rng.integers(0, 90, (4, 4, 3), np.uint8)
    pixels = cv2.resize(background, (size, size), interpolation=cv2.INTER_CUBIC)
    drawn_boxes = np.zeros((0, 4))
    rows = []
    for _ in range(rng.integers(3, 8)):
        class_id = rng.integers(len(CORNERS))
        outline = _random_outline(rng, list(CORNERS.values())[class_id], size)
        xyxy = boxes.enclosing(outline)
        if boxes.intersection(xyxy[None], drawn_boxes).any():
            continue
        _fill(pixels, outline, rng)
        drawn_boxes = np.vstack([drawn_boxes, xyxy])
        numbers = " ".join(f"{value:.5f}" for value in boxes.to_centres(xyxy) / size)
        rows.append(f"{class_id} {numbers}\n")
    return pixels, rows


def _random_outline(rng: np.random.Generator, corners: int, size: int) -> Array:
    radius = rng.uniform(0.09, 0.2) * size
    tilt = rng.uniform(-0.2, 0.2)
    centre = rng.uniform(radius, size - radius, 2)
    angles = (np.arange(corners) + 0.5) * 2 * np.pi / corners + tilt
    return centre + radius * np.column_stack([np.sin(angles), np.cos(angles)])


def _fill(pixels: Array, outline: Array, rng: np.random.Generator) -> None:
    hue = rng.random()
    saturation = rng.uniform(0.3, 0.8)
    colour = [255 * part for part in colorsys.hsv_to_rgb(hue, saturation, 1)]
    # OpenCV counts from pixel centres, in fixed point.
    points = ((outline - 0.5) * 2**SUBPIXEL_BITS).round().astype(np.int32)
    cv2.fillPoly(pixels, [points], colour, cv2.LINE_AA, shift=SUBPIXEL_BITS)
