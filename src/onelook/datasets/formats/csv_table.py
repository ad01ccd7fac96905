"""CSV: a table with one row for each box, whose header says which column is which."""

import csv
import io
import math
import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from onelook.datasets.builder import DatasetBuilder
from onelook.datasets.dataset import Dataset
from onelook.datasets.folder import DataFolder
from onelook.datasets.formats.parsing import clean_name, find_tables
from onelook.datasets.labels import (
    UNKNOWN_SIZE,
    Box,
    ImageLabels,
    Label,
    Size,
    from_centre,
    from_xywh,
    to_number,
)
from onelook.datasets.splits import split_in_name
from onelook.errors import InputError, place
from onelook.io import limits
from onelook.io.images import is_image
from onelook.io.reading import read_text

NAME = "CSV"
FILE_PER_IMAGE = False
DELIMITERS = ",;\t|"
TITLE_ROWS = 10  # at most, above the header
UNNAMED_CLASS = "object"
THOUSANDS = re.compile(r"[1-9][.,]\d{3}([.,]\d+)?")

# What a column holds -> its headings, best first, in lower case and without punctuation.
HEADINGS = {
    "file": "filename filepath imagepath imagename imagefile image imgpath imgname img file path "
    "imageid frame",
    "class": "class classname label labelname category categoryname name classid categoryid",
    "x1": "xmin x1 left xtl minx bboxx bboxleft x",
    "y1": "ymin y1 top ytl miny bboxy bboxtop y",
    "x2": "xmax x2 right xbr maxx",
    "y2": "ymax y2 bottom ybr maxy",
    "cx": "xcenter xcentre centerx centrex cx xc",
    "cy": "ycenter ycentre centery centrey cy yc",
    "w": "bboxwidth boxwidth bboxw w width",
    "h": "bboxheight boxheight bboxh h height",
    "image_width": "imagewidth imgwidth width",
    "image_height": "imageheight imgheight height",
    "split": "split subset set",
    "score": "score confidence conf",
}
CORNERS = ("x1", "y1", "x2", "y2")
CORNER_AND_SIZE = ("x1", "y1", "w", "h")
CENTRE_AND_SIZE = ("cx", "cy", "w", "h")
RETINANET_COLUMNS = {"file": 0, "x1": 1, "y1": 2, "x2": 3, "y2": 4, "class": 5}  # has no header


class _Layout(NamedTuple):
    delimiter: str
    skipped_rows: int  # the header, and any title above it
    columns: dict[str, int]  # by the keys of HEADINGS
    box_columns: tuple[str, ...]
    width: int  # cells in the header


class _Row(NamedTuple):
    file_name: str
    split: str | None
    size: Size
    label: Label | None  # None for an image without objects


def find(folder: DataFolder) -> list[Path]:
    return [path for suffix in (".csv", ".tsv") for path in find_tables(folder, suffix, _is_labels)]


def _is_labels(text: str) -> bool:
    layout = _find_layout(text)
    return layout is not None and "score" not in layout.columns  # those are predictions


def read(folder: DataFolder, files: Sequence[Path], only: str | None) -> Dataset:
    builder = DatasetBuilder(folder, NAME)
    for path in builder.files_to_read(files):
        text = read_text(path, limits.TABLE_BYTES)
        layout = _find_layout(text)
        if layout is None:
            raise InputError(f"{path}: no header names the columns for the file and the box.")
        if "class" not in layout.columns:
            builder.note(f"{path} has no column `class`, so every box is an '{UNNAMED_CLASS}'.")
        table = _read_cells(text, layout, path)
        _refuse_thousands(table, layout, path)
        rows = []
        for line, cells in table.items():
            try:
                rows.append(_parse_row(cells, layout, line, builder))
            except InputError as error:
                builder.report(path, line, f"{error} The row is left out.")
        entries = _group_by_image(rows)
        builder.add_file(path, entries, from_xywh=layout.box_columns == CORNER_AND_SIZE)
    return builder.build(sort_names=True)


def _find_layout(text: str) -> _Layout | None:
    """Find the delimiter and the row with which the columns make sense."""
    start = text[: csv.field_size_limit() // 2].replace("\0", "")
    for delimiter in DELIMITERS:
        rows = csv.reader(io.StringIO(start, newline=""), delimiter=delimiter)
        for number, cells in enumerate(islice(rows, TITLE_ROWS)):
            if _is_retinanet_row(cells):
                # A header of other words could give the numbers another order.
                is_first = number == 0
                return _Layout(delimiter, 0, RETINANET_COLUMNS, CORNERS, 6) if is_first else None
            columns = _columns(cells)
            for box_columns in (CORNERS, CENTRE_AND_SIZE, CORNER_AND_SIZE):
                if columns.keys() >= {"file", *box_columns}:
                    if "w" in box_columns and columns["w"] == columns.get("image_width"):
                        del columns["image_width"]  # `width` is the box's
                    return _Layout(delimiter, number + 1, columns, box_columns, len(cells))
    return None


def _columns(header: list[str]) -> dict[str, int]:
    headings = [re.sub(r"\(.*\)|[\W_]", "", cell.lower()) for cell in header]
    columns = {}
    for role, known in HEADINGS.items():
        heading = next((heading for heading in known.split() if heading in headings), None)
        if heading:
            columns[role] = headings.index(heading)
    return columns


def _is_retinanet_row(cells: list[str]) -> bool:
    is_number = [not math.isnan(to_number(cell)) for cell in cells]
    return is_number == [False, True, True, True, True, False] and is_image(cells[0])


def _read_cells(text: str, layout: _Layout, path: Path) -> dict[int, list[str]]:
    """Split the rows below the header into cells, and return them by line number."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=layout.delimiter)
    table = {}
    try:
        for cells in islice(reader, layout.skipped_rows, None):
            padded = [cell.strip() for cell in cells] + [""] * (layout.width - len(cells))
            if any(padded) and not _repeats_header(padded, layout):
                table[reader.line_num] = padded
    except csv.Error as error:
        where = place(path, reader.line_num)
        raise InputError(f"{where}: this is not valid CSV ({error}). Check its quotes.") from error
    return table


def _refuse_thousands(table: dict[int, list[str]], layout: _Layout, path: Path) -> None:
    """Refuse `1.260` and `1,260`, unless other numbers show that the mark is a decimal one."""
    columns = [layout.columns[role] for role in layout.box_columns]
    numbers = [(line, cells[column]) for line, cells in table.items() for column in columns]
    for mark in ".,":
        marked = [(line, number) for line, number in numbers if mark in number]
        doubtful = [(line, number) for line, number in marked if THOUSANDS.fullmatch(number)]
        if doubtful and len(doubtful) == len(marked):
            line, number = doubtful[0]
            raise InputError(
                f"{place(path, line)}: the '{mark}' in {number} may mark thousands or decimals. "
                "Save the numbers without thousands separators."
            )


def _repeats_header(cells: list[str], layout: _Layout) -> bool:
    """Recognise the header of a second table that was appended to the first."""
    first_number = cells[layout.columns[layout.box_columns[0]]]
    return first_number[:1].isalpha() and "file" in _columns(cells)


def _parse_row(cells: list[str], layout: _Layout, line: int, builder: DatasetBuilder) -> _Row:
    if any(cells[layout.width :]):
        raise InputError(f"it has {len(cells)} cells, and the header has {layout.width}.")
    cell = {role: cells[column] for role, column in layout.columns.items()}
    if not cell["file"]:
        raise InputError("it names no image.")
    if "\n" in cell["file"]:
        raise InputError("a quote is not closed, so that it runs over several lines.")

    size = UNKNOWN_SIZE
    if "image_width" in cell and "image_height" in cell:
        size = (to_number(cell["image_width"]), to_number(cell["image_height"]))
    label = None
    box_cells = [cell[role] for role in layout.box_columns]
    if any(box_cells):
        class_name = clean_name(cell.get("class", UNNAMED_CLASS))
        if not class_name:
            raise InputError("it has no class.")
        xyxy = _box(box_cells, layout)
        label = Label(builder.class_id(class_name), xyxy, line)
    return _Row(cell["file"], split_in_name(cell.get("split", "")), size, label)


def _box(cells: list[str], layout: _Layout) -> Box:
    numbers = [to_number("".join(cell.split())) for cell in cells]  # spaces may mark thousands
    for cell, number in zip(cells, numbers, strict=True):
        if math.isnan(number):
            raise InputError(f"expected a number, but found '{cell[:40]}'.")
    if layout.box_columns == CENTRE_AND_SIZE:
        return from_centre(*numbers)
    if layout.box_columns == CORNER_AND_SIZE:
        return from_xywh(*numbers)
    x1, y1, x2, y2 = numbers
    return x1, y1, x2, y2


def _group_by_image(rows: list[_Row]) -> list[ImageLabels]:
    coordinates = (value for row in rows if row.label for value in row.label.xyxy)
    in_fractions = max(coordinates, default=math.inf) <= 1.5
    labels_of: dict[tuple[str, str | None], list[Label]] = {}
    entries = []
    for row in rows:
        key = (row.file_name, row.split)
        if key not in labels_of:
            labels_of[key] = []
            line = row.label.line if row.label else None
            entry = ImageLabels(row.file_name, labels_of[key], row.size, in_fractions, row.split)
            entries.append(entry._replace(line=line))
        if row.label:
            labels_of[key].append(row.label)
    return entries
