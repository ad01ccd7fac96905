"""Hugging Face image folders: a `metadata.jsonl` with one line for each image.

Its `objects` have a `bbox` of x, y, width and height in pixels, and a class number or name.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from onelook.datasets.builder import DatasetBuilder
from onelook.datasets.dataset import Dataset
from onelook.datasets.folder import DataFolder
from onelook.datasets.formats.parsing import clean_name, expecting, find_tables, parse_json
from onelook.datasets.labels import ImageLabels, Label, from_xywh, to_number
from onelook.errors import InputError, place
from onelook.io import limits
from onelook.io.reading import read_text

NAME = "Hugging Face"
FILE_PER_IMAGE = False
CLASS_KEYS = ("categories", "category", "category_id", "labels", "label")

Json = dict[str, Any]


def find(folder: DataFolder) -> list[Path]:
    return find_tables(folder, ".jsonl", lambda text: '"file_name"' in text and '"bbox' in text)


def read(folder: DataFolder, files: Sequence[Path], only: str | None) -> Dataset:
    builder = DatasetBuilder(folder, NAME)
    rows_of = {path: _read_rows(path) for path in builder.files_to_read(files)}

    # Numbered classes keep their numbers as ids, so all files are seen before any is added.
    categories = []
    for path, rows in rows_of.items():
        with expecting(NAME, path):
            categories += [category for row in rows.values() for category, _ in _objects(row)]
    numbers = [category for category in categories if isinstance(category, int)]
    if numbers:
        for number in range(max(numbers) + 1):
            builder.class_id(_class_name(number))
        builder.note("The files do not name the classes, so they are called class0, class1, ...")

    for path, rows in rows_of.items():
        entries = []
        for line, row in rows.items():
            with expecting(NAME, path, line):
                labels = [
                    Label(builder.class_id(_class_name(category)), from_xywh(*bbox), line)
                    for category, bbox in _objects(row)
                ]
                entries.append(ImageLabels(str(row["file_name"]), labels, line=line))
        builder.add_file(path, entries, from_xywh=True)
    return builder.build(sort_names=not numbers)


def _read_rows(path: Path) -> dict[int, Json]:
    """Parse each line that is not blank, and return them by line number."""
    rows = {}
    for line, text in enumerate(read_text(path, limits.JSON_BYTES).split("\n"), start=1):
        if text.strip():
            rows[line] = parse_json(text, path, line)
            if not isinstance(rows[line], dict):
                raise InputError(f"{place(path, line)}: expected one JSON object on each line.")
    return rows


def _objects(row: Json) -> list[tuple[int | str, list[float]]]:
    """Return each object's class and box, from a mapping of lists or from a list of mappings."""
    objects = row.get("objects", row) or []
    if isinstance(objects, list):
        pairs = [(_classes(entry), entry["bbox"]) for entry in objects]
    else:
        boxes = objects.get("bbox") or objects.get("bboxes") or []
        pairs = list(zip(_classes(objects), boxes, strict=True)) if boxes else []
    return [(_category(category), list(map(to_number, bbox))) for category, bbox in pairs]


def _classes(objects: Json) -> Any:
    key = next((key for key in CLASS_KEYS if key in objects), CLASS_KEYS[0])
    return objects[key]


def _category(value: object) -> int | str:
    """Return a class's number, however it is written, or else its name."""
    number = to_number(value)
    if number.is_integer() and 0 <= number < limits.CLASSES:
        return int(number)
    if not isinstance(value, str) or not value.strip():
        raise ValueError(f"{value!r} is no class name or number")
    return clean_name(value)


def _class_name(category: int | str) -> str:
    return f"class{category}" if isinstance(category, int) else category
