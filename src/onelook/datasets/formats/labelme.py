"""LabelMe: one JSON file for each image, with a list of shapes in pixels."""

import base64
import io
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from onelook.datasets.builder import DatasetBuilder
from onelook.datasets.dataset import Dataset, Problem
from onelook.datasets.folder import DataFolder
from onelook.datasets.formats.groups import Point, ShapeGroups
from onelook.datasets.formats.parsing import clean_name, expecting, find_sidecars, read_json
from onelook.datasets.labels import NO_BOX, ImageLabels, Label, ellipse, to_number, with_outline
from onelook.datasets.painted import PaintedOutline
from onelook.errors import InputError
from onelook.structures.boxes import Array
from onelook.structures.keypoints import VISIBLE

NAME = "LabelMe"
FILE_PER_IMAGE = True
SHAPES_WITH_AREA = ("rectangle", "mask", "circle", "polygon", "oriented_rectangle", "rotation")
NOT_CLASSES = ("__ignore__", "_background_")

Json = dict[str, Any]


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


def _labels(shapes: list[Json], path: Path, builder: DatasetBuilder) -> list[Label]:
    groups = ShapeGroups()
    for number, shape in enumerate(shapes, start=1):
        class_name = clean_name(shape["label"])
        kind = clean_name(shape.get("shape_type")).lower() or "polygon"
        name = f"shape {number} ({class_name})"
        if class_name in NOT_CLASSES:
            continue
        if kind not in (*SHAPES_WITH_AREA, "point") or not class_name:
            builder.report(path, None, f"{name} has no area or no class, and is left out.")
            continue
        points = np.array(shape["points"], float).reshape(-1, 2)
        if kind == "point":
            ((x, y),) = points.tolist()
            groups.add_point(Point(class_name, x, y, VISIBLE, name), shape.get("group_id"))
        else:
            label = Label(builder.class_id(class_name), NO_BOX, name=name)
            groups.add(_with_shape(label, kind, points, shape), shape.get("group_id"))
    return groups.labels(builder, path)


def _with_shape(label: Label, kind: str, points: Array, shape: Json) -> Label:
    if kind == "circle":
        (x, y), on_rim = points.tolist()
        radius = math.dist((x, y), on_rim)
        return ellipse(label, x, y, radius, radius, degrees=0)
    label = with_outline(label, points)
    if kind == "mask" and shape.get("mask"):  # its points are the corners of its picture
        origin = (int(label.xyxy[0]), int(label.xyxy[1]))
        outline = PaintedOutline.from_pixels(_decode_png(shape["mask"]), origin)
        return label._replace(xyxy=outline.box(), polygons=outline)
    return label._replace(polygons=()) if kind in ("rectangle", "mask") else label


def _decode_png(text: str) -> Array:
    try:
        with Image.open(io.BytesIO(base64.b64decode(text)), formats=["PNG"]) as picture:
            return np.asarray(picture.convert("L"))
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError("a mask is not a readable PNG") from error
