"""YOLO label text: `class cx cy w h`, or `class x1 y1 x2 y2 x3 y3 ...` for a polygon, in fractions of the image."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from onelook.datasets.dataset import Problem
from onelook.datasets.samples import Label, to_number
from onelook.errors import InputError, place, require

LARGEST_FRACTION = (
    2.0  # boxes may hang over the border; beyond this the numbers are in another unit
)
SEPARATORS = str.maketrans(dict.fromkeys(";\"'[]()\ufeff", " "))


class RowReader:
    """Reads label files one by one, and keeps count, to tell one bad row from a mistake in all of them."""

    def __init__(
        self, names: Sequence[str], problems: list[Problem], keypoints: bool = False
    ) -> None:
        self._ids = {name: index for index, name in enumerate(names)}
        self._classes = len(names)  # 0 when the data set does not name them
        self._problems, self._keypoints = problems, keypoints
        self._rows = self._past_border = self._like_corners = 0
        self._in_pixels: list[Problem] = []
        self._unknown: list[tuple[Problem, int]] = []
        self._first_overhang = ""
        self.used: set[int] = set()

    def read(
        self, rows: Sequence[str], path: Path, numbering: Sequence[int] | None = None
    ) -> list[Label]:
        """`numbering` takes the file's class numbers to the data set's, if it has a class list of its own."""
        labels = []
        for line, row in enumerate(rows, start=1):
            if words := _words(row):
                self._rows += 1
                try:
                    labels.append(self._label(words, path, line, numbering))
                except InputError as error:
                    self._problems.append(Problem(path, line, f"{error} The row is left out."))
        return labels

    def _label(
        self, words: list[str], path: Path, line: int, numbering: Sequence[int] | None
    ) -> Label:
        class_id, *values = map(to_number, words[:5] if self._keypoints else words)
        if math.isnan(class_id):
            class_id, numbering = self._ids.get(words[0], math.nan), None
        if len(values) == 5 and 0 <= values[4] <= 1:  # a prediction's score
            values.pop()
        if not (len(values) == 4 or (len(values) >= 6 and len(values) % 2 == 0)):
            raise InputError(
                f"expected `class cx cy w h` or a polygon, but found {len(words)} values."
            )
        if not (math.isfinite(class_id + sum(values)) and class_id == int(class_id)):
            raise InputError(
                f"expected a whole class number and coordinates, but found '{' '.join(words)[:60]}'."
            )
        class_id = int(class_id)

        if max(values) > LARGEST_FRACTION:
            self._in_pixels.append(
                Problem(
                    path, line, f"{max(values):g} looks like pixels, not a fraction of the image."
                )
            )
            raise InputError(self._in_pixels[-1].message)
        classes = len(numbering) if numbering else self._classes
        if not 0 <= class_id < (classes or 1000):
            known = f"the classes are 0 to {classes - 1}" if classes else "no class list names it"
            self._unknown.append(
                (Problem(path, line, f"class {class_id} does not exist: {known}."), class_id)
            )
            raise InputError(self._unknown[-1][0].message)
        class_id = numbering[class_id] if numbering else class_id
        self.used.add(class_id)

        if len(values) > 4:
            x, y = values[0::2], values[1::2]
            return Label(
                class_id,
                (min(x), min(y), max(x), max(y)),
                line,
                polygons=(np.reshape(values, (-1, 2)),),
            )
        cx, cy, width, height = values
        require(width >= 0 and height >= 0, "the box has a negative width or height.")
        xyxy = (cx - width / 2, cy - height / 2, cx + width / 2, cy + height / 2)
        self._like_corners += cx < width and cy < height
        if min(xyxy) < -0.05 or max(xyxy) > 1.05:
            self._past_border += 1
            self._first_overhang = self._first_overhang or place(path, line)
        return Label(class_id, xyxy, line)

    def refuse_ruinous_mistakes(self) -> None:
        """A few bad rows are only reported. A mistake that runs through the data set stops here."""
        if 2 * len(self._in_pixels) >= max(self._rows, 1) or self._widespread(
            self._in_pixels, share=0.1, files=5
        ):
            raise InputError(
                f"{self._in_pixels[0]} {len(self._in_pixels)} of {self._rows} rows are like it. "
                "Divide x and width by the image's width, and y and height by its height."
            )
        if self._unknown:
            problems, class_ids = zip(*self._unknown, strict=True)
            if 0 not in self.used and set(class_ids) == {self._classes}:
                raise InputError(
                    f"{problems[0]} No row uses class 0, so the labels seem to count from 1. Subtract 1."
                )
            if 2 * len(problems) >= self._rows or self._widespread(problems, share=0.05, files=5):
                raise InputError(
                    f"{problems[0]} {len(problems)} of {self._rows} rows are like it. "
                    "Add the missing classes to the list of names, or correct the rows."
                )
        if self._like_corners == self._rows and 3 * self._past_border > self._rows >= 10:
            raise InputError(
                f"{self._first_overhang}: the box hangs over the border, as {self._past_border} of {self._rows} do. "
                "The rows look like corners (x1 y1 x2 y2). YOLO wants the centre and the size (cx cy w h)."
            )

    def _widespread(self, problems: Sequence[Problem], share: float, files: int) -> bool:
        return (
            len(problems) > share * self._rows
            and len({problem.path for problem in problems}) >= files
        )


def _words(row: str) -> list[str]:
    """Spaces, tabs or semicolons separate the values, and then a comma is a decimal mark. Or else commas do."""
    words = row.partition("#")[0].translate(SEPARATORS).split()
    if "," in row and (len(words) < 5 or any(word.endswith(",") for word in words)):
        words = " ".join(words).replace(",", " ").split()
    return words
