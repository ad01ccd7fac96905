"""KITTI: one text file for each image, with a row of 15 values for each object.

A row is the class name, three values on visibility, the corners in pixels, and a 3-D box.
"""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from onelook.datasets.builder import DatasetBuilder
from onelook.datasets.dataset import Dataset, Problem
from onelook.datasets.folder import DataFolder
from onelook.datasets.formats.parsing import find_sidecars
from onelook.datasets.labels import Box, ImageLabels, Label, to_number
from onelook.errors import InputError
from onelook.io.reading import read_text

NAME = "KITTI"
FILE_PER_IMAGE = True
NUMBERS = 14  # after the class name; a prediction has its score too
IGNORED_REGION = "dontcare"


class _Row(NamedTuple):
    class_name: str
    xyxy: Box

    @property
    def is_ignored_region(self) -> bool:
        return self.class_name.lower() == IGNORED_REGION


def find(folder: DataFolder) -> list[Path]:
    files = find_sidecars(folder, ".txt", looks_like_kitti)
    return [path for path in files if folder.is_named_like_an_image(path.name)]


def looks_like_kitti(text: str) -> bool:
    return any(map(_parse_row, text.splitlines()[:5]))


def read(folder: DataFolder, files: Sequence[Path], only: str | None) -> Dataset:
    builder = DatasetBuilder(folder, NAME)
    rows_of = {}
    for path in files:
        try:
            rows_of[path] = _read_rows(path, builder)
        except InputError as error:
            builder.problems.append(Problem.from_error(path, error))
    every_row = (row for rows in rows_of.values() for row in rows.values())
    names = sorted({row.class_name for row in every_row if not row.is_ignored_region})
    class_ids = [builder.class_id(name) for name in names]

    for path, rows in rows_of.items():
        labels = []
        for line, row in rows.items():
            if row.is_ignored_region:  # a crowd of every class, so that evaluation ignores it
                labels += [Label(each, row.xyxy, line, is_crowd=True) for each in class_ids]
            else:
                labels.append(Label(builder.class_id(row.class_name), row.xyxy, line))
        # label_2 belongs to image_2. The other camera's image_3 has the same file names.
        camera = path.parent.name.removeprefix("label_")
        image_folder = f"image_{camera}" if camera.isdecimal() else ""
        builder.add_sidecar(path, ImageLabels("", labels), image_folder)
    return builder.build()


def _read_rows(path: Path, builder: DatasetBuilder) -> dict[int, _Row]:
    rows = {}
    for line, text in enumerate(read_text(path).splitlines(), start=1):
        row = _parse_row(text)
        if row:
            rows[line] = row
        elif text.strip():
            message = f"expected a class name and {NUMBERS} numbers. The row is left out."
            builder.report(path, line, message)
    return rows


def _parse_row(text: str) -> _Row | None:
    words = text.split()
    values = [to_number(word) for word in words]
    name_length = next((i for i, value in enumerate(values) if not math.isnan(value)), 0)
    numbers = values[name_length:]
    if not name_length or len(numbers) not in (NUMBERS, NUMBERS + 1) or math.isnan(sum(numbers)):
        return None
    x1, y1, x2, y2 = numbers[3:7]
    is_in_fractions = max(numbers) <= 1  # a YOLO polygon whose class is given by name
    return None if is_in_fractions else _Row(" ".join(words[:name_length]), (x1, y1, x2, y2))
