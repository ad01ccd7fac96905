"""Find out what a source names: images, videos, cameras or streams."""

import glob
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from onelook.console import note
from onelook.errors import InputError, require
from onelook.io.images import is_image
from onelook.io.reading import WHOLE_FOLDER, read_marker, walk_entries

VIDEO_SUFFIXES = frozenset(
    ".3g2 .3gp .asf .avi .dav .f4v .flv .m2ts .m4v .mkv .mov .mp4 .mpeg .mpg .mts .mxf .ogv .ts "
    ".vob .webm .wmv "
    ".264 .265 .avc .h264 .h265 .hevc .ivf .m1v .m2v .mjpeg .mjpg .y4m".split()  # bare streams
)


@dataclass(frozen=True, eq=False)
class Source:
    """One image file, video file, camera or URL. A source that is given twice is two sources."""

    kind: Literal["image", "video", "stream"]  # a stream's URL may turn out to be a file's
    location: Path | str | int  # a path, a URL or a camera's number
    label: str  # for results and messages; without a URL's password and query
    name: Path  # for saved files; for a file, its path below the folder that was given


class FileVersion(NamedTuple):
    """What changes when a file is written to or replaced."""

    size: int
    inode: int
    modified_ns: int
    changed_ns: int  # unlike the time of modification, this cannot be set back

    @classmethod
    def of(cls, path: Path) -> "FileVersion":
        try:
            status = path.stat()
        except OSError as error:
            raise InputError(f"{path}: cannot read it ({error.strerror}).") from error
        return cls(status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns)


def expand(source: str | os.PathLike[str] | int) -> list[Source]:
    """List what one source stands for.

    A folder gives its images and videos at any depth, in order of name. So does a pattern such as
    `*.jpg` or `photos/**/*.jpg`.
    """
    if isinstance(source, int):
        return [_camera(source)]
    text = os.path.expanduser(source)
    if re.match(r"[a-z][a-z0-9+]+://", text, re.IGNORECASE):
        return [_url(text)]
    if re.fullmatch(r"/dev/video\d+", text) or (text.isdecimal() and not os.path.exists(text)):
        return [_camera(int(text.removeprefix("/dev/video")))]
    if os.path.isdir(text):
        return _folder(text)
    if os.path.exists(text):
        return [_file(Path(text), Path(text).parent)]
    return _pattern(text)  # Windows shells do not expand patterns


def with_distinct_labels[Other](entries: Sequence[Source | Other]) -> list[Source | Other]:
    """Add `#1`, `#2`, ... to streams that share a label, as URLs that differ in their query do."""
    streams = {
        position: entry
        for position, entry in enumerate(entries)
        if isinstance(entry, Source) and entry.kind == "stream"
    }
    totals = Counter(stream.label for stream in streams.values())
    seen: Counter[str] = Counter()
    distinct = list(entries)
    for position, stream in streams.items():
        if totals[stream.label] > 1:
            seen[stream.label] += 1
            distinct[position] = replace(stream, label=f"{stream.label}#{seen[stream.label]}")
    return distinct


def without_outputs(sources: Sequence[Source], folder: Path) -> list[Source]:
    """Leave out the files that onelook has saved in or below `folder`."""
    top = Path(os.path.abspath(folder))

    @cache
    def marked_in(parent: Path) -> frozenset[str]:
        return frozenset(read_marker(parent))

    def is_output(location: Path) -> bool:
        path = Path(os.path.abspath(location))
        for parent in takewhile(lambda parent: parent.is_relative_to(top), path.parents):
            marked = marked_in(parent)
            if marked and (WHOLE_FOLDER in marked or path.relative_to(parent).as_posix() in marked):
                return True
        return False

    inputs = [
        source
        for source in sources
        if not (isinstance(source.location, Path) and is_output(source.location))
    ]
    return _inputs_or_else_all(inputs, sources, folder)


def _inputs_or_else_all(
    inputs: list[Source], everything: Sequence[Source], folder: Path
) -> list[Source]:
    """Return the inputs. If there are only outputs, those are what the user asks for."""
    if not inputs:
        return list(everything)
    skipped = len(everything) - len(inputs)
    if skipped:
        note(f"{folder}: skipping {skipped} files that an earlier prediction or run has saved.")
    return inputs


def _camera(number: int) -> Source:
    return Source("stream", number, str(number), Path("camera.mp4"))


def _url(url: str) -> Source:
    scheme, rest = url.split("://", 1)
    without_password = rest.rpartition("@")[2]
    without_query = re.split("[?#]", without_password)[0]  # it often holds a token
    label = f"{scheme}://{without_query}"
    host = urlsplit(label).hostname or "stream"
    return Source("stream", f"{scheme.lower()}://{rest}", label, Path(file_name_for(host) + ".mp4"))


def file_name_for(text: str) -> str:
    """Turn a part of a URL into a name that every file system takes."""
    return re.sub(r"\W", "-", text)[-100:]


def _file(path: Path, base: Path) -> Source:
    if path.suffix.lower() in VIDEO_SUFFIXES:
        return Source("video", path, str(path), path.relative_to(base))
    return Source("image", path, str(path), path.relative_to(base))


def _folder(text: str) -> list[Source]:
    folder = Path(text)
    everything = []
    inputs = []
    for entry in walk_entries(folder):
        if _is_media(entry.path):
            everything.append(_file(entry.path, folder))
            if not entry.is_output:
                inputs.append(everything[-1])
    require(everything, f"{text}: there are no images or videos in this folder.")
    return _inputs_or_else_all(inputs, everything, folder)


def _pattern(pattern: str) -> list[Source]:
    matches = sorted({Path(match) for match in glob.glob(pattern, recursive=True)})
    files = [path for path in matches if _is_media(path) and not path.is_dir()]
    require(files, f"{pattern}: there is no such file or folder.")
    base = Path(*_fixed_parts(Path(pattern).parent.parts))
    return without_outputs([_file(path, base) for path in files], base)


def _fixed_parts(parts: Iterable[str]) -> Iterable[str]:
    """Return the folders of a pattern that come before its first wildcard."""
    return takewhile(lambda part: not re.search(r"[*?[]", part), parts)


def _is_media(path: Path) -> bool:
    return is_image(path) or path.suffix.lower() in VIDEO_SUFFIXES
