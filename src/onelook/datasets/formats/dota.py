"""DOTA: one text file for each image, with a row for each rotated box.

A row is four corners in pixels, the class name, and 1 or 0 for a difficult object or not.
"""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from onelook.datasets.builder import DatasetBuilder
from onelook.datasets.dataset import Dataset, Problem
from onelook.datasets.folder import DataFolder
from onelook.datasets.formats.parsing import find_sidecars
from onelook.datasets.labels import NO_BOX, ImageLabels, Label, to_number, with_outline
from onelook.errors import InputError
from onelook.io.reading import read_text

NAME = "DOTA"
FILE_PER_IMAGE = True
HEADERS = ("imagesource:", "gsd:")


class _Row(NamedTuple):
    coordinates: list[float]
    class_name: str
    is_difficult: bool


def find(folder: DataFolder) -> list[Path]:
    files = find_sidecars(folder, ".txt", looks_like_dota)
    return [path for path in files if folder.is_named_like_an_image(path.name)]


def looks_like_dota(text: str) -> bool:
    return any(map(_parse_row, text.splitlines()[:5]))


def read(folder: DataFolder, files: Sequence[Path], only: str | None) -> Dataset:
    builder = DatasetBuilder(folder, NAME)
    for path in files:
        try:
            labels = _labels(path, builder)
        except InputError as error:
            builder.problems.append(Problem.from_error(path, error))
            continue
        builder.add_sidecar(path, ImageLabels("", labels))
    return builder.build(sort_names=True)


def _labels(path: Path, builder: DatasetBuilder) -> list[Label]:
    labels = []
    for line, text in enumerate(read_text(path).splitlines(), start=1):
        row = _parse_row(text)
        if row:
            class_id = builder.class_id(row.class_name)
            label = Label(class_id, NO_BOX, line, is_difficult=row.is_difficult)
            labels.append(with_outline(label, np.reshape(row.coordinates, (4, 2))))
        elif text.strip() and not text.strip().startswith(HEADERS):
            message = "expected four corners and a class name. The row is left out."
            builder.report(path, line, message)
    return labels


def _parse_row(text: str) -> _Row | None:
    words = text.split()
    coordinates = [to_number(word) for word in words[:8]]
    name = words[8:]
    if not name or math.isnan(sum(coordinates)) or not math.isnan(to_number(name[0])):
        return None
    difficulty = name.pop() if name[-1].isdecimal() else "0"  # 2 marks one that a tile has cut
    return _Row(coordinates, " ".join(name), difficulty != "0")
