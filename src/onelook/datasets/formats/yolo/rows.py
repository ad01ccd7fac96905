"""Parse the rows of YOLO label files.

A row is `class cx cy w h`, or `class x1 y1 x2 y2 x3 y3 ...` for a polygon. Keypoints may follow a
box. Tools add a score or a track id at the end, which is recognised and ignored.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np

from onelook.datasets.builder import DatasetBuilder
from onelook.datasets.dataset import Problem
from onelook.datasets.formats.yolo.long_rows import (
    LongRows,
    Values,
    judge_long_rows,
    surely_starts_with_box,
)
from onelook.datasets.labels import Label, from_centre, to_number
from onelook.datasets.wrong_units import OVERHANG
from onelook.errors import InputError, place
from onelook.io.reading import read_text
from onelook.structures.boxes import Array
from onelook.structures.keypoints import VISIBLE

LARGEST_FRACTION = 2.0  # boxes may hang over the border; beyond this the unit is another
UNNAMED_CLASSES = 1000  # without a list of names, a higher number is taken for a mistake
SEPARATORS = str.maketrans(dict.fromkeys(";\"'[]()\ufeff", " "))
SAMPLED_FILES = 100  # from which the form of long rows is judged


def split_row(row: str) -> list[str]:
    """Split a row at spaces, tabs or semicolons, or else at commas.

    Among spaces or semicolons, a comma inside a value is a decimal mark.
    """
    words = row.partition("#")[0].translate(SEPARATORS).split()
    if "," in row and (len(words) < 5 or any(word.endswith(",") for word in words)):
        words = " ".join(words).replace(",", " ").split()
    return words


def rows_in_fractions(text: str) -> list[tuple[str, Values]]:
    """Return the class and the values of each row that starts as a YOLO row does."""
    rows = []
    for words in map(split_row, text.splitlines()):
        values = [to_number(word) for word in words[1:]]
        if len(values) >= 4 and all(abs(value) <= LARGEST_FRACTION for value in values[:4]):
            rows.append((words[0], values))
    return rows


def peek_rows(path: Path) -> list[tuple[str, Values]]:
    """Apply `rows_in_fractions` to a file. An unreadable file has no rows."""
    with suppress(InputError):
        return rows_in_fractions(read_text(path))
    return []


class RowReader:
    """Reads label files one by one, and keeps count to tell one bad row from a general mistake."""

    def __init__(self, builder: DatasetBuilder, files: Sequence[Path]) -> None:
        self.used_numbers: set[int] = set()
        self._builder = builder
        self._files = files
        self._rows = 0
        self._like_corners = 0
        self._overhanging: list[str] = []  # the place of each
        self._in_pixels: list[Problem] = []
        self._unknown_class: list[Problem] = []
        self._is_one_past_the_last = True  # of every unknown class
        self._scored_rows = 0
        self._fit_only_with_score_first: list[str] = []
        self._unfit_with_score_first = 0

    def read(self, rows: Sequence[str], path: Path, names: Sequence[str]) -> list[Label]:
        """Parse a file's rows. Without `names`, a label's class id is the number in its row."""
        labels = []
        for line, row in enumerate(rows, start=1):
            words = split_row(row)
            if not words:
                continue
            self._rows += 1
            try:
                labels.append(self._label(words, path, line, names))
            except InputError as error:
                self._builder.report(path, line, f"{error} The row is left out.")
        return labels

    def _label(self, words: list[str], path: Path, line: int, names: Sequence[str]) -> Label:
        try:
            number, *values = map(float, words)
        except ValueError:
            number, *values = map(to_number, words)
        if math.isnan(number) and words[0] in names:
            number = names.index(words[0])
        after_box = values[4:]
        if after_box:
            values = self._without_extras(values, path, line)
        if len(values) != 4 and (len(values) < 6 or len(values) % 2):
            raise InputError(
                f"expected `class cx cy w h` or a polygon, but found {len(words)} values. "
                "Keypoints need `kpt_shape` in the YAML file."
            )
        if not math.isfinite(number + sum(values)) or number != int(number):
            found = " ".join(words)[:60]
            raise InputError(f"expected a whole class number and coordinates, but found '{found}'.")
        if max(values) > LARGEST_FRACTION:
            message = f"{max(values):g} looks like pixels, not a fraction of the image."
            self._in_pixels.append(Problem(path, line, message))
            raise InputError(message)
        class_id = self._class_id(int(number), names, path, line)

        if len(values) > 4:
            xs = values[0::2]
            ys = values[1::2]
            outline = np.array(values).reshape(-1, 2)
            return Label(class_id, (min(xs), min(ys), max(xs), max(ys)), line, polygons=(outline,))
        x, y, width, height = values
        if width < 0 or height < 0:
            raise InputError("the box has a negative width or height.")
        xyxy = from_centre(x, y, width, height)
        if x < width and y < height:
            self._like_corners += 1
        if min(xyxy) < -OVERHANG or max(xyxy) > 1 + OVERHANG:
            self._overhanging.append(place(path, line))
        has_keypoints = after_box and self._builder.keypoints
        keypoints = self._keypoints(after_box, path, line) if has_keypoints else None
        return Label(class_id, xyxy, line, keypoints=keypoints)

    def _keypoints(self, values: Values, path: Path, line: int) -> Array | None:
        """Read what follows the box as (K, 3) keypoints, or report why it cannot be."""
        count = len(self._builder.keypoints)
        dims = self._builder.keypoints.dims
        left_over = len(values) - count * dims  # a score, a track id, or both
        fits_other_dims = len(values) == count * (5 - dims)
        if not 0 <= left_over <= 2 or fits_other_dims:
            fault = (
                f"{count} keypoints of {dims} numbers each are expected, not {len(values)} numbers"
            )
        else:
            points = np.reshape(values[: count * dims], (count, dims))
            if not (points[:, :2] > LARGEST_FRACTION).any():
                return points if dims == 3 else _with_visibility(points)
            fault = "the keypoints look like pixels, not fractions of the image"
        self._builder.report(path, line, f"{fault}. Only the box is used.")
        return None

    def _class_id(self, number: int, names: Sequence[str], path: Path, line: int) -> int:
        if not 0 <= number < (len(names) or UNNAMED_CLASSES):
            known = f"the classes are 0 to {len(names) - 1}" if names else "no class list names it"
            message = f"class {number} does not exist: {known}."
            self._unknown_class.append(Problem(path, line, message))
            self._is_one_past_the_last &= number == len(names)
            raise InputError(message)
        self.used_numbers.add(number)
        return self._builder.class_id(names[number]) if names else number

    def _without_extras(self, values: Values, path: Path, line: int) -> Values:
        """Drop what follows the box or the polygon."""
        keypoints = self._builder.keypoints
        if not keypoints and len(values) >= 6 and self._long_rows.keypoint_dims:
            self._assume_keypoints(path)
        if keypoints:
            return values[:4]
        if len(values) == 5:
            if 0 <= values[4] <= 1:
                self._count_score_position(values, path, line)
            elif not values[4].is_integer():
                return values
            self._builder.note("Rows end with a score or a track id, which is ignored.")
            return values[:4]
        if len(values) == self._long_rows.box_first_length or surely_starts_with_box(values):
            self._builder.note(
                "Rows have keypoints, or a score and a track id, after the box. These are ignored."
            )
            return values[:4]
        return values[: len(values) - self._long_rows.after_polygon]

    def _assume_keypoints(self, path: Path) -> None:
        """Take from the rows what no `kpt_shape` states."""
        dims = self._long_rows.keypoint_dims
        count = (self._long_rows.box_first_length - 4) // dims
        self._builder.keypoints.dims = dims
        self._builder.keypoints.register([str(index) for index in range(count)], path)
        self._builder.note(
            f"Rows have keypoints after the box, as if `kpt_shape` were [{count}, {dims}]."
        )

    @cached_property
    def _long_rows(self) -> LongRows:
        """Judge the long rows from a sample of the files."""
        sampled = self._files[:: len(self._files) // SAMPLED_FILES + 1]
        rows = [values for path in sampled for _, values in peek_rows(path)[:SAMPLED_FILES]]
        return judge_long_rows(rows)

    def _count_score_position(self, values: Values, path: Path, line: int) -> None:
        self._scored_rows += 1
        if not _fits_in_image(values[1:]):
            self._unfit_with_score_first += 1
        elif not _fits_in_image(values[:4]):
            self._fit_only_with_score_first.append(place(path, line))

    def refuse_general_mistakes(self) -> None:
        """Stop at a mistake that runs through the data set. A few bad rows are only reported."""
        if self._is_widespread(self._in_pixels, share=0.1):
            raise InputError(
                f"{self._in_pixels[0]} {len(self._in_pixels)} of {self._rows} rows are like it. "
                "Divide x and width by the image's width, and y and height by its height."
            )
        unknown = self._unknown_class
        if unknown and self._is_one_past_the_last and 0 not in self.used_numbers:
            raise InputError(
                f"{unknown[0]} No row uses class 0, so the labels seem to count from 1. Subtract 1."
            )
        if self._is_widespread(unknown, share=0.05):
            raise InputError(
                f"{unknown[0]} {len(unknown)} of {self._rows} rows are like it. "
                "Add the missing classes to the list of names, or correct the rows."
            )
        score_first = self._fit_only_with_score_first
        if len(score_first) > max(0.05 * self._scored_rows, 5 * self._unfit_with_score_first):
            raise InputError(
                f"{score_first[0]}: the rows look like `class score cx cy w h`, as "
                f"{len(score_first)} boxes fit the image only that way. Remove the score, or put "
                "it last."
            )
        overhanging = self._overhanging
        if self._like_corners == self._rows >= 10 and 3 * len(overhanging) > self._rows:
            raise InputError(
                f"{overhanging[0]}: the box hangs over the border, as {len(overhanging)} of "
                f"{self._rows} do. The rows look like corners (x1 y1 x2 y2). YOLO wants the "
                "centre and the size (cx cy w h)."
            )

    def _is_widespread(self, problems: Sequence[Problem], share: float) -> bool:
        """Tell whether half of the rows have the problem, or `share` of them in five files."""
        if problems and 2 * len(problems) >= self._rows:
            return True
        files = {problem.path for problem in problems}
        return len(problems) > share * self._rows and len(files) >= 5


def _fits_in_image(box: Values) -> bool:
    return all(-0.01 <= edge <= 1.01 for edge in from_centre(*box))


def _with_visibility(points: Array) -> Array:
    """Turn (K, 2) keypoints into (K, 3). Tools write a missing one as negative, or as 0 0."""
    is_labelled = (points >= 0).all(axis=1) & points.any(axis=1)
    return np.column_stack([points, VISIBLE * is_labelled])
