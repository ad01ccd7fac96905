"""Finding users' files, and reading them within limits."""

import hashlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from onelook.errors import InputError, place, require
from onelook.io import limits


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        status = path.stat()
        require(
            stat.S_ISREG(status.st_mode), f"{path}: this is not an ordinary file."
        )  # a device has no end
        require(
            status.st_size <= limit,
            f"{path}: the file is over the limit of {limit // limits.MIB} MiB.",
        )
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot read it ({error.strerror}).") from error


def read_text(path: Path, limit: int = limits.LABEL_FILE_BYTES) -> str:
    try:
        text = read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path}: this is not UTF-8 text. Save it again with the encoding UTF-8."
        ) from error
    require(
        "\0" not in text,
        f"{path}: it holds null bytes, so it is damaged or not UTF-8. Save it again as UTF-8.",
    )
    return text


def read_yaml(path: Path, *, typed: bool = False) -> dict[str, Any]:
    """Unless `typed`, every scalar stays a string, so that classes named `no` or `007` keep their names."""
    import yaml

    text = read_text(path, limits.YAML_BYTES)
    try:
        _check_yaml_size(text, path)
        document = yaml.load(text, yaml.SafeLoader if typed else yaml.BaseLoader)
    except (yaml.YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        raise InputError(
            f"{place(path, mark and mark.line + 1)}: this is not valid YAML ({getattr(error, 'problem', error)}). "
            "Indent with spaces, and put Windows paths in single quotes."
        ) from error
    if not isinstance(document, dict):
        raise InputError(f"{path}: expected lines of the form `key: value`.")
    return document


def _check_yaml_size(text: str, path: Path) -> None:
    """Aliases of aliases let a few lines stand for billions of values."""
    import yaml

    values, opened, sizes = 0, [], dict[str | None, int]()
    for event in yaml.parse(text, yaml.BaseLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = values - before
        values += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(opened) > limits.NESTING:
            raise InputError(f"{path}: nested deeper than the limit of {limits.NESTING} levels.")
        if values > limits.YAML_VALUES:
            raise InputError(
                f"{path}: it stands for more than the limit of {limits.YAML_VALUES:,} values."
            )


def fingerprint(*paths: Path) -> str:
    """Of the files' contents, whatever their names and dates."""
    digests = []
    for path in paths:
        try:
            with path.open("rb") as file:
                digests.append(hashlib.file_digest(file, "sha256").hexdigest())
        except OSError as error:
            raise InputError(f"{path}: cannot read it ({error.strerror}).") from error
    return "".join(digests)


def walk_files(root: Path) -> Iterator[Path]:
    """Every file under `root`, in a stable order, without what operating systems and editors leave behind."""
    clutter = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "Thumbs.db", "desktop.ini"}

    def visit(folder: Path, ancestors: frozenset[str]) -> Iterator[Path]:
        real = os.path.realpath(folder)
        if real in ancestors:  # a link that leads back up
            return
        try:
            entries = sorted((entry.name, entry.is_dir()) for entry in os.scandir(folder))
        except OSError as error:
            raise InputError(f"{folder}: cannot list it ({error.strerror}).") from error
        for name, is_folder in entries:
            if name.startswith((".", "~$")) or name in clutter:
                continue
            if is_folder:
                yield from visit(folder / name, ancestors | {real})
            else:
                yield folder / name

    return visit(root, frozenset())
