"""A generated data set of circles, squares and triangles, for the demo and for tests."""

import colorsys
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from onelook.structures import boxes
from onelook.structures.boxes import Array

CORNERS = {"circle": 48, "square": 4, "triangle": 3}


def write_shapes(folder: Path, train: int, val: int, size: int = 160, seed: int = 0) -> Path:
    """Writes it in YOLO format."""
    rng = np.random.default_rng(seed)
    for split, count in (("train", train), ("val", val)):
        for kind in ("images", "labels"):
            (folder / kind / split).mkdir(parents=True)
        for index in range(count):
            pixels, rows = _scene(rng, size)
            Image.fromarray(pixels).save(folder / "images" / split / f"{index:04d}.jpg", quality=92)
            (folder / "labels" / split / f"{index:04d}.txt").write_text("".join(rows))
    (folder / "data.yaml").write_text(
        f"train: images/train\nval: images/val\nnames: [{', '.join(CORNERS)}]\n"
    )
    return folder


def _scene(rng: np.random.Generator, size: int) -> tuple[Array, list[str]]:
    pixels = cv2.resize(
        rng.integers(0, 90, (4, 4, 3), np.uint8), (size, size), interpolation=cv2.INTER_CUBIC
    )
    taken, rows = np.zeros((0, 4)), []
    for _ in range(rng.integers(3, 8)):
        class_id, radius = rng.integers(len(CORNERS)), rng.uniform(0.09, 0.2) * size
        corners = list(CORNERS.values())[class_id]
        angles = (np.arange(corners) + 0.5) * 2 * np.pi / corners + rng.uniform(-0.2, 0.2)
        outline = rng.uniform(radius, size - radius, 2) + radius * np.column_stack(
            [np.sin(angles), np.cos(angles)]
        )
        xyxy = boxes.enclosing(outline)[None]
        if not boxes.intersection(xyxy, taken).any():
            colour = [
                255 * part for part in colorsys.hsv_to_rgb(rng.random(), rng.uniform(0.3, 0.8), 1)
            ]
            cv2.fillPoly(
                pixels,
                [((outline - 0.5) * 16).round().astype(np.int32)],
                colour,
                cv2.LINE_AA,
                shift=4,
            )
            taken = np.vstack([taken, xyxy])
            rows.append(
                f"{class_id} {' '.join(f'{value:.5f}' for value in boxes.to_centres(xyxy[0]) / size)}\n"
            )
    return pixels, rows
