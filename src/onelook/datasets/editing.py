"""Edit data sets in memory: rename, merge or drop classes, take a share, or join several."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from onelook.datasets.dataset import SPLITS, Dataset, Sample
from onelook.errors import require
from onelook.structures.boxes import Array
from onelook.structures.names import find_classes, match_names

Renames = Mapping[str, str] | Iterable[str]  # old name -> new name, or texts "old=new"


def rename_classes(dataset: Dataset, renames: Renames) -> Dataset:
    """Rename classes. Those that end up with one name become one class."""
    new_names = list(dataset.names)
    for old, new in _pairs(renames):
        for class_id in find_classes(old, dataset.names, str(dataset.root)):
            new_names[class_id] = new
    names = list(dict.fromkeys(new_names))
    return _renumbered(dataset, names, [names.index(name) for name in new_names])


def _pairs(renames: Renames) -> list[tuple[str, str]]:
    if isinstance(renames, Mapping):
        return list(renames.items())
    pairs = []
    for text in [renames] if isinstance(renames, str) else renames:
        old, _, new = (part.strip() for part in text.rpartition("="))
        require(old and new, f"A class is renamed with OLD=NEW, not with '{text}'.")
        pairs.append((old, new))
    return pairs


def keep_classes(dataset: Dataset, classes: Iterable[str | int] | str | int) -> Dataset:
    """Drop the objects of all other classes. An image that is left without any is background."""
    kept = find_classes(classes, dataset.names, str(dataset.root))
    new_ids = np.full(len(dataset.names), -1)
    new_ids[kept] = range(len(kept))
    return _renumbered(dataset, [dataset.names[class_id] for class_id in kept], new_ids)


def with_classes_of(dataset: Dataset, names: Sequence[str]) -> Dataset:
    """Give a data set a model's classes, in the model's order. It must have them all."""
    new_ids = match_names(dataset.names, names)
    lacking = [name for class_id, name in enumerate(names) if class_id not in new_ids]
    require(
        not lacking,
        f"{dataset.root} lacks the model's classes {', '.join(lacking)}. "
        "Give the data that the model was trained on.",
    )
    return _renumbered(dataset, list(names), new_ids)


def take_fraction(dataset: Dataset, fraction: float) -> Dataset:
    """Keep a random share of the training images. A larger share includes every smaller one."""
    samples = dataset.split("train")
    count = math.ceil(round(fraction * len(samples), 6))
    chosen = np.random.default_rng(0).permutation(len(samples))[:count]
    train = [samples[index] for index in np.sort(chosen)]
    return replace(dataset, splits={**dataset.splits, "train": train})


def combine(datasets: Sequence[Dataset]) -> Dataset:
    """Join data sets split by split. Their classes are matched by name."""
    names: list[str] = []
    for dataset in datasets:
        names += compress(dataset.names, np.less(match_names(dataset.names, names), 0))
    parts = [_renumbered(each, names, match_names(each.names, names)) for each in datasets]

    notes = [f"{each.root}: {note}" for each in datasets for note in each.notes]
    for dataset in datasets:
        known = set(match_names(dataset.names, names))
        lacking = [name for class_id, name in enumerate(names) if class_id not in known]
        if lacking:
            notes.append(
                f"{dataset.root} has no class {', '.join(lacking)}. Any such object in its images "
                "counts as background."
            )
    skeleton = datasets[0].skeleton
    if len({each.skeleton.names if each.skeleton else () for each in datasets}) > 1:
        notes.append("The data sets do not have the same keypoints, so none are used.")
        skeleton = None

    splits = {
        split: [sample for part in parts for sample in part.splits.get(split, [])]
        for split in SPLITS
    }
    return Dataset(
        root=datasets[0].root,
        format=" and ".join(dict.fromkeys(each.format for each in datasets)),
        names=names,
        splits={split: samples for split, samples in splits.items() if samples},
        problems=[problem for each in datasets for problem in each.problems],
        notes=notes,
        skeleton=skeleton,
    )


def _renumbered(dataset: Dataset, names: list[str], new_ids: Sequence[int] | Array) -> Dataset:
    """Give each class its entry in `new_ids`. Objects whose entry is -1 are dropped."""
    lookup = np.array(new_ids, np.int64)
    splits = {
        split: [_renumbered_sample(sample, lookup) for sample in samples]
        for split, samples in dataset.splits.items()
    }
    return replace(dataset, names=names, splits=splits)


def _renumbered_sample(sample: Sample, new_ids: Array) -> Sample:
    class_ids = new_ids[sample.class_ids]
    crowd_class_ids = new_ids[sample.crowd_class_ids]
    objects = class_ids >= 0
    crowds = crowd_class_ids >= 0

    def rows_of(values: Array | None, is_kept: Array) -> Array | None:
        return None if values is None else values[is_kept]

    return replace(
        sample,
        xyxy=sample.xyxy[objects],
        class_ids=class_ids[objects],
        polygons=tuple(compress(sample.polygons, objects)),
        areas=rows_of(sample.areas, objects),
        difficult=rows_of(sample.difficult, objects),
        keypoints=rows_of(sample.keypoints, objects),
        crowd_xyxy=sample.crowd_xyxy[crowds],
        crowd_class_ids=crowd_class_ids[crowds],
        crowd_polygons=tuple(compress(sample.crowd_polygons, crowds)),
        crowd_areas=rows_of(sample.crowd_areas, crowds),
    )
