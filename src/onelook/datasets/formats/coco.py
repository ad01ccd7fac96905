"""COCO: one JSON file for each split, with lists of images, annotations and categories."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from onelook.datasets.builder import DatasetBuilder
from onelook.datasets.dataset import Dataset
from onelook.datasets.folder import DataFolder
from onelook.datasets.formats.parsing import clean_name, expecting, find_tables, read_json
from onelook.datasets.labels import (
    NO_BOX,
    ImageLabels,
    Label,
    box_around,
    from_xywh,
    rotated,
    to_number,
    with_outline,
)
from onelook.datasets.painted import PaintedOutline
from onelook.errors import InputError

NAME = "COCO"
FILE_PER_IMAGE = False
SECTIONS = ("images", "annotations", "categories")
SECTION_START = re.compile(r'"(images|annotations|categories)"\s*:\s*\[|"category_id"')

SIGMA_KEYS = ("sigmas", "kpt_oks_sigmas")

Json = dict[str, Any]


class _Category(NamedTuple):
    class_id: int
    keypoint_ids: list[int]  # the places of its keypoints among the data set's


def find(folder: DataFolder) -> list[Path]:
    files = find_tables(folder, ".json", _looks_like_coco)
    # COCO's own download also holds captions and keypoints, in files of the same form.
    prefixes = ["person_keypoints", "instances"] if folder.wants_keypoints else ["instances"]
    chosen = ([path for path in files if path.name.startswith(prefix)] for prefix in prefixes)
    return next(filter(None, chosen), files)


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
            categories = _register_classes(documents[path], path, builder, category_ids)
            if only is None or split_of[path] == only:
                entries = _entries(documents[path], path, categories, builder)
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
) -> dict[str, _Category]:
    """Return the categories by id, and record class name -> category id in `category_ids`.

    Classes are matched by name, since each split's file may number them in its own way. Ids are
    compared as text, since scripts mix 7 and "7".
    """
    used = {str(annotation["category_id"]) for annotation in document["annotations"]}
    parents = {category.get("supercategory") for category in document["categories"]}
    categories: dict[str, _Category] = {}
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
        own = _Category(builder.class_id(name), _register_keypoints(category, path, builder))
        if categories.setdefault(key, own) != own:
            raise InputError(f"{path}: two categories share the id {key}. Give each its own.")
        category_ids[name] = category["id"]
    return categories


def _register_keypoints(category: Json, path: Path, builder: DatasetBuilder) -> list[int]:
    names = [clean_name(name) for name in category.get("keypoints") or []]
    ids = builder.keypoints.register(names, path)
    if not ids:
        return ids
    for key in SIGMA_KEYS:
        if category.get(key):
            builder.keypoints.add_sigmas(ids, category[key], path)
    if category.get("flip_idx"):
        builder.keypoints.add_flip_idx(ids, category["flip_idx"], path)

    # The lines only serve pictures. COCO counts their ends from 1, and some tools from 0.
    lines = [line for line in category.get("skeleton") or [] if len(line) == 2]
    first = 0 if any(0 in line for line in lines) else 1
    id_of = dict(enumerate(ids, start=first))
    builder.keypoints.add_edges((id_of[a], id_of[b]) for a, b in lines if a in id_of and b in id_of)
    return ids


def _entries(
    document: Json, path: Path, categories: dict[str, _Category], builder: DatasetBuilder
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
        if category not in categories:
            faults.append(f"{name} has the class id {category}, which `categories` does not list")
            continue
        label = Label(categories[category].class_id, NO_BOX, name=name)
        if annotation.get("segmentation"):
            label = _with_segmentation(label, annotation["segmentation"], path, builder)
        if annotation.get("keypoints"):
            ids = categories[category].keypoint_ids
            label = _with_keypoints(label, annotation["keypoints"], ids, path, builder)
        label = _with_box(label, annotation)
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


def _with_segmentation(
    label: Label, segmentation: Any, path: Path, builder: DatasetBuilder
) -> Label:
    """Add polygons or a run-length mask, and the box around them."""
    try:
        if isinstance(segmentation, dict):
            outline = PaintedOutline.from_rle(segmentation)
            return label._replace(xyxy=outline.box(), polygons=outline)
        is_one_part = isinstance(segmentation[0], int | float)  # scripts leave out the outer list
        stated = [segmentation] if is_one_part else segmentation
        parts = [np.array(part, np.float32).reshape(-1, 2) for part in stated]
    except (LookupError, TypeError, ValueError, OverflowError):
        builder.report(path, None, f"{label.name} has an unreadable mask. Only its box is used.")
        return label
    usable = tuple(part for part in parts if len(part) >= 3 and np.abs(part).max() < 1e9)
    return label._replace(polygons=usable)


def _with_keypoints(
    label: Label, stated: Any, ids: list[int], path: Path, builder: DatasetBuilder
) -> Label:
    """Add keypoints. If their category does not name them, they are numbered."""
    values = np.array(stated, float).ravel()
    ids = ids or builder.keypoints.register([str(index) for index in range(len(values) // 3)], path)
    if len(values) == 3 * len(ids):
        return label._replace(keypoints=builder.keypoints.arrange(ids, values.reshape(-1, 3)))
    message = (
        f"{label.name} has {len(values)} numbers for {len(ids)} keypoints, and not x, y and "
        "visibility for each. Only its box is used."
    )
    builder.report(path, None, message)
    return label


def _with_box(label: Label, annotation: Json) -> Label:
    """Add the stated box, or else the one around the polygons or the keypoints."""
    area = to_number(annotation.get("area"))
    label = label._replace(
        area=area if 0 < area < math.inf else None, is_crowd=_is_marked_as_crowd(annotation)
    )
    bbox = annotation.get("bbox")
    if isinstance(bbox, list) and len(bbox) == 4:
        label = label._replace(xyxy=from_xywh(*map(to_number, bbox)))
    elif isinstance(label.polygons, tuple) and label.polygons:
        return with_outline(label, *label.polygons)
    elif label.keypoints is not None:
        return label._replace(xyxy=box_around(label.keypoints[label.keypoints[:, 2] > 0, :2]))

    attributes = annotation.get("attributes")
    if isinstance(attributes, dict) and not label.polygons:  # CVAT gives the box before turning
        return rotated(label, to_number(attributes.get("rotation")))
    return label


def _is_marked_as_crowd(annotation: Json) -> bool:
    return annotation.get("iscrowd") in (1, "1")


def _is_cvat_mask(annotation: Json) -> bool:
    is_run_length = isinstance(annotation.get("segmentation"), dict)
    attributes = annotation.get("attributes")
    return is_run_length and isinstance(attributes, dict) and "occluded" in attributes
