"""Match a YOLO data set's images to their label files, and find the lists of class names."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from onelook.datasets.folder import DataFolder
from onelook.datasets.formats.yolo.rows import peek_rows
from onelook.datasets.locate import IMAGE_FOLDERS, folded
from onelook.datasets.splits import split_in_name
from onelook.errors import InputError, place
from onelook.io.reading import is_clutter, read_text

LABEL_FOLDERS = ("labels", "Labels", "LABELS", "label", "annotations", "Annotations")
NAME_FILES = (
    "classes.txt",
    "obj.names",
    "classes.names",
    "_darknet.labels",
    "labels.txt",
    "predefined_classes.txt",
)


class _Listing(NamedTuple):
    """The text files in one folder that may hold labels."""

    folder: Path
    names: list[str]
    by_stem: dict[str, str]  # under each spelling of a stem: exact, folded, and percent-decoded

    @classmethod
    def of(cls, folder: Path, names: list[str]) -> "_Listing":
        by_stem = {folded(unquote(name[:-4])): name for name in names if "%" in name}
        by_stem |= {folded(name[:-4]): name for name in names}
        by_stem |= {name[:-4]: name for name in names}
        return cls(folder, names, by_stem)

    def find(self, image_name: str) -> Path | None:
        """Find `a.txt` or `a.jpg.txt` for the image `a.jpg`."""
        stem = image_name.rpartition(".")[0]
        name = (
            self.by_stem.get(stem)
            or self.by_stem.get(folded(stem))
            or self.by_stem.get(folded(image_name))
            or self.by_stem.get(folded(unquote(stem)))
        )
        return self.folder / name if name else None


class LabelFiles:
    """Finds each image's label file: under `labels` in place of `images`, or beside it.

    It finds either the user's own files or, with `predicted`, those that `predict` wrote.
    """

    def __init__(self, folder: DataFolder, *, predicted: bool) -> None:
        self._folder = folder
        self._predicted = predicted
        self._listings: dict[str, list[_Listing]] = {}  # by folder of images

    def find(self, image: Path) -> Path | None:
        """Find the label file of an image. Two files with different rows are refused."""
        image_folder, name = os.path.split(image)
        if image_folder not in self._listings:
            self._listings[image_folder] = self._list_label_folders(image.parent)
        files = [path for listing in self._listings[image_folder] if (path := listing.find(name))]
        if len(files) > 1:
            return _choose(files, image)
        return files[0] if files else None

    def without_image(self, matched: set[Path]) -> list[Path]:
        """List the label files, in the folders that were searched, that belong to no image."""
        matched_paths = set(map(str, matched))
        image_names: dict[Path, set[str]] = {}
        unmatched: dict[Path, list[str]] = {}
        for image_folder, listings in self._listings.items():
            for listing in listings:
                prefix = os.path.join(listing.folder, "")
                names = [name for name in listing.names if prefix + name not in matched_paths]
                if names:  # their images may exist, but be in no split
                    unmatched[listing.folder] = names
                    image_names.setdefault(listing.folder, set()).update(_stems_in(image_folder))
        return sorted(
            folder / name
            for folder, names in unmatched.items()
            for name in names
            if folded(name[:-4]) not in image_names[folder] and not _is_other_text(name)
        )

    def _list_label_folders(self, image_folder: Path) -> list[_Listing]:
        listings: list[_Listing] = []
        for folder in filter(os.path.isdir, _label_folders(image_folder)):
            if any(os.path.samefile(folder, listing.folder) for listing in listings):
                continue  # `labels` and `Labels` are one folder where case is ignored
            try:
                names = sorted(filter(_may_hold_labels, os.listdir(folder)))
            except OSError as error:
                raise InputError(f"{folder}: cannot list it ({error.strerror}).") from error
            outputs = self._folder.outputs_in(folder)
            names = [name for name in names if (name in outputs) == self._predicted]
            if names:
                listings.append(_Listing.of(folder, names))
        return listings


def _label_folders(image_folder: Path) -> list[Path]:
    parts = image_folder.parts
    folders = []
    for position in reversed(range(len(parts))):
        if parts[position].lower() in IMAGE_FOLDERS:
            before = parts[:position]
            after = parts[position + 1 :]
            folders += [Path(*before, labels, *after) for labels in LABEL_FOLDERS]
    folders.append(image_folder)
    folders += [image_folder / labels for labels in LABEL_FOLDERS]
    folders.append(image_folder.parent / "labels" / image_folder.name)
    return folders


def _choose(files: list[Path], image: Path) -> Path:
    """Choose among text files of one name. Some may be captions, or labels in another format."""
    rows_of = {}
    for path in files:
        rows = [(name, [round(value, 3) for value in values]) for name, values in peek_rows(path)]
        if rows:
            rows_of[path] = sorted(rows)
    first, *others = rows_of or files[:1]
    for other in others:
        if rows_of[other] != rows_of[first]:
            raise InputError(
                f"{first} and {other} give different labels for {image}. "
                "Move the files that are not the ground truth out of the data set."
            )
    return first


def _may_hold_labels(name: str) -> bool:
    lowered = name.lower()
    return lowered.endswith(".txt") and lowered not in NAME_FILES and not is_clutter(name)


def _is_other_text(name: str) -> bool:
    is_about_the_data = name.lower().startswith(("readme", "license.", "licence.", "source."))
    return is_about_the_data or (split_in_name(name) is not None and name[:-4].isalpha())


def _stems_in(image_folder: str) -> set[str]:
    with suppress(OSError):
        names = {folded(name) for name in os.listdir(image_folder) if not name.endswith(".txt")}
        return names | {os.path.splitext(name)[0] for name in names}
    return set()


class ClassLists:
    """The lists of class names in a data set, such as `classes.txt`.

    LabelImg writes one into each folder, in the order in which the classes turned up there. So a
    label file's numbers refer to the nearest list above it.
    """

    def __init__(
        self, configured: list[str], name_files: Iterable[Path], label_files: Sequence[Path]
    ) -> None:
        """`configured` are the names from a config file, if there is one. They come first."""
        self._by_folder: dict[Path, list[str]] = {}
        for path in name_files:
            if path.parent not in self._by_folder:
                self._by_folder[path.parent] = read_names(path, label_files)
        main = configured or max(self._by_folder.values(), key=len, default=list[str]())
        listed = {name for names in self._by_folder.values() for name in names}
        self.names = main + sorted(listed - set(main))
        self.names_for = cache(self._nearest)

    def _nearest(self, labels_folder: str) -> list[str]:
        folder = Path(labels_folder)
        lists = (self._by_folder.get(home) for home in (folder, *folder.parents))
        return next(filter(None, lists), self.names)


def find_name_files(folder: DataFolder, *, outputs: bool = False) -> list[Path]:
    """List the user's files of class names, best first, or those that `predict` wrote."""
    entries = []
    for suffix in (".txt", ".names", ".labels"):
        entries += folder.entries(suffix, outputs=outputs)
    known = [entry for entry in entries if entry.name.lower() in NAME_FILES]
    known.sort(key=lambda entry: NAME_FILES.index(entry.name.lower()))
    others = [entry for entry in entries if entry.name.endswith(".names")]
    return [entry.path for entry in known + others]


def read_names(path: Path, label_files: Sequence[Path]) -> list[str]:
    """Read one class name from each line.

    Tools differ in whether a blank line takes a class number, so the rows have to tell.
    """
    lines = [line.strip() for line in read_text(path).rstrip().splitlines()]
    names = list(filter(None, lines))
    if len(names) == len(lines):
        return names

    nearby = [file for file in label_files if file.is_relative_to(path.parent)] or label_files
    classes = {name for file in nearby for name, _ in peek_rows(file)}
    used = {int(name) for name in classes if name.isdecimal() and len(name) < 9}
    blanks = {number for number, line in enumerate(lines) if not line}
    highest = max(used, default=0)
    if highest < min(blanks) or (used & blanks and highest < len(names)):
        return names
    if highest >= len(names) and not used & blanks:
        return [line or f"class{number}" for number, line in enumerate(lines)]
    raise InputError(
        f"{place(path, min(blanks) + 1)}: the line is blank, and the labels do not show whether it "
        "takes a class number. Remove it, or put a name there."
    )
