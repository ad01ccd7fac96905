"""COCO data sets: one JSON file for each split."""

import json
import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from onelook.datasets.dataset import Dataset, Problem, Sample
from onelook.datasets.locate import ImageIndex
from onelook.datasets.samples import Label, make_sample, refuse_fractions, to_number
from onelook.datasets.splits import split_named_by
from onelook.errors import InputError, place, require
from onelook.io import limits
from onelook.io.reading import read_text
from onelook.structures.boxes import Array

SECTIONS = ("images", "annotations", "categories")


def read_document(path: Path) -> dict[str, Any] | None:
    """None for JSON of another kind."""
    try:
        document = json.loads(read_text(path, limits.JSON_BYTES))
    except (ValueError, RecursionError) as error:
        where, why = place(path, getattr(error, "lineno", None)), getattr(error, "msg", error)
        raise InputError(f"{where}: this is not valid JSON ({why}). Export it again.") from error
    is_coco = isinstance(document, dict) and all(
        isinstance(document.get(key), list) for key in SECTIONS
    )
    return document if is_coco else None


def read_coco(
    root: Path, documents: dict[Path, dict[str, Any]], images: Sequence[Path], only: str | None
) -> Dataset:
    dataset = Dataset(root, "COCO", [], {}, [])
    index = ImageIndex(root, images)
    named = {
        path: index.split_of(path) or split_named_by(PurePath(path.name)) for path in documents
    }
    only = only if only in named.values() else None
    # The training file orders the classes, and the file that is evaluated on has the last word on their ids.
    for path in sorted(
        documents, key=lambda path: (named[path] != "train", named[path] == (only or "val"))
    ):
        if named[path] is None and "train" in named.values():
            dataset.notes.append(f"{path} is not used: its name does not say which split it is.")
            continue
        try:
            class_of = _register_classes(documents[path], dataset)
            if only and named[path] != only:
                continue
            samples = _read_file(path, documents[path], class_of, index, dataset)
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            fault = (
                f"an entry has no {error}"
                if isinstance(error, KeyError)
                else f"an entry is malformed: {error}"
            )
            raise InputError(
                f"{path}: this is not a valid COCO file ({fault}). Export it again."
            ) from error
        dataset.splits.setdefault(named[path] or "train", []).extend(samples)
    return dataset


def _read_file(
    path: Path,
    document: dict[str, Any],
    class_of: dict[str, int],
    index: ImageIndex,
    dataset: Dataset,
) -> list[Sample]:
    known_images = {
        str(image["id"]) for image in document["images"]
    }  # as text: scripts mix 7 and "7"
    require(
        len(known_images) == len(document["images"]),
        f"{path}: two images share an id. Give each its own.",
    )
    labels: dict[str, list[Label]] = defaultdict(list)
    faults = []
    for position, annotation in enumerate(document["annotations"]):
        name = f"annotation {annotation.get('id', position)}"
        image_id, category = str(annotation["image_id"]), str(annotation["category_id"])
        if image_id not in known_images:
            faults.append(f"{name} is for image {image_id}, which `images` does not list")
        elif category not in class_of:
            faults.append(f"{name} has the class id {category}, which `categories` does not list")
        else:
            labels[image_id].append(_label(annotation, class_of[category], name))
    if 2 * len(faults) >= len(document["annotations"]) > 0:
        raise InputError(
            f"{path}: {faults[0]}. {len(faults)} annotations are like it. Make the ids agree."
        )
    dataset.problems.extend(Problem(path, None, f"{fault}. It is left out.") for fault in faults)

    samples, missing = [], []
    for image in document["images"]:
        size = (to_number(image.get("width")), to_number(image.get("height")))
        if (found := index.find(image["file_name"], path)) is None:
            missing.append(
                Problem(
                    path, None, f"'{image['file_name']}' matches no one image under {dataset.root}."
                )
            )
        elif sample := make_sample(
            found, labels[str(image["id"])], path, dataset.problems, size, image["id"]
        ):
            samples.append(sample)
    if missing and not samples and index.split_of(path) != "test":
        raise InputError(
            f"{missing[0]} Nor does any other file name in it. Put the images there, or mend the names."
        )
    dataset.problems.extend(missing)
    refuse_fractions(samples, path, "COCO")
    return samples


def _register_classes(document: dict[str, Any], dataset: Dataset) -> dict[str, int]:
    """Category id -> class id. Classes are matched by name, since each split's file may number them its own way."""
    used = {str(annotation["category_id"]) for annotation in document["annotations"]}
    parents = {category.get("supercategory") for category in document["categories"]}
    class_ids = {name: index for index, name in enumerate(dataset.names)}
    class_of = {}
    for category in sorted(document["categories"], key=lambda category: to_number(category["id"])):
        name = " ".join(str(category["name"] or "").split()) or f"class{category['id']}"
        # Roboflow lists the project itself as a category.
        if (
            str(category["id"]) not in used
            and name in parents
            and category.get("supercategory") == "none"
        ):
            continue
        if name not in class_ids:
            class_ids[name] = len(dataset.names)
            dataset.names.append(name)
        dataset.category_ids[name] = category["id"]
        class_of[str(category["id"])] = class_ids[name]
    return class_of


def _label(annotation: dict[str, Any], class_id: int, name: str) -> Label:
    polygons = _polygons(annotation.get("segmentation"))
    bbox = annotation.get("bbox")
    if isinstance(bbox, list) and len(bbox) == 4:
        x, y, width, height = map(to_number, bbox)
        xyxy = (x, y, x + width, y + height)
    elif polygons:
        points = np.concatenate(polygons)
        xyxy = (*points.min(axis=0), *points.max(axis=0))
    else:
        xyxy = (math.nan,) * 4
    area = to_number(annotation.get("area"))
    crowd = annotation.get("iscrowd") in (1, "1")
    return Label(class_id, xyxy, None, name, polygons, area if 0 < area < math.inf else None, crowd)


def _polygons(segmentation: Any) -> tuple[Array, ...]:
    """A run-length mask, or a list that is no polygon, gives none: the box is enough for detection."""
    try:
        parts = [np.array(part, np.float32).reshape(-1, 2) for part in segmentation]
    except (TypeError, ValueError, OverflowError):
        return ()
    return tuple(part for part in parts if len(part) >= 3 and np.isfinite(part).all())
