"""A data set as a run folder keeps it, when no path would give the same one again.

That is so for a `Dataset` from Python, which may have been filtered or edited, and for several
sets that were joined. The labels are stored. The images stay where they are.
"""

import json
import os
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import numpy as np

from onelook.datasets.dataset import Dataset, Outline, Sample
from onelook.datasets.formats.parsing import expecting, read_json
from onelook.datasets.painted import PaintedOutline
from onelook.datasets.transform import Transform
from onelook.io.writing import write_atomically
from onelook.structures.skeleton import Skeleton
from onelook.weights.storage import FORMAT_VERSION

OUTLINES = ("polygons", "crowd_polygons")


def save_snapshot(dataset: Dataset, path: Path) -> None:
    """Write the file. Its paths start from the data set's source, and so can move with that."""

    def stored_path(image: Path) -> str:
        return os.path.relpath(image, dataset.source) if dataset.source else os.path.abspath(image)

    def encode(value: object) -> object:
        if isinstance(value, Sample):
            return {entry.name: getattr(value, entry.name) for entry in fields(value)}
        if isinstance(value, np.ndarray):
            return {
                "dtype": value.dtype.name,
                "shape": value.shape,
                "values": value.ravel().tolist(),
            }
        if isinstance(value, PaintedOutline | Skeleton):
            return asdict(value)
        if isinstance(value, np.generic):
            return value.item()
        assert isinstance(value, Path)
        return stored_path(value)

    kept = ("root", "format", "names", "splits", "is_held_out", "skeleton")
    document = {"format_version": FORMAT_VERSION} | {name: getattr(dataset, name) for name in kept}
    write_atomically(path, json.dumps(document, default=encode))


def load_snapshot(path: Path, source: Path | None) -> Dataset:
    """Read what `save_snapshot` wrote, for a data set whose source is now at `source`."""

    def located(stored: str) -> Path:
        return Path(os.path.abspath(os.path.join(source or "", stored)))

    def sample(entries: dict[str, Any]) -> Sample:
        entries |= {key: _array(value) for key, value in entries.items() if isinstance(value, dict)}
        entries |= {key: tuple(map(_outline, entries[key])) for key in OUTLINES}
        entries["path"] = located(entries["path"])
        return Sample(**entries)

    document = read_json(path)
    with expecting("run", path):
        return Dataset(
            root=located(document["root"]),
            format=document["format"],
            names=document["names"],
            splits={name: list(map(sample, split)) for name, split in document["splits"].items()},
            problems=[],
            notes=[f"The images and labels are those that {path} lists."],
            source=source,
            is_held_out=document["is_held_out"],
            skeleton=document["skeleton"] and Skeleton.from_dict(document["skeleton"]),
        )


def _array(stored: dict[str, Any]) -> np.ndarray[Any, Any]:
    return np.array(stored["values"], stored["dtype"]).reshape(stored["shape"])


def _outline(stored: Any) -> Outline:
    if isinstance(stored, list):
        return tuple(map(_array, stored))
    size = tuple(stored["size"])
    origin = tuple(stored["origin"])
    return PaintedOutline(stored["counts"], size, origin, Transform(*stored["transform"]))
