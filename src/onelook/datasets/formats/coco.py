"""COCO: one JSON file for each split, with lists of images, annotations and categories."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from onelook.datasets.builder import DatasetBuilder
from onelook.datasets.dataset import Dataset, Outline
from onelook.datasets.folder import DataFolder
from onelook.datasets.formats.parsing import clean_name, expecting, find_tables, read_json
from onelook.datasets.labels import (
    NO_BOX,
    ImageLabels,
    Label,
    from_xywh,
    rotated,
    to_number,
    with_outline,
)
from onelook.errors import InputError

NAME = "COCO"
FILE_PER_IMAGE = False
SECTIONS = ("images", "annotations", "categories")
SECTION_START = re.compile(r'"(images|annotations|categories)"\s*:\s*\[|"category_id"')

Json = dict[str, Any]


def find(folder: DataFolder) -> list[Path]:
    files = find_tables(folder, ".json", _looks_like_coco)
    # COCO's own download also holds captions and keypoints, in files of the same form.
    return [path for path in files if path.name.startswith("instances")] or files


def _looks_like_coco(text: str) -> bool:
    return text.lstrip().startswith("{") and SECTION_START.search(text) is not None


def read(folder: DataFolder, files: Sequence[Path], only: str | None) -> Dataset:
    builder = DatasetBuilder(folder, NAME)
    documents = {path: read_json(path) for path in files}
    split_of = builder.files_to_read([path for path in files if _is_coco(documents[path])])
    if not split_of:
        raise InputError(
            f"{files[0]}: this is not a COCO file, which has lists of images, annotations and "
            "categories."
        )
    if only not in split_of.values():
        only = None

    # The training file orders the classes. The file that is evaluated on comes last, so that
    # saved detections use its category ids.
    def reading_order(path: Path) -> tuple[bool, bool]:
        return split_of[path] != "train", split_of[path] == (only or "val")

    category_ids: dict[str, int] = {}
    for path in sorted(split_of, key=reading_order):
        with expecting(NAME, path):
            class_of = _register_classes(documents[path], path, builder, category_ids)
            if only is None or split_of[path] == only:
                entries = _entries(documents[path], path, class_of, builder)
                builder.add_file(path, entries, from_xywh=True)
    dataset = builder.build(note_unused=False)
    dataset.category_ids.update(category_ids)
    return dataset


def _is_coco(document: object) -> bool:
    if not isinstance(document, dict):
        return False
    return all(isinstance(document.get(section), list) for section in SECTIONS)


def _register_classes(
    document: Json, path: Path, builder: DatasetBuilder, category_ids: dict[str, int]
) -> dict[str, int]:
    """Return category id -> class id, and record class name -> category id in `category_ids`.

    Classes are matched by name, since each split's file may number them in its own way. Ids are
    compared as text, since scripts mix 7 and "7".
    """
    used = {str(annotation["category_id"]) for annotation in document["annotations"]}
    parents = {category.get("supercategory") for category in document["categories"]}
    class_of: dict[str, int] = {}
    names_here = set()
    for category in sorted(document["categories"], key=lambda entry: to_number(entry["id"])):
        key = str(category["id"])
        name = clean_name(category["name"]) or f"class{key}"
        is_roboflow_project = name in parents and category.get("supercategory") == "none"
        if is_roboflow_project and key not in used:
            continue
        if name in names_here:
            builder.note(f"{path} has several categories named '{name}'. They are one class.")
        names_here.add(name)
        class_id = builder.class_id(name)
        if class_of.setdefault(key, class_id) != class_id:
            raise InputError(f"{path}: two categories share the id {key}. Give each its own.")
        category_ids[name] = category["id"]
    return class_of


def _entries(
    document: Json, path: Path, class_of: dict[str, int], builder: DatasetBuilder
) -> list[ImageLabels]:
    annotations = document["annotations"]
    image_ids = {str(image["id"]) for image in document["images"]}
    if len(image_ids) < len(document["images"]):
        raise InputError(f"{path}: two images share an id. Give each its own.")
    if annotations and all("score" in annotation for annotation in annotations):
        builder.note(f"{path} has scores, so its labels may be a model's predictions.")
    has_only_crowds = all(map(_is_marked_as_crowd, annotations))

    labels: dict[str, list[Label]] = defaultdict(list)
    faults = []
    for position, annotation in enumerate(annotations):
        name = f"annotation {annotation.get('id', position)}"
        image_id = str(annotation["image_id"])
        category = str(annotation["category_id"])
        if image_id not in image_ids:
            faults.append(f"{name} is for image {image_id}, which `images` does not list")
            continue
        if category not in class_of:
            faults.append(f"{name} has the class id {category}, which `categories` does not list")
            continue
        label = _label(annotation, class_of[category], name)
        if label.is_crowd and (has_only_crowds or _is_cvat_mask(annotation)):
            builder.note(f"{path} marks every mask as a crowd, as CVAT does. They are objects.")
            label = label._replace(is_crowd=False)
        labels[image_id].append(label)

    if faults and 2 * len(faults) >= len(annotations):
        raise InputError(
            f"{path}: {faults[0]}. {len(faults)} annotations are like it. Make the ids agree."
        )
    for fault in faults:
        builder.report(path, None, f"{fault}. It is left out.")
    return [
        ImageLabels(
            file_name=str(image["file_name"]),
            labels=labels[str(image["id"])],
            size=(to_number(image.get("width")), to_number(image.get("height"))),
            image_id=image["id"],
        )
        for image in document["images"]
    ]


def _label(annotation: Json, class_id: int, name: str) -> Label:
    bbox = annotation.get("bbox")
    has_box = isinstance(bbox, list) and len(bbox) == 4
    area = to_number(annotation.get("area"))
    segmentation = annotation.get("segmentation")
    label = Label(
        class_id,
        from_xywh(*map(to_number, annotation["bbox"])) if has_box else NO_BOX,
        name=name,
        polygons=_polygons(segmentation) if segmentation else (),
        area=area if 0 < area < math.inf else None,
        is_crowd=_is_marked_as_crowd(annotation),
    )
    if label.polygons and not has_box:
        return with_outline(label, *label.polygons)
    attributes = annotation.get("attributes")
    if isinstance(attributes, dict) and not segmentation:  # CVAT gives the box before turning
        return rotated(label, to_number(attributes.get("rotation")))
    return label


def _is_marked_as_crowd(annotation: Json) -> bool:
    return annotation.get("iscrowd") in (1, "1")


def _is_cvat_mask(annotation: Json) -> bool:
    is_run_length = isinstance(annotation.get("segmentation"), dict)
    attributes = annotation.get("attributes")
    return is_run_length and isinstance(attributes, dict) and "occluded" in attributes


def _polygons(segmentation: Any) -> Outline:
    """Parse the polygons. A run-length mask gives none: its box is enough for detection."""
    try:
        parts = [np.array(part, np.float32).reshape(-1, 2) for part in segmentation]
    except (TypeError, ValueError, OverflowError):
        return ()
    return tuple(part for part in parts if len(part) >= 3 and np.isfinite(part).all())
