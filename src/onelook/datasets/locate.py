"""Finds the files that a data set names, even when the names were written on another computer."""

import heapq
import operator
import os
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, lru_cache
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
    found = (
        None if "\0" in written else next(filter(os.path.exists, _readings(written, bases)), None)
    )
    return Path(os.path.abspath(found)) if found else None


def _readings(written: str, bases: Sequence[Path]) -> Iterator[str]:
    literal, parts = os.path.expanduser(written.strip().replace("\\", "/")), parts_of(written)
    if parts and os.path.isabs(literal):  # a lone slash does not mean the whole disk
        yield literal
    # Roboflow writes `../train` for a folder beside the YAML file, so inside comes before outside.
    yield from (os.path.join(base, *parts) for base in bases)
    yield from (os.path.join(base, literal) for base in bases)
    split = split_named_by(PurePath(*parts[-2:]))
    for start in range(1, len(parts)):
        if (
            split_named_by(PurePath(*parts[start:][-2:])) == split
        ):  # `valid/images` must not shrink to `images`
            yield from (os.path.join(base, *parts[start:]) for base in bases)


Parts = tuple[str, ...]
Fit = tuple[int, bool, int]


class ImageIndex:
    """The images under a data set's folder, by name."""

    def __init__(self, root: Path, images: Iterable[Path]) -> None:
        self._depth = len(root.parts)
        self._by_stem: dict[str, list[tuple[str, int, Path]]] = defaultdict(
            list
        )  # name, folder's number, path
        numbers: dict[Parts, int] = {}
        for image in images:
            folder = numbers.setdefault(image.parts[:-1], len(numbers))
            self._by_stem[folded(image.stem)].append((folded(image.name), folder, image))
        self._folders = list(numbers)
        # Frames of many videos share their names, and what tells them apart is the same for a whole folder.
        self._judge = lru_cache(maxsize=256)(self._make_judge)

    def find(self, written: str, label_file: Path, *, any_suffix: bool = False) -> Path | None:
        """Among images of that name: the one whose folders match best, then the one nearest to the label file."""
        for spelling in dict.fromkeys((written, unquote(written))):  # Label Studio writes URLs
            *folders, wanted = [folded(part) for part in parts_of(spelling)] or [""]
            fit_of = self._judge(
                tuple(reversed(folders)), label_file.parts[:-1], self.split_of(label_file)
            )
            candidates = [
                (fit, name == wanted, path)
                for name, folder, path in self._by_stem.get(os.path.splitext(wanted)[0], ())
                if (any_suffix or name == wanted) and (fit := fit_of(folder))
            ]
            best = heapq.nlargest(2, candidates, key=operator.itemgetter(0, 1))
            if len(best) == 1 or (
                best and best[0][:2] > best[1][:2]
            ):  # a guess would put boxes on the wrong picture
                return best[0][2]
        return None

    def split_of(self, path: Path) -> str | None:
        return self._split_in(path.parts)

    def _split_in(self, parts: Parts) -> str | None:
        return split_named_by("/".join(parts[self._depth :]))

    def _make_judge(
        self, written: Parts, label_folder: Parts, label_split: str | None
    ) -> Callable[[int], Fit | None]:
        """How well each folder suits a name that has the folders `written`, innermost first. None if not at all."""
        home_split = self._split_in(label_folder)

        @cache
        def fit(number: int) -> Fit | None:
            folder = self._folders[number]
            split = self._split_in(folder)
            if (
                home_split and split and split != home_split
            ):  # labels in valid/ never describe an image in train/
                return None
            return (
                _in_common(map(folded, reversed(folder)), written),
                split == label_split,
                _in_common(folder, label_folder),
            )

        return fit


def _in_common(first: Iterable[str], second: Iterable[str]) -> int:
    """How many names both start with."""
    return sum(takewhile(bool, map(operator.eq, first, second)))
