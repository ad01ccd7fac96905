"""Find users' files, and read them within limits."""

import hashlib
import os
import re
import stat
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from onelook.errors import InputError, place
from onelook.io import limits

# A hidden text file in a folder that we wrote to. Each line is the relative POSIX path of one
# file that is ours, or WHOLE_FOLDER.
OUTPUT_MARKER = ".onelook-output"
WHOLE_FOLDER = "*"
CLUTTER = frozenset(
    ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "lost+found", "Thumbs.db", "desktop.ini")
)
# Where Ultralytics and YOLOv5 save their runs and predictions.
PEER_RUN_FOLDER = re.compile(
    r"/runs/(detect|segment|pose|obb|classify|track|(train|val|test)/exp\d*)$"
)


def read_bytes(path: Path, limit: int) -> bytes:
    """Read an ordinary file of at most `limit` bytes."""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):  # a device has no end
            raise InputError(f"{path}: this is not an ordinary file.")
        if status.st_size > limit:
            raise InputError(f"{path}: the file is over the limit of {limit // limits.MIB} MiB.")
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError as error:
        raise InputError(f"{path}: cannot read it ({error.strerror}).") from error


def read_text(path: Path, limit: int = limits.LABEL_FILE_BYTES) -> str:
    """Read UTF-8 text, with or without a byte order mark."""
    try:
        text = read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path}: this is not UTF-8 text. Save it again with the encoding UTF-8."
        ) from error
    if "\0" in text:
        raise InputError(
            f"{path}: it holds null bytes, so it is damaged or not UTF-8. Save it again as UTF-8."
        )
    return text


def read_yaml(path: Path, *, typed: bool = False) -> dict[str, Any]:
    """Read a YAML mapping.

    Unless `typed`, every scalar stays a string, so that classes named `no` or `007` keep their
    names.
    """
    import yaml

    text = read_text(path, limits.YAML_BYTES)
    try:
        _check_yaml_size(text, path)
        document = yaml.load(text, yaml.SafeLoader if typed else yaml.BaseLoader)
    except (yaml.YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        line = mark.line + 1 if mark else None
        cause = getattr(error, "problem", error)
        raise InputError(
            f"{place(path, line)}: this is not valid YAML ({cause}). "
            "Indent with spaces, and put Windows paths in single quotes."
        ) from error
    if not isinstance(document, dict):
        raise InputError(f"{path}: expected lines of the form `key: value`.")
    return document


def _check_yaml_size(text: str, path: Path) -> None:
    """Refuse deep nesting, and aliases of aliases, by which a few lines stand for billions."""
    import yaml

    values = 0
    open_collections: list[tuple[str | None, int]] = []  # anchor, and the values before it
    size_of_anchor: dict[str | None, int] = {}
    for event in yaml.parse(text, yaml.BaseLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, values))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values_before = open_collections.pop()
            size_of_anchor[anchor] = values - values_before
        values += size_of_anchor.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(open_collections) > limits.NESTING:
            raise InputError(f"{path}: nested deeper than the limit of {limits.NESTING} levels.")
        if values > limits.YAML_VALUES:
            raise InputError(
                f"{path}: it stands for more than the limit of {limits.YAML_VALUES:,} values."
            )


def fingerprint(*paths: Path) -> str:
    """Hash the files' contents, whatever their names and dates."""
    digests = []
    for path in paths:
        try:
            with path.open("rb") as file:
                digests.append(hashlib.file_digest(file, "sha256").hexdigest())
        except OSError as error:
            raise InputError(f"{path}: cannot read it ({error.strerror}).") from error
    return "".join(digests)


class Entry(NamedTuple):
    """A file that a walk came upon."""

    folder: Path
    name: str
    is_output: bool  # written by a run, a prediction or an export, and not by the user

    @property
    def path(self) -> Path:
        return self.folder / self.name


def walk_files(root: Path) -> Iterator[Path]:
    """Yield the user's files at any depth under `root`, in order of name.

    What runs, predictions and exports wrote in or below `root` is left out.
    """
    for entry in walk_entries(root):
        if not entry.is_output:
            yield entry.path


def walk_entries(root: Path) -> Iterator[Entry]:
    """Yield every file under `root` in order of name, but for hidden files and clutter."""
    outputs: set[str] = set()
    # A stack in place of recursion, since folders may be nested deeper than Python's calls.
    stack = [_Visit.of(root, outputs, parent=None)]
    while stack:
        visit = stack[-1]
        for name, is_folder in visit.remaining:
            if not is_folder:
                is_listed = bool(outputs) and os.path.join(visit.folder, name) in outputs
                yield Entry(visit.folder, name, visit.is_output or is_listed)
                continue
            child = _Visit.of(visit.folder / name, outputs, parent=visit)
            if all(child.identity != above.identity for above in stack):  # a link may lead back up
                stack.append(child)
                break
        else:
            stack.pop()


class _Visit(NamedTuple):
    """A folder that is being walked."""

    folder: Path
    identity: tuple[int, int] | str
    is_output: bool
    remaining: Iterator[tuple[str, bool]]  # each name, and whether it is a folder

    @classmethod
    def of(cls, folder: Path, outputs: set[str], parent: "_Visit | None") -> "_Visit":
        """List the folder, and add the files that its marker names to `outputs`."""
        try:
            status = os.stat(folder)
            with os.scandir(folder) as entries:
                is_folder = {entry.name: entry.is_dir() for entry in entries}
        except OSError as error:
            raise InputError(f"{folder}: cannot list it ({error.strerror}).") from error

        listed = read_marker(folder) if OUTPUT_MARKER in is_folder else []
        outputs.update(str(folder / line) for line in listed)
        is_output = WHOLE_FOLDER in listed
        if parent:
            is_output = is_output or parent.is_output or _is_unmarked_output(folder, is_folder)
        # Some network drives have no inode numbers.
        identity = (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(folder)
        visible = sorted(item for item in is_folder.items() if not is_clutter(item[0]))
        return cls(folder, identity, is_output, iter(visible))


def is_clutter(name: str) -> bool:
    """Tell whether a name is hidden, or one that an operating system or an editor leaves."""
    return name.startswith((".", "~$")) or name in CLUTTER


def read_marker(folder: Path) -> list[str]:
    """Return the lines of a folder's OUTPUT_MARKER, or none if it has no marker."""
    path = folder / OUTPUT_MARKER
    if not os.path.isfile(path):
        return []
    text = read_bytes(path, limits.TABLE_BYTES).decode(errors="surrogateescape")
    return [line for line in re.split("\r?\n", text) if line]


def _is_unmarked_output(folder: Path, names: Collection[str]) -> bool:
    """Recognise a run folder or an export, ours or another tool's, by what it holds."""
    if PEER_RUN_FOLDER.search(folder.as_posix()):
        return True
    if ("args.yaml" in names or "opt.yaml" in names) and "weights" in names:
        return True
    if "metadata.yaml" in names and any(name.endswith(".bin") for name in names):
        return True
    if "config.yaml" in names:
        with suppress(InputError):
            return "format_version" in read_yaml(folder / "config.yaml")
    return False
