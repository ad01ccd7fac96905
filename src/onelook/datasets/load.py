"""Recognises a data set's format and hands it to its reader."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from onelook.datasets.coco import read_coco, read_document
from onelook.datasets.dataset import Dataset, Sample
from onelook.datasets.splits import SPLITS, hold_out_validation
from onelook.datasets.voc import read_voc
from onelook.datasets.yolo import read_yolo
from onelook.datasets.yolo_layout import layout_from_folder, layout_from_yaml
from onelook.errors import InputError, require
from onelook.io.images import is_image
from onelook.io.reading import read_yaml, walk_files

YAML_SUFFIXES = (".yaml", ".yml")
Data = Dataset | str | os.PathLike[str]


HoldOut = Callable[[list[Sample]], list[bool]]


def load_dataset(
    data: Data, *, only: str | None = None, hold_out: HoldOut | None = None
) -> Dataset:
    """Reads a folder, a `data.yaml` or a COCO JSON file in place. Nothing is written, converted or cached.

    `only` names the one split that is needed, so that others may be left unread.
    """
    if isinstance(data, Dataset):
        return data
    path = Path(
        os.path.abspath(os.path.expanduser(data))
    )  # not resolved: labels lie beside a link, not its target
    require(
        os.path.exists(path),
        f"{data}: there is no such file or folder. Give a data set's folder or data.yaml.",
    )
    only = (
        only if only in ("val", "test") else None
    )  # what is left of "train" depends on whether there is a "val"
    dataset = _read_folder(path, only) if path.is_dir() else _read_file(path, only)
    is_partial = dataset.format == "YOLO" and list(dataset.splits) == [only]
    if is_partial and not any(0 in sample.class_ids for sample in dataset.split("all")):
        return load_dataset(
            data, hold_out=hold_out
        )  # the labels may count from 1, and it can take the other splits to show that

    for name in SPLITS:  # in this order, and without empty ones
        if samples := dataset.splits.pop(name, None):
            dataset.splits[name] = samples
    _require_labels(dataset)
    if "train" in dataset.splits and "val" not in dataset.splits:
        if hold_out:
            samples = dataset.splits["train"]
            pairs = list(zip(samples, hold_out(samples), strict=True))
            dataset.splits["train"] = [sample for sample, is_val in pairs if not is_val]
            dataset.splits["val"] = [sample for sample, is_val in pairs if is_val]
        else:
            hold_out_validation(dataset)
        dataset = replace(dataset, is_held_out=True)
    return replace(dataset, source=path)


def _read_file(path: Path, only: str | None) -> Dataset:
    if path.suffix.lower() in YAML_SUFFIXES:
        return read_yolo(layout_from_yaml(path, read_yaml(path)), only)
    require(
        path.suffix.lower() == ".json",
        f"{path}: give a data set's folder, its data.yaml or its COCO JSON file.",
    )
    if (document := read_document(path)) is None:
        raise InputError(
            f"{path}: this is not a COCO file, which has lists of images, annotations and categories."
        )
    root = path.parent
    if not (
        images := list(filter(is_image, walk_files(root)))
    ):  # COCO keeps annotations/ beside the images
        root = root.parent
        images = list(filter(is_image, walk_files(root)))
    return read_coco(root, {path: document}, images, only)


def _read_folder(root: Path, only: str | None) -> Dataset:
    if config := _find_yaml(
        root, [root / "data.yaml"] if (root / "data.yaml").is_file() else []
    ):  # spares the walk
        return _read_file(config, only)
    files = list(walk_files(root))
    if config := _find_yaml(root, files):
        return _read_file(config, only)
    images = list(filter(is_image, files))
    require(
        images,
        f"{root}: there are no images in this folder. Give the folder that holds images and labels.",
    )

    stems = {image.stem for image in images}

    def count(suffix: str) -> int:
        return sum(path.suffix.lower() == suffix and path.stem in stems for path in files)

    candidates = [
        path for path in files if path.suffix.lower() == ".json" and path.stem not in stems
    ]
    # COCO's own download also holds captions and keypoints, in files of the same form.
    documents = {}
    for path in [path for path in candidates if path.name.startswith("instances")] or candidates:
        try:
            if document := read_document(path):
                documents[path] = document
        except InputError:
            if not count(".txt") and not count(
                ".xml"
            ):  # else the labels are elsewhere, and this is a stray file
                raise
    if documents:
        return read_coco(root, documents, images, only)
    if count(".xml") > count(".txt") or (
        not count(".txt") and any(path.suffix.lower() == ".xml" for path in files)
    ):
        return read_voc(root, files)
    return read_yolo(layout_from_folder(root, files), only)


def _find_yaml(root: Path, files: Sequence[Path]) -> Path | None:
    """The topmost YAML file that describes a data set. An archive often unpacks into one more folder."""
    usual = ("data", "dataset")
    found = []
    for path in files:
        if path.suffix.lower() in YAML_SUFFIXES:
            try:
                if read_yaml(path).keys() & {"names", "train"}:
                    found.append(path)
            except InputError:
                if path.stem in usual or path.parent == root:
                    raise
    found = [path for path in found if len(path.parts) == min(len(other.parts) for other in found)]
    found = [path for path in found if path.stem in usual] or found
    require(
        len(found) < 2,
        f"{root}: it holds several data sets. Give one of: {', '.join(map(str, found[:10]))}.",
    )
    return next(iter(found), None)


def _require_labels(dataset: Dataset) -> None:
    def labelled(name: str) -> bool:
        return any(len(sample.xyxy) for sample in dataset.splits.get(name, ()))

    empty = [name for name in ("train", "val") if name in dataset.splits and not labelled(name)]
    if empty or not any(map(labelled, SPLITS)):
        example = (
            f" for {dataset.splits[empty[0]][0].path} or any other {empty[0]} image"
            if empty
            else ""
        )
        cause = f" The first problem is {dataset.problems[0]}" if dataset.problems else ""
        raise InputError(
            f"{dataset.root}: no usable label was found{example}.{cause} Labels can be YOLO text "
            "(images/a.jpg has labels/a.txt), COCO JSON or Pascal VOC XML."
        )
