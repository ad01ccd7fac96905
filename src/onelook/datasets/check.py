"""`onelook check`: what a data set holds, and what in it would hurt training."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from onelook.datasets.dataset import Dataset, Problem, Sample
from onelook.datasets.load import Data, load_dataset
from onelook.errors import InputError
from onelook.io.images import read_for_size
from onelook.io.limits import check_imgsz
from onelook.io.reading import fingerprint
from onelook.machine import cores
from onelook.parallel import ordered_map
from onelook.structures.boxes import Array, sides

SMALLEST = 4  # px at imgsz: the shortest side that is learned well
SIZE_EDGES = (0, SMALLEST, 8, 16, 32, 96, 256)
# How a whole file starts and ends. One that does both is not decoded, which is what keeps the check fast.
WHOLE = ((b"\xff\xd8", b"\xff\xd9"), (b"\x89PNG", b"IEND\xaeB`\x82"))


@dataclass(frozen=True)
class Findings:
    dataset: Dataset
    imgsz: int
    objects: dict[str, dict[str, int]]  # split -> class -> count
    box_sizes: dict[str, int]  # range of the shorter side, in pixels at imgsz -> count
    problems: list[Problem]

    def to_dict(self) -> dict[str, Any]:
        splits = {
            name: {
                "images": len(samples),
                "backgrounds": sum(not len(sample.xyxy) for sample in samples),
                "objects": sum(self.objects[name].values()),
                "per_class": self.objects[name],
            }
            for name, samples in self.dataset.splits.items()
        }
        return {
            "format": self.dataset.format,
            "names": self.dataset.names,
            "splits": splits,
            "imgsz": self.imgsz,
            "box_sizes": self.box_sizes,
            "notes": self.dataset.notes,
            "problems": [
                {"path": str(item.path), "line": item.line, "message": item.message}
                for item in self.problems
            ],
        }


def check_dataset(data: Data, imgsz: int = 640) -> Findings:
    check_imgsz(imgsz)
    dataset = load_dataset(data)
    objects = {}
    for split, samples in dataset.splits.items():
        counts = np.bincount(
            np.concatenate([sample.class_ids for sample in samples]), minlength=len(dataset.names)
        )
        objects[split] = dict(zip(dataset.names, counts.tolist(), strict=True))

    samples = dataset.split("all")
    owner = np.repeat(np.arange(len(samples)), [len(sample.xyxy) for sample in samples])
    scale = np.array([imgsz / max(sample.width, sample.height) for sample in samples])
    shorter = sides(np.concatenate([sample.xyxy for sample in samples])).min(axis=1) * scale[owner]
    ranges = [f"{low}-{high}" for low, high in pairwise(SIZE_EDGES)] + [f"{SIZE_EDGES[-1]}+"]
    box_sizes = dict(
        zip(ranges, np.histogram(shorter, [*SIZE_EDGES, np.inf])[0].tolist(), strict=True)
    )

    problems = [*dataset.problems, *_file_problems(dataset), *_class_problems(dataset, objects)]
    problems += _size_problems(samples, owner, shorter, imgsz)
    return Findings(dataset, imgsz, objects, box_sizes, problems)


def _file_problems(dataset: Dataset) -> list[Problem]:
    """Images that are cut short, and images whose bytes occur in two splits."""
    entries = [
        (split, sample.path) for split, samples in dataset.splits.items() for sample in samples
    ]
    chunks = (entries[start : start + 256] for start in range(0, len(entries), 256))
    checked = ordered_map(lambda chunk: [_sketch(path) for _, path in chunk], chunks, cores())
    problems, alike = [], defaultdict(list)
    for (split, path), sketch in zip(
        entries, (sketch for chunk in checked for sketch in chunk), strict=True
    ):
        if isinstance(sketch, Problem):
            problems.append(sketch)
        else:
            alike[sketch].append((split, path))

    for group in alike.values():
        first_seen: dict[str, tuple[str, Path]] = {}
        for split, path in group if len({split for split, _ in group}) > 1 else ():
            other_split, other = first_seen.setdefault(fingerprint(path), (split, path))
            if other_split != split:
                message = f"this {split} image is a duplicate of {other} in {other_split}, which flatters the scores."
                problems.append(Problem(path, None, message))
    return problems


def _sketch(path: Path) -> tuple[int, bytes] | Problem:
    """The file's size and last bytes, which equal files share."""
    try:
        with path.open("rb", buffering=0) as file:
            head, size = file.read(4), file.seek(0, 2)
            file.seek(max(0, size - 64))
            tail = file.read()
        if not any(head.startswith(start) and tail.endswith(end) for start, end in WHOLE):
            read_for_size(path, 32)
    except OSError as error:
        return Problem(path, None, f"cannot read the image ({error.strerror}).")
    except InputError as error:
        return Problem.from_error(path, error)
    return size, tail


def _class_problems(dataset: Dataset, objects: dict[str, dict[str, int]]) -> list[Problem]:
    effects = {"train": "cannot be learned", "val": "are not measured", "test": "are not measured"}
    missing = {
        split: [name for name, count in counts.items() if not count]
        for split, counts in objects.items()
    }
    return [
        Problem(
            dataset.root,
            None,
            f"these classes are missing from {split}, and {effects[split]}: {', '.join(names)}.",
        )
        for split, names in missing.items()
        if names
    ]


def _size_problems(
    samples: list[Sample], owner: Array, shorter: Array, imgsz: int
) -> list[Problem]:
    small = shorter < SMALLEST
    if not small.any():
        return []
    message = (
        f"it has objects that are too small at imgsz {imgsz}, with a side under {SMALLEST} px; "
        f"{small.sum()} of all {len(small)} objects are. Raise imgsz if they matter."
    )
    return [Problem(samples[np.bincount(owner[small]).argmax()].path, None, message)]
