"""What a source names: images, videos or live streams."""

import glob
import os
import re
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from onelook.errors import require
from onelook.io.images import is_image
from onelook.io.reading import walk_files

VIDEO_SUFFIXES = frozenset(
    ".3gp .asf .avi .flv .h264 .m2ts .m4v .mkv .mov .mp4 .mpeg .mpg .mts .ts .webm .wmv".split()
)


class Source(NamedTuple):
    kind: Literal["image", "video", "live"]
    location: str  # a path, a URL, or a camera's number
    name: Path  # for its outputs: the path below the folder that was given

    @property
    def label(self) -> str:
        """For results and messages. A URL's password and query (often a token) stay out of them."""
        if "://" not in self.location:
            return self.location
        scheme, rest = self.location.split("://", 1)
        return f"{scheme}://{re.split('[?#]', rest.rpartition('@')[2])[0]}"


def expand(source: str | os.PathLike[str] | int) -> list[Source]:
    """A folder gives its images and videos, at any depth and in order of name. So does a pattern such as `*.jpg`."""
    text = os.path.expanduser(source) if not isinstance(source, int) else str(source)
    if re.match(r"[a-z][a-z0-9+]+://", text):
        host = urlsplit(Source("live", text, Path()).label).hostname or "stream"
        return [Source("live", text, Path(re.sub(r"\W", "-", host) + ".mp4"))]
    if (
        isinstance(source, int)
        or (text.isdecimal() and not os.path.exists(text))
        or text.startswith("/dev/video")
    ):
        return [Source("live", text.removeprefix("/dev/video"), Path("camera.mp4"))]
    if os.path.isdir(text):
        files = [
            (path, path.relative_to(text)) for path in walk_files(Path(text)) if _is_media(path)
        ]
        require(files, f"{text}: there are no images or videos in this folder.")
    elif os.path.exists(text):
        files = [(Path(text), Path(Path(text).name))]
    else:  # Windows shells do not expand patterns
        files = [
            (path, Path(path.name))
            for path in map(Path, sorted(glob.glob(text)))
            if _is_media(path)
        ]
        require(files, f"{text}: there is no such file or folder.")
    return [
        Source("video" if path.suffix.lower() in VIDEO_SUFFIXES else "image", str(path), name)
        for path, name in files
    ]


def _is_media(path: Path) -> bool:
    return is_image(path) or path.suffix.lower() in VIDEO_SUFFIXES
