"""Find the files that a data set names, even if the names were written on another computer."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path, PureWindowsPath
from typing import NamedTuple
from urllib.parse import unquote

from onelook.datasets.splits import SplitFolders, split_in_name
from onelook.io.images import is_image

IMAGE_FOLDERS = ("images", "image", "imgs", "img", "jpegimages")


def folded(name: str) -> str:
    """Normalise a name for comparison: Windows ignores case, and macOS decomposes accents."""
    return unicodedata.normalize("NFC", name).casefold()


def parts_of(written: str) -> tuple[str, ...]:
    """Split a Windows or POSIX path into names, without its drive, its root or any `..`."""
    path = PureWindowsPath(written.strip())
    parts = path.parts[1:] if path.anchor else path.parts
    return tuple(part for part in parts if part != "..")


def locate(written: str, bases: Sequence[Path]) -> Path | None:
    """Find the path as written, or else its longest ending that exists under one of `bases`."""
    if "\0" in written:
        return None
    found = next(filter(os.path.exists, _possible_paths(written, bases)), None)
    return Path(os.path.abspath(found)) if found else None


def _possible_paths(written: str, bases: Sequence[Path]) -> Iterator[str]:
    literal = os.path.expanduser(written.strip().replace("\\", "/"))
    parts = parts_of(written)
    if parts and os.path.isabs(literal):  # a lone slash does not mean the whole disk
        yield literal
    # Roboflow writes `../train` for a folder beside the YAML file, so inside comes before outside.
    yield from (os.path.join(base, *parts) for base in bases)
    yield from (os.path.join(base, literal) for base in bases)
    split = split_in_name("/".join(parts[-2:]))
    for start in range(1, len(parts)):
        ending = parts[start:]
        if split_in_name("/".join(ending[-2:])) == split:  # `valid/images` is not `images`
            yield from (os.path.join(base, *ending) for base in bases)


class _Fit(NamedTuple):
    """How well a folder of images suits a label file. Greater is better, field by field."""

    folders_as_written: int
    is_same_split: bool
    folders_shared_with_labels: int
    is_named_for_images: bool  # `JPEGImages`, and not the masks or drawings beside it
    shallowness: int


class ImageIndex:
    """The images of a data set, by name."""

    def __init__(self, images: Iterable[Path], splits: SplitFolders) -> None:
        self._splits = splits
        self._by_stem: dict[str, list[tuple[Path, int]]] = defaultdict(list)  # with folder number
        folder_numbers: dict[tuple[str, ...], int] = {}
        for image in images:
            number = folder_numbers.setdefault(image.parts[:-1], len(folder_numbers))
            self._by_stem[folded(image.stem)].append((image, number))
        self._folders = [Path(*parts) for parts in folder_numbers]
        # Frames of many videos share their names, and a fit is the same for a whole folder.
        self._known_fits = lru_cache(maxsize=256)(lambda *_: dict[int, _Fit | None]())

    def find(
        self, written: str, labels_folder: Path, split: str | None, *, any_suffix: bool = False
    ) -> Path | None:
        """Find the image that a label file names. `split` is the label file's, if it has one.

        Return None if there is no such image, or if several fit equally: a guess would put boxes
        on the wrong picture.
        """
        for spelling in dict.fromkeys((written, unquote(written))):  # some tools write URLs
            *folders, name = [folded(part) for part in parts_of(spelling)] or [""]
            stem = os.path.splitext(name)[0] if is_image(name) else name
            context = (tuple(folders), labels_folder, split)
            fits = self._known_fits(*context)
            ranked = []
            for image, number in self._by_stem.get(stem, ()):
                if number not in fits:
                    fits[number] = self._fit(self._folders[number], *context)
                fit = fits[number]
                has_same_suffix = folded(image.name) == name
                if fit and (has_same_suffix or any_suffix):
                    ranked.append(((fit, has_same_suffix, image.name in spelling), image))
            best = max((rank for rank, _ in ranked), default=None)
            winners = [image for rank, image in ranked if rank == best]
            if len(winners) == 1:
                return winners[0]
        return None

    def _fit(
        self, folder: Path, written: tuple[str, ...], labels_folder: Path, split: str | None
    ) -> _Fit | None:
        image_split = self._splits.split_of(folder)
        home_split = self._splits.split_of(labels_folder)
        if home_split and image_split and image_split != home_split:
            return None  # labels in valid/ never describe an image in train/
        names = [folded(part) for part in folder.parts]
        shared = _common_start(folder.parts, labels_folder.parts)
        is_named_for_images = any(name in IMAGE_FOLDERS for name in names[shared:])
        return _Fit(
            folders_as_written=_common_start(reversed(names), reversed(written)),
            is_same_split=image_split == split,
            folders_shared_with_labels=shared,
            is_named_for_images=is_named_for_images,
            shallowness=-len(names),
        )


def _common_start(first: Iterable[str], second: Iterable[str]) -> int:
    """Count the names that both start with."""
    count = 0
    for one, other in zip(first, second, strict=False):
        if one != other:
            break
        count += 1
    return count
