"""Draw objects and their captions on an image."""

import colorsys
from collections.abc import Sequence
from functools import cache, lru_cache

import cv2
import numpy as np
from PIL import Image, ImageDraw

from onelook.console import note
from onelook.structures.boxes import Array
from onelook.structures.fonts import font_for
from onelook.structures.geometry import Figure

GOLDEN_RATIO = 0.618034
MIN_FONT_SIZE = 11
MASK_OPACITY = 0.4
SUBPIXEL_BITS = 3
WHITE = (255, 255, 255)
DARK = (30, 30, 30)

Colour = tuple[int, ...]


def class_colour(class_id: int) -> Colour:
    """Return a class's RGB colour, which is light enough for black text.

    Hues step by the golden ratio, so that neighbouring classes differ.
    """
    hue = (0.3 + class_id * GOLDEN_RATIO) % 1
    return tuple(round(255 * channel) for channel in colorsys.hls_to_rgb(hue, 0.66, 0.95))


def draw_objects(
    image: Array,
    xyxy: Array,
    figures: Sequence[Figure],
    class_ids: Array,
    names: Sequence[str],
    details: Sequence[str],
) -> Array:
    """Draw N objects on a copy of an RGB image, with the first on top.

    A caption is the class name, and then the object's detail.
    """
    canvas = image.copy()
    short_side, long_side = sorted(canvas.shape[:2])
    # The short side counts only in a strip, which a caption would otherwise fill.
    font_size = max(MIN_FONT_SIZE, round(min(long_side / 60, short_side / 8)))
    thickness = max(2, font_size // 9)
    boxes = xyxy.round().astype(int).tolist()
    last_to_first = list(zip(boxes, figures, class_ids.tolist(), details, strict=True))[::-1]

    for box, figure, class_id, _ in last_to_first:
        _draw_figure(canvas, box, figure, class_colour(class_id), thickness)
    for box, figure, class_id, detail in last_to_first:
        parts = [*_drawable_parts(names[class_id], class_id), *detail.split()]
        caption = np.hstack([render_text(part, font_size, class_id) for part in parts])
        x, y = box[:2]
        if figure.frame is not None:  # the box's own corner may be far from the object
            x = round(figure.frame[figure.frame[:, 1].argmin(), 0]) - caption.shape[1] // 2
        _paste_above(canvas, caption, x, y)
    return canvas


def _draw_figure(
    canvas: Array, box: Sequence[int], figure: Figure, colour: Colour, thickness: int
) -> None:
    """Draw one object. Its box is thin where a mask or keypoints matter more."""
    if figure.frame is None:
        is_secondary = figure.rings or figure.points
        cv2.rectangle(
            canvas, box[:2], box[2:], colour, thickness // 2 if is_secondary else thickness
        )
    if figure.rings:
        _tint(canvas, figure.rings, colour)

    outlines = figure.rings if figure.frame is None else [figure.frame]
    paths = [*outlines, *np.reshape(figure.lines, (-1, 2, 2))]
    if paths:
        fixed_paths = [_fixed_point(path) for path in paths]
        cv2.polylines(canvas, fixed_paths, True, colour, thickness, cv2.LINE_AA, SUBPIXEL_BITS)
    for centre in _fixed_point(np.reshape(figure.points, (-1, 2))).tolist():
        for radius, fill in ((2.2 * thickness, DARK), (1.6 * thickness, WHITE)):
            fixed_radius = round(radius * 2**SUBPIXEL_BITS)
            cv2.circle(canvas, centre, fixed_radius, fill, cv2.FILLED, cv2.LINE_AA, SUBPIXEL_BITS)


def _tint(canvas: Array, rings: Sequence[Array], colour: Colour) -> None:
    """Blend a colour into what the rings enclose. Only the box around them is touched."""
    contours = [ring.astype(np.int32) for ring in rings]
    left, top, width, height = cv2.boundingRect(np.concatenate(contours))
    window = canvas[top : top + height, left : left + width]
    painted = cv2.fillPoly(window.copy(), contours, colour, offset=(-left, -top))
    window[:] = cv2.addWeighted(painted, MASK_OPACITY, window, 1 - MASK_OPACITY, 0)


def _fixed_point(points: Array) -> Array:
    """Convert points for OpenCV, which counts from pixel centres."""
    return ((points - 0.5) * 2**SUBPIXEL_BITS).round().astype(np.int32)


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
