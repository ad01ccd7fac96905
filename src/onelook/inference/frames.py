"""One image on its way to the detector, wherever it came from."""

import os
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from onelook.errors import InputError
from onelook.io.images import from_pillow, read_for_size
from onelook.io.pixels import from_array
from onelook.structures.boxes import Array

ImageLike = str | os.PathLike[str] | Image.Image | Array


class Frame(NamedTuple):
    pixels: Array  # (H, W, 3) uint8 RGB; a large photo's may be shrunk already
    size: tuple[int, int]  # (width, height) of the full image
    source: str | None = None
    number: int = 0
    time: Fraction | None = None
    path: Path | None = None  # where the full image can be read again


def to_frame(image: ImageLike | Frame, imgsz: int | None) -> Frame:
    """`imgsz` is the size that the image is about to be shrunk to, if it is."""
    if isinstance(image, Frame):
        return image
    if isinstance(image, str | os.PathLike):
        pixels, header = read_for_size(Path(image), imgsz)
        return Frame(pixels, (header.width, header.height), str(image), path=Path(image).absolute())
    if isinstance(image, Image.Image):
        pixels = from_pillow(image)
    elif isinstance(image, np.ndarray):
        pixels = from_array(image)
    else:
        raise InputError(
            f"An image is a path, a PIL image or an RGB array, not a {type(image).__name__}."
        )
    return Frame(pixels, (pixels.shape[1], pixels.shape[0]))
