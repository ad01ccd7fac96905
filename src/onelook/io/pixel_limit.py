"""Let Pillow open images up to our own limit, without changing it for the caller."""

import threading

from PIL import Image

from onelook.io import limits


class _RaisedPixelLimit:
    """Raises Pillow's limit of 89 megapixels to ours while any thread reads an image.

    The setting is global, so the last reader puts the caller's value back.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._readers = 0
        self._callers_limit: int | None = None

    def __enter__(self) -> None:
        with self._lock:
            self._readers += 1
            current = Image.MAX_IMAGE_PIXELS
            if current is not None and current < limits.IMAGE_PIXELS:
                self._callers_limit = current
                Image.MAX_IMAGE_PIXELS = limits.IMAGE_PIXELS

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._readers -= 1
            if self._readers or self._callers_limit is None:
                return
            if Image.MAX_IMAGE_PIXELS == limits.IMAGE_PIXELS:  # else the caller has just set it
                Image.MAX_IMAGE_PIXELS = self._callers_limit
            self._callers_limit = None


PIXEL_LIMIT = _RaisedPixelLimit()
