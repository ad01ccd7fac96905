"""A quick look, before training, for images that are in both train and val."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from onelook.datasets.dataset import Dataset, Sample
from onelook.datasets.duplicates import NO_MATCH, best_matches, read_signatures
from onelook.errors import InputError
from onelook.io.reading import fingerprint

QUICK_BYTES = 128 << 20  # of image files that `overlap_notes` decodes


def overlap_notes(dataset: Dataset) -> list[str]:
    """Say whether val shares images with train: by path, as copies or as near-duplicates.

    Paths and exact copies are always compared in full. To keep the start of training quick, a
    large set is searched for near-duplicates only in part, and a note says so.
    """
    train = dataset.splits.get("train", [])
    val = dataset.splits.get("val", [])
    if dataset.is_held_out or not train or not val:  # the hold-out has its own notes
        return []
    size_of = {sample.path: _file_size(sample.path) for sample in [*train, *val]}
    twin_of = _exact_copies(val, train, size_of)

    unmatched = [sample for sample in val if sample.path not in twin_of]
    val_part = _spread(unmatched, size_of, QUICK_BYTES // 2)
    val_bytes = sum(size_of[sample.path] for sample in val_part)
    train_part = _spread(train, size_of, QUICK_BYTES - val_bytes) if val_part else train
    if val_part:
        matches = best_matches(read_signatures(val_part), read_signatures(train_part))
        for sample, match in zip(val_part, matches, strict=True):
            if match != NO_MATCH:
                twin_of[sample.path] = train_part[match].path

    notes = []
    if twin_of:
        example, twin = next(iter(twin_of.items()))
        likeness = "is in both" if example == twin else f"looks the same as {twin}"
        notes.append(
            f"{len(twin_of)} of the {len(val)} val images are also in train, or have a "
            f"near-duplicate there, which flatters the scores. For example, {example} {likeness}. "
            "`onelook check` lists them all."
        )
    if len(val_part) < len(unmatched) or len(train_part) < len(train):
        notes.append(
            "Only a part of this large data set was searched for look-alike images across its "
            "splits. `onelook check` searches all of it."
        )
    return notes


def _exact_copies(
    val: Sequence[Sample], train: Sequence[Sample], size_of: dict[Path, int]
) -> dict[Path, Path]:
    """Map each val image that is also in train, by path or byte for byte, to its twin there."""
    train_paths = dict.fromkeys(sample.path for sample in train)
    twin_of = {sample.path: sample.path for sample in val if sample.path in train_paths}
    others = [sample.path for sample in val if sample.path not in train_paths]

    # Each test is dearer than the one before, and is put only to the files that passed that.
    candidates = list(train_paths)
    for key in (size_of.__getitem__, _middle_bytes, _content_hash):
        key_of = {path: key(path) for path in [*others, *candidates]}
        shared = {key_of[path] for path in others} & {key_of[path] for path in candidates}
        others = [path for path in others if key_of[path] in shared]
        candidates = [path for path in candidates if key_of[path] in shared]
    original = {key_of[path]: path for path in candidates}
    return twin_of | {path: original[key_of[path]] for path in others}


def _file_size(path: Path) -> int:
    with suppress(OSError):
        return os.path.getsize(path)
    return 0


def _middle_bytes(path: Path) -> object:
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(size // 2)
        return size, file.read(64)
    return path  # an unreadable file equals no other


def _content_hash(path: Path) -> object:
    with suppress(InputError):
        return fingerprint(path)
    return path


def _spread(samples: Sequence[Sample], size_of: dict[Path, int], budget: int) -> Sequence[Sample]:
    """Choose evenly spaced samples whose files have about `budget` bytes together."""
    total = sum(size_of[sample.path] for sample in samples)
    if total <= budget:
        return samples
    count = max(1, len(samples) * budget // total)
    return [samples[index * len(samples) // count] for index in range(count)]
