"""The lists in `ImageSets`, by which Pascal VOC and KITTI give each image its split."""

from collections import defaultdict
from pathlib import Path, PurePath

from onelook.datasets.folder import DataFolder
from onelook.datasets.locate import folded, parts_of
from onelook.datasets.splits import split_for_word
from onelook.io.images import is_image
from onelook.io.reading import read_text


class ImageSets:
    def __init__(self, folder: DataFolder, label_suffix: str) -> None:
        # VOC2007 and VOC2012 use the same names, so lists hold only for the folder they are in.
        self._by_home: dict[Path, dict[str, str]] = defaultdict(dict)
        lists = [
            entry.path
            for entry in folder.entries(".txt")
            if entry.folder.name in ("Main", "ImageSets") and split_for_word(entry.name[:-4])
        ]
        # trainval goes first, so that train and val overrule it.
        for path in sorted(lists, key=lambda path: path.stem.lower() != "trainval"):
            home = path.parent.parent
            if home.name == "ImageSets":
                home = home.parent
            split = split_for_word(path.stem)
            for parts in map(parts_of, read_text(path).splitlines()):
                if parts and split:
                    name = PurePath(parts[-1]).stem if is_image(parts[-1]) else parts[-1]
                    self._by_home[home][folded(name)] = split

        if len(self._by_home) == 1:
            (home,) = self._by_home
            label_folders = {entry.folder for entry in folder.entries(label_suffix)}
            if not any(labels.is_relative_to(home) for labels in label_folders):
                self._by_home[folder.root] = self._by_home.pop(home)  # kept apart from the labels
        self._by_labels_folder: dict[Path, dict[str, str]] = {}

    def around(self, labels_folder: Path) -> dict[str, str]:
        """Return stem -> split from the nearest lists above a folder. It is empty without any."""
        if labels_folder not in self._by_labels_folder:
            above = (labels_folder, *labels_folder.parents)
            nearest = (self._by_home[home] for home in above if home in self._by_home)
            self._by_labels_folder[labels_folder] = next(nearest, {})
        return self._by_labels_folder[labels_folder]
