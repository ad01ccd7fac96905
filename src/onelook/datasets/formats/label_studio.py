"""Label Studio's JSON and JSON-MIN: a list of tasks, with shapes in percent of the image."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

import numpy as np

from onelook.datasets.builder import DatasetBuilder
from onelook.datasets.dataset import Dataset
from onelook.datasets.folder import DataFolder
from onelook.datasets.formats.parsing import clean_name, expecting, find_tables, read_json
from onelook.datasets.labels import (
    NO_BOX,
    ImageLabels,
    Label,
    ellipse,
    from_xywh,
    rotated,
    to_number,
    with_outline,
)
from onelook.io.images import is_image

NAME = "Label Studio"
FILE_PER_IMAGE = False
SIGNS = re.compile(r'"(rectanglelabels|polygonlabels|ellipselabels|original_width|was_cancelled)"')
UPLOAD_PREFIX = re.compile(r"(?<=/)[0-9a-f]{8}-(?=[^/]+$)")  # added to an uploaded file's name

Json = dict[str, Any]


def find(folder: DataFolder) -> list[Path]:
    return find_tables(folder, ".json", _looks_like_label_studio)


def _looks_like_label_studio(text: str) -> bool:
    return text.lstrip().startswith("[") and SIGNS.search(text) is not None


def read(folder: DataFolder, files: Sequence[Path], only: str | None) -> Dataset:
    builder = DatasetBuilder(folder, NAME)
    for path in builder.files_to_read(files):
        with expecting(NAME, path):
            entries = [_image_labels(task, path, builder) for task in read_json(path)]
        builder.add_file(path, list(filter(None, entries)))
    return builder.build(sort_names=True)


def _image_labels(task: Json, path: Path, builder: DatasetBuilder) -> ImageLabels | None:
    """Read one task. Return None if nobody has labelled it: `predictions` are a model's."""
    is_full_export = "data" in task
    file_name = _file_name(task["data"] if is_full_export else task, path, builder.folder)
    shapes = _shapes(task, file_name, path, builder) if is_full_export else _minimal_shapes(task)
    if shapes is None:
        return None

    # Rotation needs pixels. Where the size is not stated, percent can only be taken as fractions.
    sized = next((shape for shape in shapes if shape.get("original_width")), None)
    width = to_number(sized["original_width"]) if sized else 1.0
    height = to_number(sized["original_height"]) if sized else 1.0
    labels = []
    for shape in shapes:
        for class_name in _class_names(shape):
            name = f"a '{class_name}' in {file_name}"
            label = _label(shape, width / 100, height / 100)
            if label:
                labels.append(label._replace(class_id=builder.class_id(class_name), name=name))
            else:
                builder.report(
                    path, None, f"{name} is no box, polygon or ellipse, and is left out."
                )
    return ImageLabels(file_name, labels, (width, height), in_fractions=sized is None)


def _file_name(fields: Json, path: Path, folder: DataFolder) -> str:
    """Find the image's URL among a task's fields, and return the path in it."""
    names = {}
    for key, value in fields.items():
        if isinstance(value, str):
            url = urlsplit(value)
            local_file = parse_qs(url.query).get("d")  # /data/local-files/?d=cats/a.jpg
            names[key] = local_file[0] if local_file else url.path
    name = next(filter(is_image, names.values()), None) or names["image"]
    is_saved_as_uploaded = folder.index.find(name, path.parent, None, any_suffix=True)
    return name if is_saved_as_uploaded else UPLOAD_PREFIX.sub("", name)


def _shapes(task: Json, file_name: str, path: Path, builder: DatasetBuilder) -> list[Json] | None:
    """Return the shapes of a task's ground-truth annotation, or else of its newest."""
    annotations = task.get("annotations") or task.get("completions") or []
    finished = [entry for entry in annotations if not entry.get("was_cancelled")]
    if not finished:
        return None

    def precedence(annotation: Json) -> tuple[bool, str]:
        return bool(annotation.get("ground_truth")), str(annotation.get("updated_at", ""))

    chosen = max(reversed(finished), key=precedence)
    if len(finished) > 1 and not chosen.get("ground_truth"):
        message = f"{file_name} was labelled {len(finished)} times. The newest labels are used."
        builder.report(path, None, message)
    return [result | result["value"] for result in chosen["result"] if "value" in result]


def _minimal_shapes(task: Json) -> list[Json] | None:
    """Return the shapes of a JSON-MIN task, which lie under a key that the project chose."""
    lists = [value for value in task.values() if isinstance(value, list)]
    shapes = [shape for values in lists for shape in values if isinstance(shape, dict)]
    return shapes if shapes or "annotation_id" in task else None


def _class_names(shape: Json) -> list[str]:
    """Return the names under `rectanglelabels`, `polygonlabels`, `labels` or the like."""
    lists = [value for key, value in shape.items() if key.endswith("labels")]
    return [name for names in lists for name in map(clean_name, names) if name]


def _label(shape: Json, scale_x: float, scale_y: float) -> Label | None:
    """Convert a shape from percent. The caller gives the label its class."""
    label = Label(0, NO_BOX)
    if "points" in shape:
        points = np.array(shape["points"], float).reshape(-1, 2)
        return with_outline(label, points * (scale_x, scale_y))
    x = to_number(shape.get("x")) * scale_x
    y = to_number(shape.get("y")) * scale_y
    degrees = to_number(shape.get("rotation", 0))
    if "radiusX" in shape:
        radius_x = to_number(shape["radiusX"]) * scale_x
        radius_y = to_number(shape["radiusY"]) * scale_y
        return ellipse(label, x, y, radius_x, radius_y, degrees)
    if "height" in shape:
        width = to_number(shape["width"]) * scale_x
        height = to_number(shape["height"]) * scale_y
        return rotated(label._replace(xyxy=from_xywh(x, y, width, height)), degrees, pivot=(x, y))
    return None
