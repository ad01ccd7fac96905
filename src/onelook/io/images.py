"""Image files as upright 8-bit RGB. Training and prediction both read through here."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageFile, UnidentifiedImageError

from onelook.errors import InputError, is_out_of_memory, require
from onelook.io import limits
from onelook.io.pixels import Turn, from_array, turn_upright
from onelook.structures.boxes import Array

IMAGE_SUFFIXES = frozenset(
    ".avif .bmp .gif .heic .heif .jfif .jp2 .jpe .jpeg .jpg .mpo .pbm .pgm .png .pnm .ppm .tif .tiff .webp".split()
)
# Pillow can also hand a file to an outside program (EPS goes to Ghostscript), so the formats are named.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "JPEG2000", "AVIF")
# These flags only reduce; the colour flag is added to them.
REDUCTIONS = {
    8: cv2.IMREAD_REDUCED_GRAYSCALE_8,
    4: cv2.IMREAD_REDUCED_GRAYSCALE_4,
    2: cv2.IMREAD_REDUCED_GRAYSCALE_2,
}
EXIF_ORIENTATION = 0x0112
# The turn for each EXIF orientation.
TURNS = {
    2: (0, 1, 0),
    3: (0, 1, 1),
    4: (0, 0, 1),
    5: (1, 0, 0),
    6: (1, 1, 0),
    7: (1, 1, 1),
    8: (1, 0, 1),
}
_READERS_LOCK = threading.Lock()
_READERS: list[int | None] = []  # for each image that is open, the setting from before it


class Header(NamedTuple):
    """An image's upright size, and the turn that makes its stored pixels upright."""

    width: int
    height: int
    turn: Turn = (0, 0, 0)


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def read_header(path: Path) -> Header:
    with _opened(path) as image:
        return _header(image)


def read_image(path: Path) -> Array:
    """(H, W, 3) uint8."""
    return read_for_size(path, None)[0]


def read_for_size(path: Path, imgsz: int | None) -> tuple[Array, Header]:
    """Pixels that are about to be shrunk to `imgsz`, and the full image's header.

    A JPEG decodes much faster at a half, a quarter or an eighth of its size. That is used while the
    result stays at least one and a half times `imgsz`.
    """
    with _opened(path) as image:
        header = _header(image)
        # OpenCV decodes a JPEG in half Pillow's time, and keeps the low byte of deep colour, which Pillow drops.
        is_jpeg = image.format in ("JPEG", "MPO") and image.mode in ("RGB", "L")
        is_deep = image.mode in ("RGB", "RGBA") and any(
            ";16" in str(tile.args) for tile in image.tile
        )
        if is_jpeg:
            spare = max(image.size) / (1.5 * imgsz) if imgsz else 1
            flags = cv2.IMREAD_COLOR_RGB | next(
                (flag for factor, flag in REDUCTIONS.items() if factor <= spare), 0
            )
        else:
            flags = (
                cv2.IMREAD_COLOR_BGR | cv2.IMREAD_ANYDEPTH
            )  # OpenCV 4 garbles a deep TIFF that it turns to RGB
        flags |= cv2.IMREAD_IGNORE_ORIENTATION  # the header's turn is the one authority
        if (is_jpeg or is_deep) and (
            pixels := cv2.imdecode(np.fromfile(path, np.uint8), flags)
        ) is not None:
            turn = (
                header.turn if image.format != "TIFF" else (0, 0, 0)
            )  # libtiff turns it regardless
            return turn_upright(from_array(pixels if is_jpeg else pixels[..., ::-1]), turn), header
        return from_pillow(image), header  # also when OpenCV fails: Pillow says why


def from_pillow(image: Image.Image) -> Array:
    if image.format == "TIFF":
        image.load()  # turns the pixels upright and drops the tag
    turn = _header(image).turn
    if image.has_transparency_data:
        image = image.convert("RGBA")
    elif image.mode not in ("RGB", "L", "F") and not image.mode.startswith("I"):
        image = image.convert("RGB")
    return turn_upright(from_array(np.asarray(image)), turn)


def _header(image: Image.Image) -> Header:
    # Asking a PNG for EXIF that it has not announced would decode the whole file.
    has_exif = image.format != "PNG" or "exif" in image.info
    turn = TURNS.get(image.getexif().get(EXIF_ORIENTATION, 1) if has_exif else 1, (0, 0, 0))
    swapped = turn[0] and image.format != "TIFF"  # Pillow gives a TIFF's size upright already
    return (
        Header(image.height, image.width, turn)
        if swapped
        else Header(image.width, image.height, turn)
    )


@contextmanager
def _opened(path: Path) -> Iterator[ImageFile.ImageFile]:
    too_large = (
        f"{path}: the image is over the limit of {limits.IMAGE_PIXELS:,} pixels. Cut it into parts."
    )
    try:
        with _our_pixel_limit(), Image.open(path, formats=FORMATS) as image:
            require(image.width * image.height <= limits.IMAGE_PIXELS, too_large)
            yield image
    except InputError:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise InputError(too_large) from error
    except UnidentifiedImageError as error:
        raise InputError(
            f"{path}: this is not an image that can be read. Save it as JPEG or PNG."
        ) from error
    except Exception as error:  # decoders raise many types on damaged files
        cause = (
            "not enough memory"
            if is_out_of_memory(error)
            else getattr(error, "strerror", None) or error
        )
        raise InputError(f"{path}: cannot read the image ({cause}).") from error


@contextmanager
def _our_pixel_limit() -> Iterator[None]:
    """Pillow warns from 89 megapixels and refuses from 179. The setting is global, so the last reader restores it."""
    with _READERS_LOCK:
        _READERS.append(Image.MAX_IMAGE_PIXELS)
        Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(
            Image.MAX_IMAGE_PIXELS, limits.IMAGE_PIXELS
        )
    try:
        yield
    finally:
        with _READERS_LOCK:
            Image.MAX_IMAGE_PIXELS = _READERS.pop()
