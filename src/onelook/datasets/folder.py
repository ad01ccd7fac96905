"""The files in a data set's folder, with the user's own told apart from outputs."""

from collections import defaultdict
from functools import cached_property
from itertools import groupby
from operator import attrgetter
from pathlib import Path

from onelook.datasets.locate import ImageIndex, folded
from onelook.datasets.splits import SplitFolders, split_in_name
from onelook.io.images import IMAGE_SUFFIXES
from onelook.io.reading import OUTPUT_MARKER, Entry, read_marker, walk_entries

IMAGE = "image"  # stands for every image suffix

EntriesByKind = dict[tuple[str, bool], list[Entry]]  # by suffix, and whether they are outputs


class DataFolder:
    """A data set's folder. It is walked once, and only if something asks for its files."""

    def __init__(self, root: Path, wants_keypoints: bool = False) -> None:
        self.root = root
        self.wants_keypoints = wants_keypoints  # which decides where it has two sets of labels
        self._output_images: dict[Path, None] = {}  # those that were passed over, in order
        self._folder_by_split: dict[str | None, Path] = {}  # the first that was asked about
        self._markers_read: set[Path] = set()
        self._outputs: dict[Path, set[str]] = defaultdict(set)

    def files(self, suffix: str, *, outputs: bool = False) -> list[Path]:
        """List the user's files with a lower-case suffix, or the outputs instead."""
        return [entry.path for entry in self.entries(suffix, outputs=outputs)]

    def entries(self, suffix: str, *, outputs: bool = False) -> list[Entry]:
        """Do the same as `files`, without the cost of a `Path` for each."""
        return self._entries.get((suffix, outputs), [])

    def names_by_folder(self, suffix: str) -> dict[Path, list[str]]:
        """Group the names of the user's files with a suffix by their folder."""
        names: dict[Path, list[str]] = defaultdict(list)
        for folder, entries in groupby(self.entries(suffix), attrgetter("folder")):
            names[folder] += [entry.name for entry in entries]
        return names

    @cached_property
    def images(self) -> list[Path]:
        """The user's images, in order of name."""
        self._output_images |= dict.fromkeys(self.files(IMAGE, outputs=True))
        return self.files(IMAGE)

    def images_in(self, folder: Path) -> list[Path]:
        """List the user's images under a folder, which may lie outside the root."""
        entries = self._walk(folder)
        self._output_images |= dict.fromkeys(entry.path for entry in entries[IMAGE, True])
        return [entry.path for entry in entries[IMAGE, False]]

    def is_named_like_an_image(self, name: str) -> bool:
        """Tell whether a file's name is that of `a.txt` or `a.jpg.txt`, for some image `a.jpg`."""
        return folded(name.rpartition(".")[0]) in self._image_names

    @cached_property
    def index(self) -> ImageIndex:
        return ImageIndex(self.images, self.splits)

    @cached_property
    def splits(self) -> SplitFolders:
        own = (entries for (_, is_output), entries in self._entries.items() if not is_output)
        return SplitFolders(self.root, {entry.folder for entries in own for entry in entries})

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
    def _entries(self) -> EntriesByKind:
        return self._walk(self.root)

    @cached_property
    def _image_names(self) -> set[str]:
        names = {folded(entry.name) for entry in self.entries(IMAGE)}
        return names | {name.rpartition(".")[0] for name in names}

    def _walk(self, top: Path) -> EntriesByKind:
        by_kind: EntriesByKind = defaultdict(list)
        for folder, entries in groupby(walk_entries(top), attrgetter("folder")):
            outputs = self.outputs_in(folder)  # a walk does not see the markers above its top
            for entry in entries:
                suffix = entry.name[entry.name.rfind(".") :].lower()
                is_output = entry.is_output or entry.name in outputs
                by_kind[IMAGE if suffix in IMAGE_SUFFIXES else suffix, is_output].append(entry)
        return by_kind
