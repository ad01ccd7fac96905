"""Summarise a data set, and find what in it would hurt training."""

import os
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from onelook.datasets.check_geometry import geometry_problems, supported_tasks
from onelook.datasets.dataset import Dataset, Problem, Sample
from onelook.datasets.duplicates import (
    NO_MATCH,
    Signatures,
    best_matches,
    read_signatures,
)
from onelook.datasets.load import Data, load_dataset
from onelook.errors import InputError
from onelook.io.images import JPEG_END, JPEG_START, read_for_size
from onelook.io.limits import check_imgsz
from onelook.options import DEFAULT_IMGSZ
from onelook.parallel import map_in_threads
from onelook.structures.boxes import Array, sides

SMALLEST_SIDE = 4  # px at imgsz; shorter objects are not learned well
SIZE_EDGES = (0, SMALLEST_SIDE, 8, 16, 32, 96, 256)
WHOLE_FILES = ((JPEG_START, JPEG_END), (b"\x89PNG", b"IEND\xaeB`\x82"))  # their start and end


@dataclass(frozen=True)
class Findings:
    """What `check_dataset` found."""

    dataset: Dataset
    imgsz: int
    objects: dict[str, dict[str, int]]  # split -> class -> count
    box_sizes: dict[str, int]  # range of the shorter side, in pixels at imgsz -> count
    problems: list[Problem]

    def to_dict(self) -> dict[str, Any]:
        """Convert to what `check --json` prints."""
        splits = {}
        for name, samples in self.dataset.splits.items():
            splits[name] = {
                "images": len(samples),
                "backgrounds": sum(1 for sample in samples if not len(sample.xyxy)),
                "objects": sum(self.objects[name].values()),
                "per_class": self.objects[name],
            }
        problems = [
            {"path": str(problem.path), "line": problem.line, "message": problem.message}
            for problem in self.problems
        ]
        skeleton = self.dataset.skeleton
        return {
            "format": self.dataset.format,
            "names": self.dataset.names,
            "tasks": supported_tasks(self.dataset),
            "keypoints": list(skeleton.names) if skeleton else [],
            "flip_idx": list(skeleton.flip_idx) if skeleton else [],
            "splits": splits,
            "imgsz": self.imgsz,
            "box_sizes": self.box_sizes,
            "notes": self.dataset.notes,
            "problems": problems,
        }


def check_dataset(data: Data, imgsz: int = DEFAULT_IMGSZ) -> Findings:
    """Count a data set's objects, and list its problems for training at `imgsz`."""
    check_imgsz(imgsz)
    dataset = load_dataset(data)
    objects = {
        split: _count_objects(samples, dataset.names) for split, samples in dataset.splits.items()
    }

    samples = dataset.split("all")
    sample_of_box = np.repeat(np.arange(len(samples)), [len(sample.xyxy) for sample in samples])
    scales = np.array([imgsz / max(sample.width, sample.height) for sample in samples])
    xyxy = np.concatenate([sample.xyxy for sample in samples])
    shorter_sides = sides(xyxy).min(axis=1) * scales[sample_of_box]

    problems = [
        *dataset.problems,
        *_image_problems(dataset, samples),
        *_missing_classes(dataset, objects),
        *_small_objects(samples, sample_of_box, shorter_sides, imgsz),
        *geometry_problems(dataset),
    ]
    return Findings(dataset, imgsz, objects, _size_histogram(shorter_sides), problems)


def _count_objects(samples: list[Sample], names: list[str]) -> dict[str, int]:
    class_ids = np.concatenate([sample.class_ids for sample in samples])
    counts = np.bincount(class_ids, minlength=len(names))
    return dict(zip(names, counts.tolist(), strict=True))


def _size_histogram(shorter_sides: Array) -> dict[str, int]:
    ranges = [f"{low}-{high}" for low, high in pairwise(SIZE_EDGES)] + [f"{SIZE_EDGES[-1]}+"]
    counts, _ = np.histogram(shorter_sides, [*SIZE_EDGES, np.inf])
    return dict(zip(ranges, counts.tolist(), strict=True))


def _image_problems(dataset: Dataset, samples: list[Sample]) -> list[Problem]:
    """Find damaged images, and images that occur in two splits."""
    split_pairs = [("test", "train"), ("test", "val")]
    if not dataset.is_held_out:  # the hold-out has compared these, and has its own notes
        split_pairs.insert(0, ("val", "train"))
    split_pairs = [pair for pair in split_pairs if dataset.splits.keys() >= set(pair)]

    duplicates = []
    if split_pairs:
        signatures = {name: read_signatures(split) for name, split in dataset.splits.items()}
        suspects = [
            dataset.splits[name][row].path
            for name, found in signatures.items()
            for row in found.unreadable()
        ]
        for split, other_split in split_pairs:
            duplicates += _duplicates(dataset, split, other_split, signatures)
    else:
        suspects = [sample.path for sample in samples if not _ends_whole(sample.path)]
    damaged = map_in_threads(_decoding_problem, list(dict.fromkeys(suspects)))
    return [*filter(None, damaged), *duplicates]


def _ends_whole(path: Path) -> bool:
    """Tell, without decoding, whether a file ends as a whole JPEG or PNG does."""
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        head = file.read(4)
        file.seek(-8, os.SEEK_END)
        tail = file.read()
        return any(head.startswith(start) and tail.endswith(end) for start, end in WHOLE_FILES)
    return False


def _decoding_problem(path: Path) -> Problem | None:
    try:
        read_for_size(path, 32)
    except InputError as error:
        return Problem.from_error(path, error)
    return None


def _duplicates(
    dataset: Dataset, split: str, other_split: str, signatures: dict[str, Signatures]
) -> list[Problem]:
    ours = signatures[split]
    theirs = signatures[other_split]
    problems = []
    for row, match in enumerate(best_matches(ours, theirs).tolist()):
        if match == NO_MATCH:
            continue
        is_identical = np.array_equal(ours.vectors[row], theirs.vectors[match])
        kind = "duplicate" if is_identical else "near-duplicate"
        twin = dataset.splits[other_split][match].path
        message = (
            f"this {split} image is a {kind} of {twin} in {other_split}, which flatters the scores."
        )
        problems.append(Problem(dataset.splits[split][row].path, None, message))
    return problems


def _missing_classes(dataset: Dataset, objects: dict[str, dict[str, int]]) -> list[Problem]:
    problems = []
    for split, counts in objects.items():
        missing = ", ".join(name for name, count in counts.items() if not count)
        effect = "cannot be learned" if split == "train" else "are not measured"
        if missing:
            message = f"these classes are missing from {split}, and {effect}: {missing}."
            problems.append(Problem(dataset.root, None, message))
    return problems


def _small_objects(
    samples: list[Sample], sample_of_box: Array, shorter_sides: Array, imgsz: int
) -> list[Problem]:
    """Report the small objects once, at the image that has the most."""
    is_small = shorter_sides < SMALLEST_SIDE
    if not is_small.any():
        return []
    worst = samples[np.bincount(sample_of_box[is_small]).argmax()]
    message = (
        f"it has objects that are too small at imgsz {imgsz}, with a side under "
        f"{SMALLEST_SIDE} px; {is_small.sum()} of all {len(is_small)} objects are. "
        "Raise imgsz if they matter."
    )
    return [Problem(worst.path, None, message)]
