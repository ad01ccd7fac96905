"""Recognise a data set's format, and hand it to that format's reader."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from onelook.datasets.dataset import Dataset, Sample
from onelook.datasets.editing import Renames, combine, keep_classes, rename_classes
from onelook.datasets.folder import DataFolder
from onelook.datasets.formats import FORMATS, Format, coco
from onelook.datasets.formats.parsing import read_json
from onelook.datasets.formats.yolo import reader as yolo
from onelook.datasets.formats.yolo.layout import CONFIG_SUFFIXES, find_config
from onelook.datasets.hold_out import HoldOut, hold_out_validation
from onelook.errors import InputError, require
from onelook.io.reading import OUTPUT_MARKER
from onelook.structures.boxes import Array

OneSet = Dataset | str | os.PathLike[str]
Data = OneSet | Sequence[OneSet]
FoundLabels = dict[Format, list[Path]]

AGREEMENT = 2.0  # px by which two formats' corners may differ, from rounding and counting from 1


def load_dataset(
    data: Data,
    *,
    only: str | None = None,
    task: str | None = None,
    rename: Renames | None = None,
    classes: Iterable[str | int] | str | int | None = None,
    hold_out: HoldOut | None = None,
) -> Dataset:
    """Read a data set in place, from its folder, its `data.yaml` or one of its label files.

    Nothing is written, converted or cached. `only` names the one split that is needed, so that
    others may be left unread. `task` matters only where keypoints have files of their own, as in
    COCO's download. If there is no val split, `hold_out` replaces the default rule that chooses
    one: it takes the training samples, and tells for each whether it validates.

    A list of data sets is joined, with classes matched by name. `rename` maps old class names to
    new ones, and so can merge classes. `classes` then names those to keep.
    """
    if isinstance(data, Dataset | str | os.PathLike):
        data = [data]
    require(data, "Give at least one data set.")
    datasets = [_load_one(entry, only, task, hold_out) for entry in data]
    dataset = datasets[0] if len(datasets) == 1 else combine(datasets)
    if rename:
        dataset = rename_classes(dataset, rename)
    return dataset if classes is None else keep_classes(dataset, classes)


def _load_one(
    data: OneSet, only: str | None, task: str | None, hold_out: HoldOut | None
) -> Dataset:
    if isinstance(data, Dataset):
        return data
    # Links are not resolved: labels lie beside a link, and not beside its target.
    path = Path(os.path.abspath(os.path.expanduser(data)))
    if not os.path.exists(path):
        raise InputError(
            f"{data}: there is no such file or folder. Give a data set's folder or data.yaml."
        )
    if only not in ("val", "test"):  # what is left of train depends on whether there is a val
        only = None

    if path.is_dir():
        dataset = _read_folder(DataFolder(path, wants_keypoints=task == "pose"), only)
    else:
        dataset = _read_file(path, only)
    _require_labels(dataset)
    if "train" in dataset.splits and "val" not in dataset.splits:
        dataset = hold_out_validation(dataset, hold_out)
    return replace(dataset, source=path)


def _read_file(path: Path, only: str | None) -> Dataset:
    """Read the data set that a config file describes, or in the format of the given label file."""
    folder = DataFolder(path.parent)
    if path.suffix.lower() in CONFIG_SUFFIXES:
        return yolo.read_with_config(folder, path, only)

    if not folder.images:  # labels often have a folder of their own, beside that of the images
        label_folders = [above for above in path.parents[:3] if above.name.lower() == "labels"]
        folder = DataFolder((label_folders[0] if label_folders else path.parent).parent)
    for label_format in FORMATS:
        files = label_format.find(folder)
        if path in files:
            return label_format.read(folder, files if label_format.FILE_PER_IMAGE else [path], only)
    if path.suffix.lower() == ".json":
        return coco.read(folder, [path], only)
    raise InputError(f"{path}: give a data set's folder, its data.yaml or one of its label files.")


def _read_folder(folder: DataFolder, only: str | None) -> Dataset:
    config = find_config(folder)
    if config:
        dataset = _read_configured(config, folder, only)
        if dataset:
            return dataset
    if not folder.images:
        raise InputError(
            f"{folder.root}: there are no images in this folder. Give the folder that holds images "
            f"and labels. {' '.join(folder.notes())}".strip()
        )

    found = _find_labels(folder, FORMATS)
    if not found:
        # The YOLO reader knows of labels that began as predictions, and explains bad rows.
        dataset = yolo.read(folder, [], only)
        if not _count_labelled(dataset):
            _explain_unrecognised_files(folder)
        return dataset
    if len(found) > 1:
        dataset = _read_agreeing_formats(folder, found)
    else:
        ((label_format, files),) = found.items()
        dataset = label_format.read(folder, files, only)
    if dataset.format != yolo.NAME:
        _note_unused_predictions(dataset, folder)
    return dataset


def _find_labels(folder: DataFolder, formats: Sequence[Format]) -> FoundLabels:
    found = {label_format: label_format.find(folder) for label_format in formats}
    return {label_format: files for label_format, files in found.items() if files}


def _read_configured(config: Path, folder: DataFolder, only: str | None) -> Dataset | None:
    """Read the YOLO labels that a config file describes. Return None if only others exist."""
    home = folder if config.parent == folder.root else DataFolder(config.parent)
    others = _find_labels(folder, [other for other in FORMATS if other is not yolo])
    dataset = yolo.read_with_config(home, config, only, allow_predicted=not others)
    if others and not _count_labelled(dataset):
        return None
    if home is not folder:
        images = (sample.path for sample in dataset.split("all"))
        if all(image.is_relative_to(home.root) for image in images):
            _refuse_labels_outside(config, folder, [yolo.find(folder), *others.values()])
    for label_format, files in others.items():
        dataset.notes.append(
            f"The YOLO labels that {config.name} describes are used. The {label_format.NAME} "
            f"labels, such as {files[0]}, are not, and may differ. To use those, give that file."
        )
    return dataset


def _refuse_labels_outside(config: Path, folder: DataFolder, found: list[list[Path]]) -> None:
    for files in found:
        outside = next((path for path in files if not path.is_relative_to(config.parent)), None)
        if outside:
            raise InputError(
                f"{folder.root}: it holds several data sets. Give {config}, or the folder of the "
                f"one that has {outside}."
            )


def _read_agreeing_formats(folder: DataFolder, found: FoundLabels) -> Dataset:
    """Read labels in several formats, and use the fullest, unless the others contradict it."""
    datasets = {}
    failures = {}
    for label_format, files in found.items():
        try:
            datasets[label_format] = label_format.read(folder, files, None)
        except InputError as error:
            failures[label_format] = error
    usable = {key: dataset for key, dataset in datasets.items() if _count_labelled(dataset)}
    if not usable:
        if failures:
            raise next(iter(failures.values()))
        return next(iter(datasets.values()))

    def fullness(label_format: Format) -> tuple[int, ...]:
        dataset = usable[label_format]
        geometry = dataset.has_polygons + dataset.has_keypoints
        return _count_labelled(dataset), _names_its_classes(dataset), len(dataset.splits), geometry

    best_format = max(usable, key=fullness)
    best = usable.pop(best_format)
    for label_format, other in usable.items():
        image = _first_disagreement(best, other)
        if image:
            raise InputError(
                f"{folder.root}: it holds {best.format} and {other.format} labels, which disagree "
                f"on {image}. To choose the ground truth, give one of its files in place of the "
                f"folder: {found[best_format][0]} or {found[label_format][0]}."
            )
        best.notes.append(f"The {best.format} labels are used. The {other.format} labels agree.")
    for label_format, failure in failures.items():
        best.notes.append(
            f"The {best.format} labels are used. "
            f"The {label_format.NAME} labels cannot be: {failure}"
        )
    return best


def _first_disagreement(dataset: Dataset, other: Dataset) -> Path | None:
    """Find an image that `other` labels, and that `dataset` labels differently or not at all."""
    samples = dataset.split("all")
    by_path = {sample.path: sample for sample in samples}
    by_stem = {sample.path.stem: sample for sample in samples}  # each export may have its own copy
    compare_names = _names_its_classes(dataset) and _names_its_classes(other)
    for theirs in other.split("all"):
        if not len(theirs.xyxy) and other.format == yolo.NAME:  # it may just have no label file
            continue
        ours = by_path.get(theirs.path) or by_stem.get(theirs.path.stem)
        if ours is None:
            if len(theirs.xyxy):
                return theirs.path
            continue
        is_match = _are_close(ours, theirs)
        if compare_names:
            our_names = np.array(dataset.names)[ours.class_ids]
            is_match &= our_names[:, None] == np.array(other.names)[theirs.class_ids]
        if not (is_match.any(axis=0).all() and is_match.any(axis=1).all()):
            return theirs.path
    return None


def _are_close(first: Sample, second: Sample) -> Array:
    """Tell for each pair of the samples' N and M boxes whether they are the same, as (N, M)."""
    is_close = np.ones((len(first.xyxy), len(second.xyxy)), bool)
    for edge in range(4):
        is_close &= np.abs(first.xyxy[:, edge, None] - second.xyxy[:, edge]) <= AGREEMENT
    return is_close


def _names_its_classes(dataset: Dataset) -> bool:
    return dataset.names != [f"class{number}" for number in range(len(dataset.names))]


def _count_labelled(dataset: Dataset) -> int:
    return sum(1 for split in dataset.splits.values() for sample in split if len(sample.xyxy))


def _note_unused_predictions(dataset: Dataset, folder: DataFolder) -> None:
    outputs = folder.entries(".txt", outputs=True)
    predicted = [entry for entry in outputs if folder.is_named_like_an_image(entry.name)]
    if predicted:
        dataset.notes.append(
            f"The {dataset.format} labels are used. The text files such as {predicted[0].path} "
            f"are predictions, as a {OUTPUT_MARKER} file or their folder shows, and are not."
        )


def _explain_unrecognised_files(folder: DataFolder) -> None:
    """Raise the error of a file that may have been meant as labels, if one has any."""
    for path in folder.files(".json"):
        read_json(path)
    tables = folder.files(".csv")
    if tables:
        raise InputError(
            f"{tables[0]}: no usable label was found. A table of labels is UTF-8, and has a header "
            "such as `filename,class,xmin,ymin,xmax,ymax`. One with a column of scores holds "
            "predictions, and is not read."
        )


def _require_labels(dataset: Dataset) -> None:
    """Refuse a data set without objects, or whose train or val split has none."""
    detail = ""
    for name in ("train", "val"):
        samples = dataset.splits.get(name)
        if samples and not any(len(sample.xyxy) for sample in samples):
            detail = f" for {samples[0].path} or any other {name} image"
            break
    if detail or not _count_labelled(dataset):
        cause = f" The first problem is {dataset.problems[0]}" if dataset.problems else ""
        formats = ", ".join(label_format.NAME for label_format in FORMATS)
        raise InputError(
            f"{dataset.root}: no usable label was found{detail}.{cause} In YOLO, images/a.jpg has "
            f"labels/a.txt. The formats that can be read are {formats}."
        )
