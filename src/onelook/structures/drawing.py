"""Draw boxes and captions on an image."""

import colorsys
from collections.abc import Sequence
from functools import cache, lru_cache

import cv2
import numpy as np
from PIL import Image, ImageDraw

from onelook.console import note
from onelook.structures.boxes import Array
from onelook.structures.fonts import font_for

GOLDEN_RATIO = 0.618034
MIN_FONT_SIZE = 11


def class_colour(class_id: int) -> tuple[int, ...]:
    """Return a class's RGB colour, which is light enough for black text.

    Hues step by the golden ratio, so that neighbouring classes differ.
    """
    hue = (0.3 + class_id * GOLDEN_RATIO) % 1
    return tuple(round(255 * channel) for channel in colorsys.hls_to_rgb(hue, 0.66, 0.95))


def draw_boxes(
    image: Array, xyxy: Array, class_ids: Array, names: Sequence[str], details: Sequence[str]
) -> Array:
    """Draw (N, 4) boxes on a copy of an RGB image, with the first box on top.

    A caption is the class name, and then the box's detail.
    """
    canvas = image.copy()
    short_side, long_side = sorted(canvas.shape[:2])
    # The short side counts only in a strip, which a caption would otherwise fill.
    font_size = max(MIN_FONT_SIZE, round(min(long_side / 60, short_side / 8)))
    thickness = max(2, font_size // 9)
    corners = xyxy.round().astype(int).tolist()
    last_to_first = list(zip(corners, class_ids.tolist(), details, strict=True))[::-1]

    for (x1, y1, x2, y2), class_id, _ in last_to_first:
        cv2.rectangle(canvas, (x1, y1), (x2, y2), class_colour(class_id), thickness)
    for (x1, y1, _, _), class_id, detail in last_to_first:
        parts = [*_drawable_parts(names[class_id], class_id), *detail.split()]
        caption = np.hstack([render_text(part, font_size, class_id) for part in parts])
        _paste_above(canvas, caption, x1, y1)
    return canvas


@lru_cache(maxsize=2048)
def render_text(text: str, size: int, class_id: int) -> Array:
    """Render black text on the class's colour. It is slow, and captions repeat."""
    text = " ".join(text.split())
    font = font_for(text, size)
    margin = size // 5
    text_width = ImageDraw.Draw(Image.new("RGB", (1, 1))).textlength(text, font)
    tile = Image.new("RGB", (round(text_width) + 2 * margin, size * 4 // 3), class_colour(class_id))
    ImageDraw.Draw(tile).text((margin, size), text, "black", font, anchor="ls")
    return np.asarray(tile)


def _paste_above(canvas: Array, caption: Array, x: int, y: int) -> None:
    """Put the caption's bottom left corner at (x, y), or as near as the canvas allows."""
    canvas_height, canvas_width = canvas.shape[:2]
    caption = caption[:canvas_height, :canvas_width]
    height, width = caption.shape[:2]
    left = max(0, min(x, canvas_width - width))
    top = max(0, y - height)
    canvas[top : top + height, left : left + width] = caption


@cache
def _drawable_parts(name: str, class_id: int) -> list[str]:
    """Split a name into parts that each have a font: whole if possible, else word by word."""
    for parts in ([name], name.split()):
        if all(font_for(part, 16) for part in parts):
            return parts
    note(
        f"No installed font can draw '{name}', so pictures show its class number. "
        "The Noto fonts cover every script."
    )
    return [f"class {class_id}"]
