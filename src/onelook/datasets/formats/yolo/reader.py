"""Read a YOLO data set: its layout, then each image's label file, then the rows in that."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from onelook.datasets.builder import DatasetBuilder
from onelook.datasets.dataset import Dataset, Problem
from onelook.datasets.folder import DataFolder
from onelook.datasets.formats.dota import looks_like_dota
from onelook.datasets.formats.kitti import looks_like_kitti
from onelook.datasets.formats.parsing import find_sidecars
from onelook.datasets.formats.yolo.label_files import (
    ClassLists,
    LabelFiles,
    find_name_files,
    read_names,
)
from onelook.datasets.formats.yolo.layout import Layout, find_layout
from onelook.datasets.formats.yolo.leftovers import find_leftovers
from onelook.datasets.formats.yolo.rows import RowReader, rows_in_fractions
from onelook.datasets.labels import ImageLabels, require_box_limit
from onelook.errors import InputError
from onelook.io.reading import OUTPUT_MARKER, read_text
from onelook.structures.skeleton import MAX_KEYPOINTS, Skeleton

NAME = "YOLO"
FILE_PER_IMAGE = True

LabelOf = dict[Path, Path | None]  # each image's label file


def find(folder: DataFolder) -> list[Path]:
    return find_sidecars(folder, ".txt", _looks_like_yolo)


def _looks_like_yolo(text: str) -> bool:
    start = text[:4096]
    return bool(rows_in_fractions(start)) and not (
        looks_like_kitti(start) or looks_like_dota(start)
    )


def read(folder: DataFolder, files: Sequence[Path], only: str | None) -> Dataset:
    """Read a folder that has no config file. Its images lead to the label files."""
    return read_with_config(folder, None, only)


def read_with_config(
    folder: DataFolder, config: Path | None, only: str | None, *, allow_predicted: bool = True
) -> Dataset:
    """Read a data set. Label files that `predict` wrote count only if there are no others."""
    layout = find_layout(folder, config, only)
    builder = DatasetBuilder(folder, NAME)
    builder.problems += layout.problems
    builder.notes += layout.notes

    own_files = LabelFiles(folder, predicted=False)
    has_names = bool(layout.names or layout.names_file or find_name_files(folder))
    is_partial = bool(only and has_names and layout.images.get(only))
    splits = {name: layout.images[name] for name in layout.images if name == only or not is_partial}
    label_of = {image: own_files.find(image) for images in splits.values() for image in images}
    if is_partial and not any(label_of.values()):  # the other splits may have labels of their own
        return read_with_config(folder, config, None, allow_predicted=allow_predicted)

    is_predicted = allow_predicted and not any(label_of.values())
    label_of = _with_predictions(label_of, builder, is_predicted)
    label_of = _without_leftovers(label_of, builder, layout)
    label_files = list(filter(None, label_of.values()))
    class_lists = _register_classes(builder, layout, label_files, is_predicted)
    if config and "kpt_shape" in layout.keypoint_settings:
        _register_keypoints(layout.keypoint_settings, config, builder)

    reader = RowReader(builder, label_files)
    for split, images in splits.items():
        for image in dict.fromkeys(images):
            if image in label_of:
                _add_image(image, label_of[image], split, reader, class_lists, builder)
    if is_partial and 0 not in reader.used_numbers:
        # The labels may count from 1, and it can take the other splits to show that.
        return read_with_config(folder, config, None, allow_predicted=allow_predicted)
    reader.refuse_general_mistakes()

    for path in own_files.without_image(set(label_files)):
        builder.report(path, None, "no image has this label file's name.")
    if not class_lists.names and reader.used_numbers:
        for number in range(max(reader.used_numbers) + 1):
            builder.class_id(f"class{number}")
        builder.note(
            "No data.yaml or classes.txt names the classes, so they are called class0, class1, ..."
        )
    return builder.build(note_unused=False)


def _add_image(
    image: Path,
    label_file: Path | None,
    split: str,
    reader: RowReader,
    class_lists: ClassLists,
    builder: DatasetBuilder,
) -> None:
    labels = []
    if label_file:
        try:
            rows = read_text(label_file).splitlines()
        except InputError as error:  # as background, it would teach that its objects are nothing
            builder.problems.append(Problem.from_error(label_file, error))
            return
        require_box_limit(len(rows) - rows.count(""), image, label_file)  # before parsing them
        labels = reader.read(rows, label_file, class_lists.names_for(os.path.dirname(label_file)))
    builder.add(image, ImageLabels("", labels, in_fractions=True), label_file or image, split)


def _with_predictions(label_of: LabelOf, builder: DatasetBuilder, use_them: bool) -> LabelOf:
    """Give images the label files that `predict` wrote, or else leave out those that have one."""
    predicted_files = LabelFiles(builder.folder, predicted=True)
    unlabelled = [image for image, label_file in label_of.items() if not label_file]
    predicted = {image: path for image in unlabelled if (path := predicted_files.find(image))}
    if not predicted:
        return label_of
    example = next(iter(predicted.values()))
    if use_them:
        builder.note(
            f"The label files, such as {example}, began as predictions of `onelook predict`. "
            "Unless they were corrected, scores on them mean nothing."
        )
        return label_of | predicted

    # These images may be background, or may be waiting for their labels to be corrected.
    uncertain = {image for image, path in predicted.items() if os.path.getsize(path)}
    if uncertain:
        builder.note(
            f"{len(uncertain)} images have only labels that `onelook predict` wrote, such as "
            f"{example}, and are not used. Once you have corrected those, delete the hidden "
            f"{OUTPUT_MARKER} file that lists them."
        )
    return {image: path for image, path in label_of.items() if image not in uncertain}


def _without_leftovers(label_of: LabelOf, builder: DatasetBuilder, layout: Layout) -> LabelOf:
    leftovers = find_leftovers(label_of, builder.folder.root, layout.is_guessed)
    if not leftovers:
        return label_of
    builder.note(
        f"{len(leftovers)} images, such as {min(leftovers)}, seem to be drawings or other output, "
        "and are not used. To use one as background, give it an empty label file."
    )
    return {image: path for image, path in label_of.items() if image not in leftovers}


def _register_classes(
    builder: DatasetBuilder, layout: Layout, label_files: list[Path], is_predicted: bool
) -> ClassLists:
    """Find the class names, and give each its id in the order of the main list."""
    folder = builder.folder
    names = read_names(layout.names_file, label_files) if layout.names_file else layout.names
    name_files = [] if names else find_name_files(folder)
    name_files = [
        path for path in name_files if not _is_for_other_labels(path, label_files, folder)
    ]
    if is_predicted:  # the model numbered the classes, and wrote its own list beside the labels
        name_files = find_name_files(folder, outputs=True) + name_files
    class_lists = ClassLists(names, name_files, label_files)
    for name, count in Counter(class_lists.names).items():
        builder.class_id(name)
        if count > 1:
            builder.note(f"{count} classes are named '{name}'. They are taken as one class.")
    return class_lists


def _register_keypoints(settings: dict[str, Any], config: Path, builder: DatasetBuilder) -> None:
    try:
        skeleton = Skeleton.from_yolo(*map(settings.get, ("kpt_shape", "kpt_names", "kpt_edges")))
    except (TypeError, ValueError):
        raise InputError(
            f"{config}: `kpt_shape` must be [keypoints, 2 or 3], with at most {MAX_KEYPOINTS} "
            "keypoints. `kpt_names` must list names, and `kpt_edges` pairs of numbers."
        ) from None
    builder.keypoints.dims = skeleton.dims
    ids = builder.keypoints.register(skeleton.names, config)
    builder.keypoints.add_edges(skeleton.edges)
    if "flip_idx" in settings:
        builder.keypoints.add_flip_idx(ids, settings["flip_idx"], config)
    if "kpt_oks_sigmas" in settings:
        builder.keypoints.add_sigmas(ids, settings["kpt_oks_sigmas"], config)


def _is_for_other_labels(name_file: Path, label_files: list[Path], folder: DataFolder) -> bool:
    """Recognise the class list among unused label files, such as old predictions."""
    home = name_file.parent
    if home.name != "labels" or folder.splits.split_of(home):
        return False
    has_label_files = len(folder.names_by_folder(".txt")[home]) > 1
    return has_label_files and not any(path.is_relative_to(home) for path in label_files)
