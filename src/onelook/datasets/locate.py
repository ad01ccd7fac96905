"""Finds the files that a data set names, even when the names were written on another computer."""

import operator
import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile
from pathlib import Path, PurePath, PureWindowsPath
from urllib.parse import unquote

from onelook.datasets.splits import split_named_by


def folded(name: str) -> str:
    """Windows ignores case, and macOS spells accents differently."""
    return unicodedata.normalize("NFC", name).casefold()


def parts_of(written: str) -> tuple[str, ...]:
    """The names in a path of either kind, without its drive, root or `..`."""
    path = PureWindowsPath(written.strip())
    return tuple(part for part in path.parts[bool(path.anchor) :] if part != "..")


def locate(written: str, bases: Sequence[Path]) -> Path | None:
    """The path as written, or else its longest ending that exists under one of `bases`."""
    if "\0" in written:
        return None
    literal, parts = Path(os.path.expanduser(written.strip().replace("\\", "/"))), parts_of(written)
    # Roboflow writes `../train` for a folder beside the YAML file, so inside comes before outside.
    candidates = [literal] if literal.is_absolute() and parts else []  # a lone slash does not mean the whole disk
    candidates += [base.joinpath(*parts) for base in bases] + [base / literal for base in bases]
    split = split_named_by(PurePath(*parts[-2:]))
    for start in range(1, len(parts)):
        if split_named_by(PurePath(*parts[start:][-2:])) == split:  # `valid/images` must not shrink to `images`
            candidates += [base.joinpath(*parts[start:]) for base in bases]
    return next((Path(os.path.abspath(path)) for path in candidates if os.path.exists(path)), None)


class ImageIndex:
    """The images under a data set's folder, by name."""

    def __init__(self, root: Path, images: Iterable[Path]) -> None:
        self._root = root
        self._by_stem: dict[str, list[Path]] = defaultdict(list)
        for image in images:
            self._by_stem[folded(image.stem)].append(image)

    def find(self, written: str, label_file: Path, *, any_suffix: bool = False) -> Path | None:
        """Among images of that name: the one whose folders match best, then the one nearest to the label file."""
        for spelling in dict.fromkeys((written, unquote(written))):  # Label Studio writes URLs
            parts = [folded(part) for part in parts_of(spelling)] or [""]
            candidates = self._by_stem.get(PurePath(parts[-1]).stem, [])
            candidates = [path for path in candidates if any_suffix or folded(path.name) == parts[-1]]
            if candidates and (found := self._best(candidates, parts, label_file)):
                return found
        return None

    def _best(self, candidates: list[Path], parts: list[str], label_file: Path) -> Path | None:
        folder_split, file_split = self.split_of(label_file.parent), self.split_of(label_file)
        if folder_split:  # labels in valid/ never describe an image in train/
            candidates = [path for path in candidates if self.split_of(path.parent) in (folder_split, None)]
        if len(candidates) < 2:
            return next(iter(candidates), None)

        def fit(path: Path) -> tuple[int, bool, int, bool]:
            folders = [folded(part) for part in reversed(path.parts[:-1])]
            return (
                _in_common(folders, parts[-2::-1]),
                self.split_of(path.parent) == file_split,
                _in_common(path.parts, label_file.parts),
                folded(path.name) == parts[-1],
            )

        best, second = sorted(candidates, key=fit, reverse=True)[:2]
        return best if fit(best) > fit(second) else None  # a guess would put boxes on the wrong picture

    def split_of(self, path: Path) -> str | None:
        return split_named_by(PurePath(*path.parts[len(self._root.parts) :]))


def _in_common(first: Sequence[str], second: Sequence[str]) -> int:
    """How many names both start with."""
    return sum(takewhile(bool, map(operator.eq, first, second)))
