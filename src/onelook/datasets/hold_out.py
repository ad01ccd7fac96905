"""Choose the validation images of a data set that has no val split."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from onelook.datasets.dataset import Dataset, Sample
from onelook.datasets.duplicates import group_near_duplicates, natural_order, read_signatures
from onelook.structures.boxes import Array

HoldOut = Callable[[list[Sample]], list[bool]]  # tells for each sample whether it validates

VAL_SHARE = 0.2
VAL_SHARE_TOLERANCE = 0.1
ONE_SCENE_SHARE = 0.9  # a group with more of the images leaves too few others to validate on
ROBOFLOW_MARK = ".rf."  # as in `photo_jpg.rf.<hash>.jpg`


def hold_out_validation(dataset: Dataset, choose: HoldOut | None = None) -> Dataset:
    """Move about a fifth of the training images to "val", or those that `choose` picks."""
    samples = dataset.splits["train"]
    reason = ""
    if choose:
        is_val = choose(samples)
    else:
        is_val, reason = _choose_by_likeness(samples)

    train = [sample for sample, held in zip(samples, is_val, strict=True) if not held]
    val = [sample for sample, held in zip(samples, is_val, strict=True) if held]
    if train and val:
        note = (
            f"There is no validation split, so {len(val)} of the {len(samples)} images are held "
            f"out for it.{reason}"
        )
    else:
        train = val = samples
        note = "There are too few labelled images to hold any out, so val is the same as train."
    splits = {"train": train, "val": val}
    if "test" in dataset.splits:
        splits["test"] = dataset.splits["test"]
    return replace(dataset, splits=splits, notes=[*dataset.notes, note], is_held_out=True)


def hold_out_by_name(samples: Sequence[Sample]) -> list[bool]:
    """Choose by a hash of each file's name alone, as runs of format 1 did."""
    return _lowest_ranks(_name_ranks(samples), _has_objects(samples)).tolist()


def _choose_by_likeness(samples: list[Sample]) -> tuple[list[bool], str]:
    """Choose by name, but keep near-duplicates on one side. Also return a sentence that says so."""
    ranks = _name_ranks(samples)
    has_objects = _has_objects(samples)
    paths = [sample.path for sample in samples]
    signatures = read_signatures(samples)
    groups = group_near_duplicates(signatures, paths)
    for copies in _roboflow_copies(samples):
        groups.join(copies)

    members = groups.members()
    largest = max(members, key=lambda group: has_objects[group].sum())
    is_one_scene = has_objects[largest].sum() > ONE_SCENE_SHARE * has_objects.sum()
    if is_one_scene:
        is_val = _last_fifth(natural_order(paths), signatures.vectors, has_objects)
        return is_val.tolist(), (
            " Nearly all images look alike, so the last ones by name are taken. They are still "
            "much like those in train, which flatters the scores: add a val split of other scenes."
        )

    # A group takes the rank of its first image. One that is most of the set must train.
    look_alikes = [group for group in members if len(group) > 1 and np.ptp(ranks[group]) > 0]
    for group in look_alikes:
        is_most_of_the_set = 2 * len(group) > len(samples)
        ranks[group] = 1 if is_most_of_the_set else ranks[group[0]]
    is_val = _lowest_ranks(ranks, has_objects)
    _balance(is_val, sorted(look_alikes, key=lambda group: ranks[group[0]]), has_objects)
    return is_val.tolist(), (
        " They are chosen by file name, with near-duplicates kept together, and are the same "
        "every time."
    )


def _roboflow_copies(samples: Sequence[Sample]) -> list[list[int]]:
    """List the indices of each photo's augmented copies, which may be flipped or cropped."""
    by_photo = defaultdict(list)
    for index, sample in enumerate(samples):
        photo, mark, _ = sample.path.stem.partition(ROBOFLOW_MARK)
        if mark:
            by_photo[photo].append(index)
    return [copies for copies in by_photo.values() if len(copies) > 1]


def _name_ranks(samples: Sequence[Sample]) -> Array:
    """Hash each name to [0, 1). Roboflow's copies of a photo hash as one."""
    ranks = []
    for sample in samples:
        name = sample.path.stem.partition(ROBOFLOW_MARK)[0]
        digest = hashlib.sha256(name.encode(errors="replace")).digest()
        ranks.append(int.from_bytes(digest[:6]) / 2**48)
    return np.array(ranks)


def _has_objects(samples: Sequence[Sample]) -> Array:
    return np.array([len(sample.xyxy) > 0 for sample in samples])


def _lowest_ranks(ranks: Array, has_objects: Array) -> Array:
    """Mark the ranks below VAL_SHARE, or as near as leaves a labelled image on each side."""
    labelled = np.unique(ranks[has_objects])
    if len(labelled) < 2:
        return np.zeros(len(ranks), bool)
    limit = labelled[1] if labelled[0] >= VAL_SHARE else min(VAL_SHARE, labelled[-1])
    return ranks < limit


def _balance(is_val: Array, groups: list[list[int]], has_objects: Array) -> None:
    """Move groups across, in place, while val is far from its share, as long clips can make it."""
    wanted = VAL_SHARE * len(is_val)
    for group in groups:
        excess = is_val.sum() - wanted
        if abs(excess) <= VAL_SHARE_TOLERANCE * len(is_val):
            return
        change = -len(group) if is_val[group[0]] else len(group)
        labelled_on_its_side = has_objects[is_val == is_val[group[0]]].sum()
        leaves_labels = labelled_on_its_side > has_objects[group].sum()
        if leaves_labels and abs(excess + change) < abs(excess):
            is_val[group] = ~is_val[group]


def _last_fifth(order: list[int], vectors: Array, has_objects: Array) -> Array:
    """Mark the end of a sequence. A copy goes with its first occurrence, unless all are copies."""
    positions = np.argsort(order)
    first_position: dict[bytes, int] = {}
    for index in order:
        first_position.setdefault(vectors[index].tobytes(), positions[index])
    shared_positions = np.array([first_position[vector.tobytes()] for vector in vectors])
    if len(np.unique(shared_positions[has_objects])) > 1:
        positions = shared_positions
    labelled = np.unique(positions[has_objects])
    return positions >= labelled[-max(1, round(VAL_SHARE * len(labelled)))]
