"""Collect what a format's reader finds into a `Dataset`: match images, assign splits, check."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path, PurePath

import numpy as np

from onelook.datasets.dataset import SPLITS, Dataset, Problem, Sample
from onelook.datasets.folder import DataFolder
from onelook.datasets.image_sets import ImageSets
from onelook.datasets.keypoint_table import KeypointTable
from onelook.datasets.labels import ImageLabels, make_sample
from onelook.datasets.locate import folded
from onelook.datasets.splits import TRAINVAL
from onelook.datasets.wrong_units import refuse_corners, refuse_fractions
from onelook.errors import InputError
from onelook.io.images import is_image
from onelook.structures.names import name_key


class DatasetBuilder:
    """A data set that is being read."""

    def __init__(self, folder: DataFolder, format_name: str) -> None:
        self.folder = folder
        self.problems: list[Problem] = []
        self.notes: list[str] = []
        self.keypoints = KeypointTable(self.problems)
        self._format_name = format_name
        self._class_ids: dict[str, int] = {}
        self._spellings: dict[str, str] = {}  # a name with composed accents -> as first written
        self._splits: dict[str, list[Sample]] = {name: [] for name in SPLITS}
        self._added: dict[tuple[str, Path], tuple[Sample, Path]] = {}  # with its label file
        self._missing: list[Problem] = []
        self._image_sets: ImageSets | None = None  # set by the first `add_sidecar`
        self._unlisted = 0

    def class_id(self, name: str) -> int:
        """Return the id of a class, which is the next free one if the name is new."""
        name = self._spellings.setdefault(unicodedata.normalize("NFC", name), name)
        return self._class_ids.setdefault(name, len(self._class_ids))

    def report(self, path: Path, line: int | None, message: str) -> None:
        self.problems.append(Problem(path, line, message))

    def note(self, message: str) -> None:
        if message not in self.notes:
            self.notes.append(message)

    def add(self, image: Path, stated: ImageLabels, source: Path, split: str) -> Sample | None:
        """Add an image with the labels that the file `source` gives it."""
        sample = make_sample(image, stated, source, self.problems)
        if sample is None:
            return None
        earlier, earlier_source = self._added.setdefault((split, image), (sample, source))
        if earlier is sample:
            self._splits[split].append(sample)
        elif earlier_source == source:
            message = f"it lists {image.name} twice. The first entry is used."
            self.report(source, stated.line, message)
        elif _objects(earlier) == _objects(sample):
            self.report(source, None, f"it repeats what {earlier_source} says of {image.name}.")
        else:
            raise InputError(
                f"{earlier_source} and {source} give different labels for {image}. "
                "Move the file that is not the ground truth out of the data set."
            )
        return sample

    # Formats with one file for many images

    def files_to_read(self, files: Sequence[Path]) -> dict[Path, str | None]:
        """Map label files to their splits, without those that only repeat the splits' files."""
        split_of = {path: self.folder.split_of_file(path) for path in files}
        combined = [path for path in files if TRAINVAL.search(path.stem)]
        separate = {split for path, split in split_of.items() if path not in combined}
        for path in files:
            if path in combined and "train" in separate and "val" in separate:
                self.note(f"{path} is not used, since train and val have files of their own.")
                del split_of[path]
            elif split_of[path] is None and "train" in split_of.values():
                self.note(f"{path} is not used: its name does not say which split it is.")
                del split_of[path]
        return split_of

    def add_file(
        self, source: Path, entries: Sequence[ImageLabels], *, from_xywh: bool = False
    ) -> None:
        """Add the images that one file labels. `from_xywh`: it gives boxes as corner and size."""
        file_split = self.folder.split_of_file(source)
        added = []
        missing = []
        for entry, image in zip(entries, self._find_images(source, entries), strict=True):
            if image is None:
                message = f"'{entry.file_name}' matches no one image under {self.folder.root}."
                missing.append(Problem(source, entry.line, message))
                continue
            split = entry.split or file_split or self.folder.split_of_image(image)
            sample = self.add(image, entry, source, split)
            if sample and not entry.in_fractions:
                added.append((entry, sample))
        if entries and len(missing) == len(entries) and file_split != "test":
            raise InputError(
                f"{missing[0]} Nor does any other file name in it. "
                "Put the images there, or mend the names."
            )
        self.problems += missing
        refuse_fractions([sample for _, sample in added], source, self._format_name)
        if from_xywh and (doubt := refuse_corners(added, source, self._format_name)):
            self.note(doubt)

    def _find_images(self, source: Path, entries: Sequence[ImageLabels]) -> list[Path | None]:
        """Find each entry's image. One that was converted since has kept only its stem."""
        labels_folder = source.parent
        file_split = self.folder.split_of_file(source)

        def find(entry: ImageLabels, any_suffix: bool) -> Path | None:
            split = entry.split or file_split
            index = self.folder.index
            return index.find(entry.file_name, labels_folder, split, any_suffix=any_suffix)

        images = [find(entry, any_suffix=False) for entry in entries]
        taken = set(images)
        converted = []
        for position, entry in enumerate(entries):
            image = None if images[position] else find(entry, any_suffix=True)
            if image and image not in taken:
                images[position] = image
                if is_image(entry.file_name):
                    converted.append(f"'{entry.file_name}' is taken to be {image}")
        if converted:
            self.note(
                f"{source} names {len(converted)} images with another suffix than they have. "
                f"For example, {converted[0]}."
            )
        return images

    # Formats with one file for each image

    def add_sidecar(self, source: Path, stated: ImageLabels, image_folder: str = "") -> None:
        """Add the image that a label file is named after, or else the one that it names.

        `image_folder` is the name of the folder that the format keeps the image in, if it says.
        """
        labels_folder = source.parent
        split = self.folder.splits.split_of(labels_folder)
        near = image_folder or "/".join(labels_folder.parts[len(self.folder.root.parts) :])
        stem = source.stem
        # The file's own name comes first: the name inside goes stale when pairs are renamed.
        own_name = stem if is_image(stem) else stem + PurePath(stated.file_name).suffix
        find = partial(self.folder.index.find, labels_folder=labels_folder, split=split)
        image = (
            find(f"{near}/{own_name}")
            or find(f"{near}/{stem}", any_suffix=True)
            or find(stated.file_name, any_suffix=True)
        )
        if image is None:
            alternative = f", or '{stated.file_name}'" if stated.file_name else ""
            message = f"no one image is named like this file{alternative}."
            self._missing.append(Problem(source, None, message))
            return

        self._image_sets = self._image_sets or ImageSets(self.folder, source.suffix.lower())
        listed = self._image_sets.around(labels_folder)
        if listed:
            split = listed.get(folded(stem)) or listed.get(folded(image.stem))
        else:
            split = split or self.folder.split_of_image(image)
        if split:
            self.add(image, stated, source, split)
        else:
            self._unlisted += 1

    # The result

    def build(self, *, sort_names: bool = False, note_unused: bool = True) -> Dataset:
        """Finish the data set. `sort_names` is for formats that do not number their classes."""
        samples = [sample for split in self._splits.values() for sample in split]
        if self._missing and not samples:
            raise InputError(
                f"{self._missing[0]} No label file has its image. "
                f"Put the images under {self.folder.root}, named like them."
            )
        self.problems += self._missing
        if self._image_sets:
            refuse_fractions(samples, self.folder.root, self._format_name)
        if self._unlisted:
            self.note(
                f"{self._unlisted} labelled images are in none of the lists in ImageSets, "
                "and are not used."
            )
        elif note_unused:
            self._note_unused_images(samples)

        names = list(self._class_ids)
        self._note_similar_names(names)
        if sort_names:
            names.sort()
            position = {name: index for index, name in enumerate(names)}
            new_ids = np.array([position[name] for name in self._class_ids], np.int64)
            for sample in samples:
                sample.class_ids[:] = new_ids[sample.class_ids]
                sample.crowd_class_ids[:] = new_ids[sample.crowd_class_ids]
        splits = {name: split for name, split in self._splits.items() if split}
        skeleton = self.keypoints.skeleton()
        if skeleton:
            for split in splits.values():
                split[:] = map(self.keypoints.complete, split)
        notes = [*self.folder.notes(), *self.notes]
        root = self.folder.root
        return Dataset(
            root, self._format_name, names, splits, self.problems, notes, skeleton=skeleton
        )

    def _note_similar_names(self, names: Iterable[str]) -> None:
        """Point out `cat` beside `Cat`. It is often a slip, but letters can be classes too."""
        alike = defaultdict(list)
        for name in names:
            alike[name_key(name).rstrip(".")].append(f"'{name}'")
        groups = [" and ".join(group) for group in alike.values() if len(group) > 1]
        if groups:
            self.note(
                f"These names are almost the same, and are separate classes: {'; '.join(groups)}. "
                "If they are meant as one, spell them alike."
            )

    def _note_unused_images(self, samples: Iterable[Sample]) -> None:
        used = {sample.path for sample in samples}
        unused = [image for image in self.folder.images if image not in used]
        if unused:
            self.note(
                f"{len(unused)} images, such as {unused[0]}, have no readable "
                f"{self._format_name} labels, and are not used."
            )


def _objects(sample: Sample) -> list[tuple[int, list[float]]]:
    return sorted(zip(sample.class_ids.tolist(), sample.xyxy.round(1).tolist(), strict=True))
