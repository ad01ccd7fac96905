"""Parse JSON and XML label files within limits, with errors that name the file."""

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from onelook.datasets.folder import DataFolder
from onelook.errors import InputError, place
from onelook.io import limits
from onelook.io.reading import read_bytes, read_text

PEEK_BYTES = 1 << 16
PEEKED_FILES = 20  # of each folder
XML_ENCODING = re.compile(rb"""<\?xml[^>]*encoding\s*=\s*["']([\w.-]+)""")
# Windows writes these wider character sets under the narrower names.
SUPERSETS = {"gb2312": "gb18030", "gbk": "gb18030", "shift_jis": "cp932", "euc-kr": "cp949"}


def peek(path: Path) -> str:
    """Return the start and the end of a file, to tell its format. An unreadable one is empty."""
    if not os.path.isfile(path):
        return ""
    with suppress(OSError), open(path, "rb") as file:
        start = file.read(PEEK_BYTES)
        file.seek(max(len(start), os.path.getsize(path) - PEEK_BYTES))
        return (start + file.read(PEEK_BYTES)).decode("utf-8-sig", errors="replace")
    return ""


def find_sidecars(folder: DataFolder, suffix: str, is_ours: Callable[[str], bool]) -> list[Path]:
    """List the files in those folders where one that is named like an image passes `is_ours`."""
    files = []
    for parent, names in folder.names_by_folder(suffix).items():
        peeked = names[:: len(names) // PEEKED_FILES + 1]
        passed = (name for name in peeked if is_ours(peek(parent / name)))
        if any(map(folder.is_named_like_an_image, passed)):
            files += [parent / name for name in names]
    return files


def find_tables(folder: DataFolder, suffix: str, is_ours: Callable[[str], bool]) -> list[Path]:
    """List the files that pass `is_ours`. Folders with a file for each image are not searched."""
    entries = folder.entries(suffix)
    if len(entries) > PEEKED_FILES:
        entries = [entry for entry in entries if not folder.is_named_like_an_image(entry.name)]
    return [entry.path for entry in entries if is_ours(peek(entry.path))]


def read_json(path: Path) -> Any:
    return parse_json(read_text(path, limits.JSON_BYTES), path)


def parse_json(text: str, path: Path, line: int | None = None) -> Any:
    """Parse a whole file's text, or that of one `line`."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        where = place(path, line or getattr(error, "lineno", None))
        cause = getattr(error, "msg", error)
        raise InputError(f"{where}: this is not valid JSON ({cause}). Export it again.") from error


@contextmanager
def expecting(format_name: str, path: Path, line: int | None = None) -> Iterator[None]:
    """Turn the errors that parsed JSON of the wrong shape causes into an `InputError`."""
    try:
        yield
    except (LookupError, TypeError, AttributeError, ValueError, OverflowError) as error:
        fault = f"has no {error}" if isinstance(error, KeyError) else f"is malformed: {error}"
        raise InputError(
            f"{place(path, line)}: this is not a valid {format_name} file (an entry {fault}). "
            "Export it again."
        ) from error


def read_xml(path: Path, limit: int) -> ElementTree.Element:
    """Parse a file in the encoding that it declares.

    Expat itself bounds the expansion of entities, and fetches nothing.
    """
    content = read_bytes(path, limit).lstrip()
    parser: Any = ElementTree.XMLPullParser(("start", "end"))
    root = None
    depth = 0
    try:
        document = _decoded_as_declared(content)
        for start in range(0, len(document), PEEK_BYTES):
            parser.feed(document[start : start + PEEK_BYTES])
            for event, element in parser.read_events():
                root = element if root is None else root
                depth += 1 if event == "start" else -1
                if depth > limits.NESTING:
                    raise InputError(
                        f"{path}: nested deeper than the limit of {limits.NESTING} levels."
                    )
        parser.close()
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f"{path}: this is not valid XML ({error}).") from error
    if root is None:  # a long first tag is only delivered on closing
        _, root = next(parser.read_events())
    return root


def _decoded_as_declared(content: bytes) -> str | bytes:
    """Decode for expat, which knows no multi-byte encodings but UTF-8 and UTF-16."""
    declaration = XML_ENCODING.match(content)
    if not declaration:
        return content
    encoding = declaration[1].decode().lower()
    return content.decode(SUPERSETS.get(encoding, encoding))


def clean_name(name: object) -> str:
    """Return a class name without stray white space. A missing one is empty."""
    return "" if name is None else " ".join(str(name).split())
