"""LabelMe: one JSON file for each image, with a list of shapes in pixels."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from onelook.datasets.builder import DatasetBuilder
from onelook.datasets.dataset import Dataset, Problem
from onelook.datasets.folder import DataFolder
from onelook.datasets.formats.parsing import clean_name, expecting, find_sidecars, read_json
from onelook.datasets.labels import NO_BOX, ImageLabels, Label, from_centre, to_number, with_outline
from onelook.errors import InputError

NAME = "LabelMe"
FILE_PER_IMAGE = True
BOXES = ("rectangle", "mask")  # a mask's points are the corners of its box
OUTLINES = ("polygon", "oriented_rectangle", "rotation")
NOT_CLASSES = ("__ignore__", "_background_")


def find(folder: DataFolder) -> list[Path]:
    return find_sidecars(folder, ".json", lambda text: '"shapes"' in text)


def read(folder: DataFolder, files: Sequence[Path], only: str | None) -> Dataset:
    builder = DatasetBuilder(folder, NAME)
    for path in files:
        try:
            document = read_json(path)
            if not isinstance(document, dict) or "shapes" not in document:
                continue
            with expecting(NAME, path):
                labels = _labels(document["shapes"], path, builder)
        except InputError as error:
            builder.problems.append(Problem.from_error(path, error))
            continue
        size = (to_number(document.get("imageWidth")), to_number(document.get("imageHeight")))
        builder.add_sidecar(path, ImageLabels(str(document.get("imagePath") or ""), labels, size))
    return builder.build(sort_names=True)


def _labels(shapes: list[dict[str, Any]], path: Path, builder: DatasetBuilder) -> list[Label]:
    labels: dict[object, Label] = {}
    for number, shape in enumerate(shapes, start=1):
        class_name = clean_name(shape["label"])
        kind = clean_name(shape.get("shape_type")).lower() or "polygon"
        name = f"shape {number} ({class_name})"
        if class_name in NOT_CLASSES:
            continue
        if kind not in (*BOXES, *OUTLINES, "circle") or not class_name:
            builder.report(path, None, f"{name} has no area or no class, and is left out.")
            continue
        label = Label(builder.class_id(class_name), NO_BOX, name=name)
        points = np.array(shape["points"], float).reshape(-1, 2)
        if kind == "circle":
            (x, y), on_rim = points.tolist()
            diameter = 2 * math.dist((x, y), on_rim)
            labels[number] = label._replace(xyxy=from_centre(x, y, diameter, diameter))
        elif kind in BOXES:
            labels[number] = with_outline(label, points)._replace(polygons=())
        else:
            # Polygons of one class and group are the parts of one object.
            group = shape.get("group_id")
            key = number if group is None else (class_name, group)
            earlier = labels.get(key, label)
            labels[key] = with_outline(earlier, *earlier.polygons, points)
    return list(labels.values())
