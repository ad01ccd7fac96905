"""Match a model's classes to a data set's."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onelook.datasets.dataset import Dataset
from onelook.errors import InputError, require
from onelook.structures.boxes import Array
from onelook.structures.detections import Detections
from onelook.structures.matching import overlapping
from onelook.structures.names import match_names, name_key

MAX_LISTED = 20  # names in one message


class ClassMatch(NamedTuple):
    dataset_ids: Array  # for each of the model's classes, its id in the data set, or -1
    by_number: bool  # there were no names to go by


def match_classes(model_names: Sequence[str], dataset: Dataset) -> ClassMatch:
    """Match classes by name, or by number if one side has only numbers for names.

    Several of the model's classes may match one of the data set's, as "Cat" and "cat" do.
    """
    repeated = [name for name, count in Counter(dataset.names).items() if count > 1]
    require(
        not repeated,
        f"{dataset.root}: several classes have the same name ({listed(repeated)}), so their "
        "results could not be told apart. Merge them or rename them.",
    )
    dataset_ids = _match_by_name(model_names, dataset)
    if (dataset_ids >= 0).any():
        return ClassMatch(dataset_ids, by_number=False)

    has_no_names = _are_numbers(dataset.names) or _are_numbers(model_names)
    require(
        has_no_names and len(dataset.names) <= len(model_names),
        f"The model's classes ({listed(model_names)}) and those of {dataset.root} "
        f"({listed(dataset.names)}) share no name. "
        "Rename the data set's classes, or use another model.",
    )
    dataset_ids[: len(dataset.names)] = np.arange(len(dataset.names))
    return ClassMatch(dataset_ids, by_number=True)


def _match_by_name(model_names: Sequence[str], dataset: Dataset) -> Array:
    """Apply `match_names`, and settle the names that it would have to guess at or leave out."""
    dataset_ids = np.array(match_names(model_names, dataset.names))
    similar_ids = defaultdict(list)
    for dataset_id, name in enumerate(dataset.names):
        similar_ids[name_key(name)].append(dataset_id)
    exact_names = set(model_names) & set(dataset.names)

    for model_id, name in enumerate(model_names):
        similar = similar_ids[name_key(name)]
        if name in exact_names or not similar:
            continue
        unclaimed = [index for index in similar if dataset.names[index] not in exact_names]
        if len(similar) == 1:
            dataset_ids[model_id] = similar[0]
        elif len(unclaimed) != 1:
            raise InputError(
                f"{dataset.root}: the model's class '{name}' could be any of "
                f"{listed([dataset.names[index] for index in similar])}. "
                "Merge these classes, or give one of them exactly the model's name."
            )
    return dataset_ids


def _are_numbers(names: Sequence[str]) -> bool:
    return all(re.fullmatch(r"(class)?\d+", name) for name in names)


def suppress_merged(found: Detections, dataset_ids: Array, iou: float) -> Detections:
    """Finish NMS for those of a model's classes that match the same class of the data set.

    NMS kept a box for each of them, and all but the best would be false positives.
    """
    is_kept = np.ones(len(found), bool)
    model_class_counts = np.bincount(dataset_ids[dataset_ids >= 0])
    for dataset_id in np.flatnonzero(model_class_counts > 1):
        own = np.flatnonzero(dataset_ids[found.class_ids] == dataset_id)
        rows, rivals, ious = overlapping(found.xyxy[own], found.xyxy[own], iou)
        rival_is_better = rivals < rows  # detections are sorted by score
        rival_is_other_class = found.class_ids[own[rivals]] != found.class_ids[own[rows]]
        suppressed = rows[rival_is_better & rival_is_other_class & (ious > iou)]
        is_kept[own[suppressed]] = False
    return found[is_kept]


def listed(names: Sequence[str]) -> str:
    """Join class names for a message, and count those that would make it too long."""
    text = ", ".join(names[:MAX_LISTED])
    if len(names) > MAX_LISTED:
        text += f" and {len(names) - MAX_LISTED} more"
    return text
