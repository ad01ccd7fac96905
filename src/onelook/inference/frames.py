"""Turn any image into frames for the detector, and keep the picture that each frame shows.

`Detections.draw` and `crops` may be called long after the prediction. By then the caller may have
reused the array, or a camera overwritten the file.
"""

import os
from collections.abc import Iterator
from fractions import Fraction
from functools import partial
from pathlib import Path
from threading import Lock
from typing import Literal, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from PIL import Image

from onelook.errors import InputError, require
from onelook.inference.sources import FileVersion, Source
from onelook.io import limits
from onelook.io.images import EncodedImage, from_pillow, read_for_size, read_image, read_pages
from onelook.io.pixels import from_array
from onelook.io.reading import read_bytes
from onelook.structures.boxes import Array
from onelook.structures.detections import Picture

KEPT_FILE_BYTES = 64 * limits.MIB  # a larger file is not kept in memory
KEPT_BYTES = 256 * limits.MIB  # over all the results that are alive

ImageInMemory = bytes | bytearray | memoryview | Image.Image | Array
ImageLike = str | os.PathLike[str] | ImageInMemory


class Origin(NamedTuple):
    """Where a frame comes from. A page is one of several in a TIFF, a GIF or the like."""

    source: Source | None = None
    kind: Literal["image", "page", "video", "live"] = "image"
    number: int = 0  # of the page or frame
    time: Fraction | None = None
    length: int | None = None  # about how many frames its video has


class Frame(NamedTuple):
    """One picture on its way to the detector."""

    pixels: Array  # (H, W, 3) uint8 RGB; a large photo's may be shrunk already
    size: tuple[int, int]  # (width, height) of the full picture
    picture: Picture  # the full picture, for the result to keep
    origin: Origin

    @classmethod
    def of(cls, pixels: Array, origin: Origin) -> "Frame":
        """Wrap full-size pixels that nobody else will change."""
        height, width = pixels.shape[:2]
        return cls(pixels, (width, height), pixels, origin)


def read_frames(image: Source | ImageInMemory, imgsz: int | None) -> Iterator[Frame | InputError]:
    """Yield an image's frame, or one for each of its pages. A failure is yielded too.

    `imgsz` is the size that the frames are about to be shrunk to, if they are.
    """
    try:
        if isinstance(image, Source):
            yield from _file_frames(image, imgsz)
        elif isinstance(image, bytes | bytearray | memoryview):
            content = bytes(image)
            yield from _decoded_frames(content, imgsz, partial(read_image, content), None)
        else:
            yield Frame.of(_own_pixels(image), Origin())
    except InputError as error:
        yield error


def read_sample(path: Path, imgsz: int | None) -> Iterator[Frame | InputError]:
    """Yield the one frame of a data set's image. Its result stays small: the file is not kept."""
    try:
        file = ImageFile(path)
        pixels, header = read_for_size(path, imgsz)
    except InputError as error:
        yield error
    else:
        source = Source("image", path, str(path), Path(path.name))
        yield Frame(pixels, header.size, file, Origin(source))


class ImageFile:
    """An image file as it was when it was detected on. Calling it decodes the picture.

    A file is far smaller than its pixels, so its content is what is kept. Without the content,
    the file is read again, unless it has changed.
    """

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.version = FileVersion.of(path)
        self.content: bytes | None = None

    def __call__(self) -> Array:
        content = self.content
        if content is not None:
            return read_image(content)
        pixels = read_image(self.path)
        require(
            FileVersion.of(self.path) == self.version,
            f"{self.path}: the file has changed since it was detected on. Predict on it again.",
        )
        return pixels


class _KeptFiles:
    """Keeps the contents of files, and drops the oldest when there are more than KEPT_BYTES."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._sizes: WeakKeyDictionary[ImageFile, int] = WeakKeyDictionary()  # oldest first
        self._total = 0  # includes files that were freed since the last trim

    def keep(self, file: ImageFile, content: bytes) -> None:
        file.content = content
        with self._lock:
            self._sizes[file] = len(content)
            self._total += len(content)
            if self._total > KEPT_BYTES:
                self._trim()

    def _trim(self) -> None:
        """Go down to half the limit, so that this is rarely needed."""
        alive = list(self._sizes.items())
        self._total = sum(size for _, size in alive)
        for file, size in alive:
            if self._total <= KEPT_BYTES // 2:
                break
            file.content = None
            del self._sizes[file]
            self._total -= size


_KEPT_FILES = _KeptFiles()


def _file_frames(source: Source, imgsz: int | None) -> Iterator[Frame]:
    path = source.location
    assert isinstance(path, Path)
    file = ImageFile(path)
    if file.version.size > KEPT_FILE_BYTES:
        yield from _decoded_frames(path, imgsz, file, source)
        return
    content = read_bytes(path, KEPT_FILE_BYTES)
    _KEPT_FILES.keep(file, content)
    try:
        yield from _decoded_frames(content, imgsz, file, source)
    except InputError as error:  # the decoder saw only bytes, and could not name the file
        _, _, cause = str(error).partition(": ")
        raise InputError(f"{path}: {cause}") from error


def _decoded_frames(
    encoded: EncodedImage, imgsz: int | None, picture: Picture, source: Source | None
) -> Iterator[Frame]:
    for number, (pixels, header) in enumerate(read_pages(encoded, imgsz)):
        if header.pages == 1:
            yield Frame(pixels, header.size, picture, Origin(source))
        else:  # a page keeps its pixels, since finding it again means decoding those before it
            yield Frame.of(pixels, Origin(source, "page", number))


def _own_pixels(image: object) -> Array:
    """Convert a PIL image or an array to pixels that the caller cannot change."""
    if isinstance(image, Image.Image):
        return from_pillow(image)
    if isinstance(image, np.ndarray):
        pixels = from_array(image)
        return pixels.copy() if np.may_share_memory(pixels, image) else pixels
    raise InputError(
        "An image is a path, the bytes of a file, a PIL image or an RGB array, "
        f"not a {type(image).__name__}."
    )
