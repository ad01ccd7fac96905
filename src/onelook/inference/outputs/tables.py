"""Write all detections to one CSV or JSON file, as they come."""

import csv
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from onelook.structures.detections import Detections

CSV_COLUMNS = ("source", "frame", "class_id", "name", "score", "x1", "y1", "x2", "y2", "track_id")


@contextmanager
def csv_table(path: Path, geometry_name: str = "") -> Iterator[Callable[[Detections], None]]:
    """Yield a function that adds a row for each object of an image.

    A task's polygons, keypoints or corners get a last column, `geometry_name`, as JSON.
    """
    last_columns = [geometry_name] if geometry_name else []
    # Excel reads UTF-8 only after a byte order mark.
    with path.open("w", newline="", encoding="utf-8-sig", errors="backslashreplace") as file:
        writer = csv.writer(file)
        writer.writerow([*CSV_COLUMNS, *last_columns])

        def add(found: Detections) -> None:
            where = [_as_text(found.source or ""), found.frame]
            for entry in found.to_dict()["detections"]:
                what = [entry["class_id"], _as_text(entry["name"]), entry["score"]]
                geometry = [json.dumps(entry[column]) for column in last_columns]
                writer.writerow([*where, *what, *entry["xyxy"], entry.get("track_id"), *geometry])
            file.flush()  # a live source's run may end with a kill

        yield add


@contextmanager
def json_list(path: Path) -> Iterator[Callable[[Sequence[object]], None]]:
    """Yield a function that adds entries to a JSON list, which is closed whatever happens.

    Written all at once, the entries would need many times the file's size in memory.
    """
    with path.open("w", encoding="utf-8") as file:
        separator = ""

        def extend(entries: Sequence[object]) -> None:
            nonlocal separator
            if entries:
                without_brackets = json.dumps(entries)[1:-1]
                file.write(f"{separator}\n{without_brackets}")
                separator = ","

        file.write("[")
        try:
            yield extend
        finally:
            file.write("\n]\n")


def _as_text(cell: str) -> str:
    """Keep a spreadsheet from running a cell such as `=1+1`, with a leading apostrophe."""
    is_formula = cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r"))
    return f"'{cell}" if is_formula else cell
