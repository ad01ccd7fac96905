"""Write files so that a crash leaves no half of one, and nothing is overwritten by accident.

Other processes may write to the same folder, so a name is never tested first and used later.
The file system itself grants it, to one process only.
"""

import os
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import count
from pathlib import Path

from onelook.errors import InputError
from onelook.io.reading import OUTPUT_MARKER, read_marker


def make_output_folder(folder: Path) -> Path:
    """Create the folder and prove that it takes files, before any work is spent."""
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


def mark_as_output(folder: Path, *relative_paths: str | Path) -> None:
    """Record that these files in `folder` are onelook's, so that they are not read as inputs.

    Call this before writing them. `"*"` stands for the whole folder.
    """
    lines = "".join(f"{Path(path).as_posix()}\n" for path in relative_paths)
    # One append, so that the lines of two processes do not mix.
    with _reporting_failure(folder), (folder / OUTPUT_MARKER).open("ab") as marker:
        marker.write(os.fsencode(lines))


class EarlierOutputs:
    """The files that onelook has saved in a folder, which `--overwrite` may replace.

    A file that no marker lists is the user's, and so is one of `inputs`. Neither is ever removed.
    """

    def __init__(self, folder: Path, overwrite: bool, inputs: Iterable[Path] = ()) -> None:
        self._folder = folder
        self._overwrite = overwrite
        self._inputs = set(map(os.path.realpath, inputs)) if overwrite else set()
        self._listed = cache(lambda parent: set(read_marker(parent)))

    def make_room(self, path: Path) -> None:
        """Remove the earlier file of this name, or the earlier files in this folder."""
        if not self._overwrite:
            return
        with _reporting_failure(path):
            for file in list(path.iterdir()) if path.is_dir() else [path]:
                if file.is_file() and self._is_ours(file):
                    file.unlink()
        with suppress(OSError):
            path.rmdir()

    def _is_ours(self, file: Path) -> bool:
        homes = (file.parent, self._folder)
        is_listed = any(file.relative_to(home).as_posix() in self._listed(home) for home in homes)
        return is_listed and os.path.realpath(file) not in self._inputs


@contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """Yield a hidden name beside `path` to write a file under. It is removed afterwards."""
    draft = path.with_name(f".{path.stem[:40]}.{os.urandom(4).hex()}.partial{path.suffix}")
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft to write to. On success it takes the place of `path` in one step."""
    try:
        with drafting(path) as draft:
            yield draft
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            draft.replace(path)
    except OSError as error:
        raise InputError(
            f"{path}: cannot write it ({error.strerror}). Any earlier version is intact."
        ) from error


def write_atomically(path: Path, content: bytes | str) -> None:
    """Write the file, in place of any earlier version. Text is written as UTF-8."""
    if isinstance(content, str):
        content = content.encode(errors="backslashreplace")
    with replacing(path) as draft:
        draft.write_bytes(content)


def write_new(path: Path, content: bytes) -> None:
    """Write a file that must not exist yet. This does not wait for the disk, so it is quick."""
    with _reporting_failure(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("xb")
        try:
            with file:
                file.write(content)
        except OSError:
            path.unlink()
            raise


def publish(draft: Path, path: Path) -> None:
    """Give a finished file or folder its name in one step, unless that name is taken.

    Both must be on one file system. A folder may take the place of an empty folder.
    """
    with _reporting_failure(path):
        if not _rename_if_free(draft, path):
            raise InputError(f"{path} exists already. Remove it, or choose another name.")


def publish_numbered(draft: Path, path: Path, reserved: Container[Path] = ()) -> Path:
    """Publish the draft under the first free name of `path`, `name-2`, `name-3`, ...

    The name is marked as an output, and returned. Numbered names in `reserved` are passed over.
    """
    with _reporting_failure(path):
        for candidate in numbered_names(path, reserved):
            if os.path.lexists(candidate):
                continue
            mark_as_output(candidate.parent, candidate.name)
            if _rename_if_free(draft, candidate):
                break
    return candidate


def create_numbered(path: Path, content: bytes = b"", reserved: Container[Path] = ()) -> Path:
    """Create a file under the first free name of `path`, `name-2`, `name-3`, ...

    The name is marked as an output, and returned. The caller may write on to the file.
    """
    with _reporting_failure(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with drafting(path) as draft:
            draft.write_bytes(content)
            return publish_numbered(draft, path, reserved)


def numbered_names(path: Path, reserved: Container[Path] = ()) -> Iterator[Path]:
    """Yield `path`, and then those of `name-2`, `name-3`, ... that are not reserved."""
    yield path
    for number in count(2):
        numbered = path.with_stem(f"{path.stem}-{number}")
        if numbered not in reserved:
            yield numbered


def _rename_if_free(draft: Path, path: Path) -> bool:
    """Rename `draft` to `path` and return True, or return False if the name is taken."""
    try:
        if draft.is_dir():
            with suppress(OSError):  # Windows renames over no folder, not even an empty one
                path.rmdir()
            draft.rename(path)
        else:
            _rename_file_exclusively(draft, path)
    except OSError:
        if os.path.lexists(path):
            return False
        raise
    return True


def _rename_file_exclusively(draft: Path, path: Path) -> None:
    """Rename a file, or raise FileExistsError. A plain rename would overwrite; a link cannot."""
    try:
        os.link(draft, path)
    except FileExistsError:
        raise
    except OSError:  # FAT and some network drives have no hard links
        path.touch(exist_ok=False)
        draft.replace(path)
    else:
        draft.unlink()


@contextmanager
def _reporting_failure(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: cannot write it ({error.strerror}).") from error
