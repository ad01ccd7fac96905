"""One file for all detections, written as they come."""

import csv
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from onelook.structures.detections import Detections

Sink = Callable[
    [Detections, str], None
]  # takes the detections, and the name of their image or frame


@contextmanager
def csv_table(path: Path) -> Iterator[Sink]:
    with path.open(
        "x", newline="", encoding="utf-8-sig", errors="replace"
    ) as file:  # Excel needs the signature
        writer = csv.writer(file)
        writer.writerow(
            ["source", "frame", "class_id", "name", "score", "x1", "y1", "x2", "y2", "track_id"]
        )

        def write(found: Detections, _name: str) -> None:
            for row in found.to_dict()["detections"]:
                where = [_as_text(found.source or ""), found.frame]
                what = [row["class_id"], _as_text(row["name"]), row["score"]]
                writer.writerow([*where, *what, *row["xyxy"], row.get("track_id")])

        yield write


@contextmanager
def coco_results(path: Path) -> Iterator[Sink]:
    """An image's id is its name; a name that is a number, as COCO's own are, becomes that number."""
    with json_list(path) as extend:
        yield lambda found, name: extend(found.to_coco(int(name) if name.isdecimal() else name))


@contextmanager
def json_list(path: Path) -> Iterator[Callable[[list[Any]], None]]:
    """Takes the entries a few at a time: all at once, they would need many times the file's size in memory."""
    with path.open("x", encoding="utf-8") as file:
        separator = ""

        def extend(entries: list[Any]) -> None:
            nonlocal separator
            if entries:
                file.write(f"{separator}\n{json.dumps(entries)[1:-1]}")
                separator = ","

        file.write("[")
        try:
            yield extend
        finally:
            file.write("\n]\n")


def _as_text(cell: str) -> str:
    """A spreadsheet would run `=1+1` as a formula. A leading apostrophe keeps it text."""
    return (
        f"'{cell}"
        if cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r"))
        else cell
    )
