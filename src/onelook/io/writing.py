"""Writing files so that a crash never leaves half of one, and nothing of the user's is overwritten."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, count
from pathlib import Path

from onelook.errors import InputError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary path to write to. On success it takes the place of `path` in one step."""
    partial = path.with_name(f".{path.stem}.{os.urandom(4).hex()}.partial{path.suffix}")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise InputError(
            f"{path}: cannot write it ({error.strerror}). Any earlier version is intact."
        ) from error
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes | str) -> None:
    with replacing(path) as partial:
        partial.write_bytes(
            content.encode(errors="backslashreplace") if isinstance(content, str) else content
        )


def write_new(path: Path, content: bytes) -> None:
    """For results by the thousand: refuses to overwrite, and does not wait for the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    file = path.open("xb")
    try:
        with file:
            file.write(content)
    except OSError as error:
        path.unlink()
        raise InputError(f"{path}: cannot write it ({error.strerror}).") from error


def make_output_folder(folder: Path) -> Path:
    """Creates the folder and proves that it takes files, before any work is spent."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        probe = folder / f".{os.urandom(4).hex()}.partial"
        probe.touch()
        probe.unlink()
    except OSError as error:
        raise InputError(
            f"{folder}: cannot write there ({error.strerror}). Choose another folder."
        ) from error
    return folder


def unused_name(path: Path) -> Path:
    """`path`, or else the first of `name-2`, `name-3`, ... that does not exist."""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in count(2))
    return next(free for free in chain([path], numbered) if not os.path.lexists(free))
