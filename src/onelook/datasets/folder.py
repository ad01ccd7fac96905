"""The files in a data set's folder, with the user's own told apart from outputs."""

import os
from collections import defaultdict
from functools import cached_property
from pathlib import Path

from onelook.datasets.locate import ImageIndex, folded
from onelook.datasets.splits import SplitFolders, split_in_name
from onelook.io.images import IMAGE_SUFFIXES, is_image
from onelook.io.reading import OUTPUT_MARKER, Entry, read_marker, walk_entries

IMAGE = "image"  # stands for every image suffix


class DataFolder:
    """A data set's folder. It is walked once, and only if something asks for its files."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._output_images: dict[Path, None] = {}  # those that were passed over, in order
        self._folder_by_split: dict[str | None, Path] = {}  # the first that was asked about
        self._markers_read: set[Path] = set()
        self._outputs: dict[Path, set[str]] = defaultdict(set)

    def files(self, suffix: str, *, outputs: bool = False) -> list[Path]:
        """List the user's files with a lower-case suffix, or the outputs instead."""
        return [entry.path for entry in self.entries(suffix, outputs=outputs)]

    def entries(self, suffix: str, *, outputs: bool = False) -> list[Entry]:
        """Do the same as `files`, without the cost of a `Path` for each."""
        found = self._entries_by_suffix.get(suffix, [])
        return [entry for entry in found if self._is_output(entry) == outputs]

    @cached_property
    def images(self) -> list[Path]:
        """The user's images, in order of name."""
        return self._own_images(self._entries_by_suffix.get(IMAGE, []))

    def images_in(self, folder: Path) -> list[Path]:
        """List the user's images under a folder, which may lie outside the root."""
        return self._own_images([entry for entry in walk_entries(folder) if is_image(entry.name)])

    def is_named_like_an_image(self, name: str) -> bool:
        """Tell whether a file's name is that of `a.txt` or `a.jpg.txt`, for some image `a.jpg`."""
        return folded(name.rpartition(".")[0]) in self._image_names

    @cached_property
    def index(self) -> ImageIndex:
        return ImageIndex(self.images, self.splits)

    @cached_property
    def splits(self) -> SplitFolders:
        entries = (entry for entries in self._entries_by_suffix.values() for entry in entries)
        return SplitFolders(self.root, {entry.folder for entry in entries if not entry.is_output})

    def split_of_file(self, path: Path) -> str | None:
        """Return the split of a file that labels many images: by its name, or by its folder's."""
        return split_in_name(path.stem) or self.splits.split_of(path.parent)

    def split_of_image(self, image: Path) -> str:
        """Return the split that an image's folder names. Without one it trains."""
        split = self.splits.split_of(image.parent)
        self._folder_by_split.setdefault(split, image.parent)
        return split or "train"

    def outputs_in(self, folder: Path) -> set[str]:
        """Return the names in a folder that a marker, there or anywhere above, lists as ours."""
        above = folder
        while above not in self._markers_read:
            self._markers_read.add(above)
            for line in read_marker(above):
                listed = above / line
                self._outputs[listed.parent].add(listed.name)
            above = above.parent
        return self._outputs[folder]

    def notes(self) -> list[str]:
        """Say which images were passed over as outputs, and which train for want of a split."""
        notes = []
        if self._output_images:
            example = next(iter(self._output_images))
            notes.append(
                f"{len(self._output_images)} images, such as {example}, were written by a run or a "
                "prediction, and are not used. To use them, move them to a folder of your own, "
                f"where no {OUTPUT_MARKER} file lists them."
            )
        if self._folder_by_split.keys() >= {None, "train"}:
            notes.append(
                f"Images in folders that name no split, such as {self._folder_by_split[None]}, "
                "are added to train."
            )
        return notes

    @cached_property
    def _entries_by_suffix(self) -> dict[str, list[Entry]]:
        by_suffix = defaultdict(list)
        for entry in walk_entries(self.root):
            suffix = entry.name[entry.name.rfind(".") :].lower()
            by_suffix[IMAGE if suffix in IMAGE_SUFFIXES else suffix].append(entry)
        return by_suffix

    @cached_property
    def _image_names(self) -> set[str]:
        names = {folded(entry.name) for entry in self.entries(IMAGE)}
        return names | {os.path.splitext(name)[0] for name in names}

    def _is_output(self, entry: Entry) -> bool:
        return entry.is_output or entry.name in self.outputs_in(entry.folder)

    def _own_images(self, entries: list[Entry]) -> list[Path]:
        images = []
        for entry in entries:
            if self._is_output(entry):
                self._output_images[entry.path] = None
            else:
                images.append(entry.path)
        return images
