"""Boxes and captions on an image."""

import colorsys
from collections.abc import Sequence
from functools import cache, lru_cache

import cv2
import numpy as np
from PIL import Image, ImageDraw

from onelook.console import note
from onelook.structures.boxes import Array
from onelook.structures.fonts import font_for


def class_colour(class_id: int) -> tuple[int, ...]:
    """Hues step by the golden ratio, so neighbouring classes differ. All are light enough for black text."""
    return tuple(
        round(255 * part)
        for part in colorsys.hls_to_rgb((0.3 + class_id * 0.618034) % 1, 0.66, 0.95)
    )


def draw_boxes(
    image: Array, xyxy: Array, class_ids: Array, names: Sequence[str], details: Sequence[str]
) -> Array:
    """A copy of the RGB image. Each caption is the class name and then its detail. The first box ends up on top."""
    canvas = image.copy()
    height, width = canvas.shape[:2]
    size = max(11, round(max(height, width) / 60))
    rows = list(zip(xyxy.round().astype(int).tolist(), class_ids.tolist(), details, strict=True))[
        ::-1
    ]
    for (x1, y1, x2, y2), class_id, _ in rows:
        cv2.rectangle(canvas, (x1, y1), (x2, y2), class_colour(class_id), max(2, size // 9))
    for (x1, y1, _, _), class_id, detail in rows:
        parts = [*_drawable(names[class_id], class_id), *detail.split()]
        caption = np.hstack([_text(part, size, class_id) for part in parts])[:height, :width]
        left, top = max(0, min(x1, width - caption.shape[1])), max(0, y1 - len(caption))
        canvas[top : top + len(caption), left : left + caption.shape[1]] = caption
    return canvas


@cache
def _drawable(name: str, class_id: int) -> list[str]:
    """The name in parts that each have a font: whole if possible, else word by word."""
    for parts in ([name], name.split()):
        if all(font_for(part, 16) for part in parts):
            return parts
    note(
        f"No installed font can draw '{name}', so pictures show its class number. The Noto fonts cover every script."
    )
    return [f"class {class_id}"]


@lru_cache(maxsize=2048)
def _text(text: str, size: int, class_id: int) -> Array:
    """Rendering text is slow and captions repeat, so each is rendered once."""
    text = " ".join(text.split())
    measure = ImageDraw.Draw(Image.new("RGB", (1, 1)))
    font, margin = font_for(text, size), size // 5
    tile = Image.new(
        "RGB",
        (round(measure.textlength(text, font)) + 2 * margin, size * 4 // 3),
        class_colour(class_id),
    )
    ImageDraw.Draw(tile).text((margin, size), text, "black", font, anchor="ls")
    return np.asarray(tile)
