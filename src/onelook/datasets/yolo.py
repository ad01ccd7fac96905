"""YOLO data sets: one text file of labels for each image."""

import os
from functools import cache
from pathlib import Path

from onelook.datasets.dataset import Dataset, Problem, Sample
from onelook.datasets.locate import folded
from onelook.datasets.samples import make_sample, require_box_limit
from onelook.datasets.splits import SPELLINGS
from onelook.datasets.yolo_layout import NAME_FILES, YoloLayout
from onelook.datasets.yolo_rows import RowReader
from onelook.errors import InputError
from onelook.io.reading import read_text

IMAGE_FOLDERS = ("images", "image", "imgs", "img", "jpegimages")
LABEL_FOLDERS = ("labels", "Labels", "LABELS", "label", "annotations", "Annotations")


def read_yolo(layout: YoloLayout, only: str | None = None) -> Dataset:
    if (
        only and layout.names and layout.images.get(only)
    ):  # without names, every file has a say in the classes
        layout = layout._replace(images={only: layout.images[only]})
    problems = layout.problems
    reader = RowReader(layout.names, problems, layout.keypoints)
    labels_for: dict[str, dict[str, Path]] = {}  # by folder of images

    @cache
    def numbering(folder: Path) -> list[int] | None:
        return next(
            (
                layout.numbering[home]
                for home in (folder, *folder.parents)
                if home in layout.numbering
            ),
            None,
        )

    matched: set[Path] = set()
    splits: dict[str, list[Sample]] = {}
    for split, images in layout.images.items():
        splits[split] = []
        for image in dict.fromkeys(images):
            if (folder := os.path.dirname(image)) not in labels_for:
                labels_for[folder] = _label_files(image.parent)
            files = labels_for[folder]
            label_file = files.get(folded(image.stem)) or files.get(
                folded(image.name)
            )  # a.txt, or a.jpg.txt
            source = label_file or image
            matched.add(source)
            try:
                rows = read_text(label_file).splitlines() if label_file else []
            except (
                InputError
            ) as error:  # as background, the image would teach that its objects are nothing
                problems.append(Problem.from_error(source, error))
                continue
            require_box_limit(
                len(rows) - rows.count(""), image, source
            )  # before the time is spent on them
            labels = reader.read(
                rows, source, numbering(source.parent) if layout.numbering else None
            )
            if sample := make_sample(image, labels, source, problems, stated_size=None):
                splits[split].append(sample)
    reader.refuse_ruinous_mistakes()

    orphans = {
        path for folder, files in labels_for.items() for path in _without_image(files, folder)
    } - matched
    problems += [
        Problem(path, None, "no image has this label file's name.") for path in sorted(orphans)
    ]

    dataset = Dataset(layout.root, "YOLO", layout.names, splits, problems)
    if not layout.names and reader.used:
        dataset.names.extend(f"class{index}" for index in range(max(reader.used) + 1))
        dataset.notes.append(
            "No data.yaml or classes.txt names the classes, so they are called class0, class1, ..."
        )
    return dataset


def _label_files(image_folder: Path) -> dict[str, Path]:
    """The label files for a folder of images, by name: under `labels` in place of `images`, or beside them."""
    parts = image_folder.parts
    folders = [
        Path(*parts[:position], labels, *parts[position + 1 :])
        for position in reversed(range(len(parts)))
        if parts[position].lower() in IMAGE_FOLDERS
        for labels in LABEL_FOLDERS
    ]
    folders += [image_folder, *(image_folder / labels for labels in LABEL_FOLDERS)]
    folders += [image_folder.parent / "labels" / image_folder.name]
    for folder in filter(Path.is_dir, folders):
        if files := {
            folded(name[:-4]): folder / name
            for name in sorted(os.listdir(folder))
            if _is_label_file(name)
        }:
            return files
    return {}


def _without_image(label_files: dict[str, Path], image_folder: str) -> list[Path]:
    names = {folded(name) for name in os.listdir(image_folder) if not name.endswith(".txt")}
    names |= {os.path.splitext(name)[0] for name in names}
    return [path for stem, path in label_files.items() if stem not in names]


def _is_label_file(name: str) -> bool:
    name = name.lower()
    is_other = (
        name in NAME_FILES or name.startswith((".", "readme", "license")) or name[:-4] in SPELLINGS
    )
    return name.endswith(".txt") and not is_other
