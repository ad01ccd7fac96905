"""Read image files as upright 8-bit RGB. Training and prediction both read through here."""

import io
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageFile, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile

from onelook.errors import InputError, is_out_of_memory, needs_extra
from onelook.io import limits
from onelook.io.pages import page_frames
from onelook.io.pixel_limit import PIXEL_LIMIT
from onelook.io.pixels import Turn, from_array, turn_upright
from onelook.structures.boxes import Array

EncodedImage = Path | bytes  # a file, or its content

IMAGE_SUFFIXES = frozenset(
    ".avif .bmp .gif .heic .heif .hif .jfif .jp2 .jpe .jpeg .jpg .mpo .pbm .pgm .png .pnm .ppm "
    ".tif .tiff .webp".split()
)
# Pillow can hand a file to an outside program (EPS goes to Ghostscript), so the formats are named.
PILLOW_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "JPEG2000", "AVIF")
HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
JPEG_START = b"\xff\xd8"
JPEG_END = b"\xff\xd9"
# OpenCV's flags to decode a JPEG at a fraction of its size. Alone, they give grey.
JPEG_REDUCTIONS = {
    8: cv2.IMREAD_REDUCED_GRAYSCALE_8,
    4: cv2.IMREAD_REDUCED_GRAYSCALE_4,
    2: cv2.IMREAD_REDUCED_GRAYSCALE_2,
    1: cv2.IMREAD_GRAYSCALE,
}
EXIF_ORIENTATION = 0x0112
TURN_FOR_ORIENTATION = {
    2: Turn(mirror_x=True),
    3: Turn(mirror_x=True, mirror_y=True),
    4: Turn(mirror_y=True),
    5: Turn(transpose=True),
    6: Turn(transpose=True, mirror_x=True),
    7: Turn(transpose=True, mirror_x=True, mirror_y=True),
    8: Turn(transpose=True, mirror_y=True),
}


class Header(NamedTuple):
    """What is known of an image without decoding it."""

    width: int  # of the upright image
    height: int
    turn: Turn = Turn()  # from the stored pixels to the upright image
    pages: int = 1  # of the whole file; thumbnails, depth maps and reduced copies are not pages

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height


def is_image(path: Path | str) -> bool:
    """Tell from its suffix whether a file is an image."""
    return os.path.splitext(path)[1].lower() in IMAGE_SUFFIXES


def read_header(source: EncodedImage, page: int = 0) -> Header:
    """Read the size of one page, counted from 0, and the number of pages."""
    with _opened(source) as image:
        return _go_to_page(image, page, page_frames(image), source)


def read_image(source: EncodedImage, page: int = 0) -> Array:
    """Decode one page at full size, as (H, W, 3) uint8."""
    pixels, _ = read_for_size(source, None, page)
    return pixels


def read_for_size(source: EncodedImage, imgsz: int | None, page: int = 0) -> tuple[Array, Header]:
    """Decode a page that is about to be shrunk to `imgsz`. The header is that of the full size.

    A JPEG decodes much faster at a half, a quarter or an eighth of its size. That is used as long
    as the result is at least one and a half times `imgsz`.
    """
    with _opened(source) as image:
        header = _go_to_page(image, page, page_frames(image), source)
        return _decode(image, header, source, imgsz), header


def read_pages(source: EncodedImage, imgsz: int | None = None) -> Iterator[tuple[Array, Header]]:
    """Decode every page in turn, as `read_for_size` does, with one pass over the file."""
    with ExitStack() as stack:
        with _reading(source):
            image = stack.enter_context(_open(source))
            frames = page_frames(image)
        for page in range(len(frames)):
            with _reading(source):  # left before each yield, since the caller's code runs there
                header = _go_to_page(image, page, frames, source)
                pixels = _decode(image, header, source, imgsz)
            yield pixels, header


def read_thumbnail(path: Path, size: tuple[int, int], side: int) -> Array:
    """Decode an image to (side, side) uint8 grey, as fast as its format allows.

    `size` is the upright width and height from `read_header`, which has checked the limits.
    """
    try:
        with open(path, "rb", buffering=0) as file:
            content = file.read()
    except OSError as error:
        raise InputError(f"{path}: cannot read the image ({error.strerror}).") from error
    grey = None
    if content.startswith(JPEG_START) and content.endswith(JPEG_END):
        factor = max((f for f in JPEG_REDUCTIONS if f * side <= min(size)), default=1)
        grey = cv2.imdecode(_content(content), JPEG_REDUCTIONS[factor])  # upright
    if grey is None:
        factor = 1
        grey = cv2.cvtColor(read_for_size(path, 2 * side)[0], cv2.COLOR_RGB2GRAY)
        size = grey.shape[1], grey.shape[0]
    # A reduced JPEG's last row and column may be partly padding.
    width = min(size[0] / factor, grey.shape[1])
    height = min(size[1] / factor, grey.shape[0])
    # Pillow resizes in whole numbers, and so gives the same on every machine.
    image = Image.frombuffer("L", grey.shape[::-1], grey, "raw", "L", 0, 1)
    thumbnail = image.resize((side, side), Image.Resampling.BILINEAR, (0, 0, width, height))
    return np.frombuffer(thumbnail.tobytes(), np.uint8).reshape(side, side)


def from_pillow(image: Image.Image) -> Array:
    """Convert a PIL image of any mode to upright (H, W, 3) uint8."""
    if image.format == "TIFF":
        image.load()  # turns the pixels upright and drops the tag
    turn = _exif_turn(image)
    is_deep = image.mode == "F" or image.mode.startswith("I")
    if image.has_transparency_data and not is_deep:
        image = image.convert("RGBA")
    elif image.mode not in ("RGB", "L") and not is_deep:
        image = image.convert("RGB")
    return turn_upright(from_array(np.asarray(image)), turn)


# Decoding


def _decode(
    image: ImageFile.ImageFile, header: Header, source: EncodedImage, imgsz: int | None
) -> Array:
    pixels = None
    if image.format in ("JPEG", "MPO") and image.mode in ("RGB", "L"):
        pixels = _decode_jpeg(source, header, imgsz)
    elif image.mode in ("RGB", "RGBA") and any(";16" in str(tile.args) for tile in image.tile):
        pixels = _decode_deep_colour(source, header, image)
    # Pillow also gets the files that OpenCV fails on, because it says why.
    return from_pillow(image) if pixels is None else pixels


def _decode_jpeg(source: EncodedImage, header: Header, imgsz: int | None) -> Array | None:
    """Decode with OpenCV, which takes half of Pillow's time."""
    spare = max(header.size) / (1.5 * imgsz) if imgsz else 1
    factor = max((factor for factor in JPEG_REDUCTIONS if factor <= spare), default=1)
    flags = JPEG_REDUCTIONS[factor] | cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION
    pixels = cv2.imdecode(_content(source), flags)
    return None if pixels is None else turn_upright(pixels, header.turn)


def _decode_deep_colour(source: EncodedImage, header: Header, image: Image.Image) -> Array | None:
    """Decode 16-bit colour with OpenCV, since Pillow drops the low byte."""
    # OpenCV 4 garbles a deep TIFF if it is asked for RGB.
    flags = cv2.IMREAD_COLOR_BGR | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
    frame = image.tell()
    _, frames = cv2.imdecodemulti(_content(source), flags, range=(frame, frame + 1))
    if not frames:
        return None
    pixels = from_array(frames[0][..., ::-1])
    is_turned_already = image.format == "TIFF"  # libtiff does it whatever the flags say
    return pixels if is_turned_already else turn_upright(pixels, header.turn)


def _content(source: EncodedImage) -> Array:
    if isinstance(source, bytes):
        return np.frombuffer(source, np.uint8)
    return np.fromfile(source, np.uint8)


def _exif_turn(image: Image.Image) -> Turn:
    """Return the turn that EXIF asks for. HEIC gives none: its decoder has turned the pixels."""
    if image.format == "PNG" and "exif" not in image.info:  # asking would decode the whole file
        return Turn()
    orientation = image.getexif().get(EXIF_ORIENTATION, 1)
    return TURN_FOR_ORIENTATION.get(orientation, Turn())


def _go_to_page(image: Image.Image, page: int, frames: list[int], source: EncodedImage) -> Header:
    if not 0 <= page < len(frames):
        raise InputError(f"{_name(source)}: it has {len(frames)} pages, and no page {page}.")
    if frames[page] != image.tell():
        image.seek(frames[page])
    width, height = image.size
    if width * height > limits.IMAGE_PIXELS:
        raise Image.DecompressionBombError
    turn = _exif_turn(image)
    if turn.transpose and image.format != "TIFF":  # Pillow gives a TIFF's size upright already
        width, height = height, width
    return Header(width, height, turn, len(frames))


# Opening


@contextmanager
def _opened(source: EncodedImage) -> Iterator[ImageFile.ImageFile]:
    with _reading(source), _open(source) as image:
        yield image


def _open(source: EncodedImage) -> ImageFile.ImageFile:
    if isinstance(source, bytes) and source.startswith(JPEG_START):
        # Without a file name, `Image.open` imports four more plugins, which slows every start.
        with suppress(SyntaxError):  # a damaged file gets its message below
            return JpegImageFile(io.BytesIO(source))
    try:
        return Image.open(_as_file(source), formats=PILLOW_FORMATS)
    except UnidentifiedImageError:
        if not _is_heif(source):
            raise
    # The class is used directly, since registering it would change the caller's `Image.open`.
    with needs_extra("heic", f"{_name(source)}: a HEIC image"):
        from pillow_heif import HeifImageFile

    return HeifImageFile(_as_file(source))


def _as_file(source: EncodedImage) -> IO[bytes] | Path:
    return io.BytesIO(source) if isinstance(source, bytes) else source


def _is_heif(source: EncodedImage) -> bool:
    with io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as file:
        start = file.read(12)
    return start[4:8] == b"ftyp" and start[8:] in HEIF_BRANDS


def _name(source: EncodedImage) -> str:
    return "The given bytes" if isinstance(source, bytes) else str(source)


@contextmanager
def _reading(source: EncodedImage) -> Iterator[None]:
    """Apply our limit on pixels, and turn any failure into an `InputError` that names the file."""
    try:
        with PIXEL_LIMIT:
            yield
    except InputError:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise InputError(
            f"{_name(source)}: the image is over the limit of {limits.IMAGE_PIXELS:,} pixels. "
            "Cut it into parts."
        ) from error
    except UnidentifiedImageError as error:
        raise InputError(
            f"{_name(source)}: this is not an image that can be read. Save it as JPEG or PNG."
        ) from error
    except Exception as error:  # decoders raise many types on damaged files
        cause = getattr(error, "strerror", None) or str(error).strip()
        if is_out_of_memory(error):
            cause = "not enough memory"
        raise InputError(f"{_name(source)}: cannot read the image ({cause}).") from error
