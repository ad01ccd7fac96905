"""Keeping a run's validation split the same from its start to its end."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from onelook.datasets.dataset import Dataset, Sample
from onelook.errors import InputError, require
from onelook.io import limits
from onelook.io.reading import read_text
from onelook.io.writing import write_atomically


@dataclass(frozen=True)
class HeldOut:
    """The images that a run holds out, for a data set without a val split of its own."""

    names: frozenset[str]  # paths from the folder that held all the images

    def __call__(self, samples: Sequence[Sample]) -> list[bool]:
        """Tell which samples validate. The data set may have moved, and have gained images."""
        # That folder is now the one from which the most names lead to an image.
        votes = Counter(
            length_of_folder
            for sample in samples
            for length_of_folder in range(1, len(sample.path.parts))
            if _below(sample.path, length_of_folder) in self.names
        )
        if not votes:
            require(not self.names, "None of the images that the run held out is in the data set.")
            return [False] * len(samples)
        length_of_folder, _ = votes.most_common(1)[0]
        return [_below(sample.path, length_of_folder) in self.names for sample in samples]


def _below(path: Path, length_of_folder: int) -> str:
    return "/".join(path.parts[length_of_folder:])


def save_held_out(dataset: Dataset, path: Path) -> None:
    val = dataset.split("val")
    if val is dataset.split("train"):  # too few images to hold any out
        val = []
    common_folder = os.path.commonpath([sample.path.parent for sample in dataset.split("all")])
    names = [sample.path.relative_to(common_folder).as_posix() for sample in val]
    write_atomically(path, json.dumps(names, indent=0))


def load_held_out(path: Path) -> HeldOut:
    try:
        return HeldOut(frozenset(json.loads(read_text(path, limits.JSON_BYTES))))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path}: this is no longer a list of images. Undo the edit.") from error


def fingerprint_of(samples: Sequence[Sample], with_geometry: bool = False) -> str:
    """Hash all that an AP depends on: the labels, and each image's name and size in bytes."""
    digest = hashlib.sha256()
    for sample in samples:
        digest.update(os.fsencode(sample.path.name))
        with suppress(OSError):
            digest.update(sample.path.stat().st_size.to_bytes(8))
        arrays = [sample.xyxy, sample.class_ids, sample.crowd_xyxy, sample.difficult]
        if with_geometry:
            arrays += [sample.keypoints, *(part for parts in sample.polygons for part in parts)]
        for labels in arrays:
            digest.update(b"" if labels is None else labels.tobytes())
    return digest.hexdigest()
