"""Collect what a data set's files say about its keypoints, and settle it in one `Skeleton`."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from onelook.datasets.dataset import Problem, Sample
from onelook.datasets.labels import to_number
from onelook.errors import InputError
from onelook.structures.boxes import Array
from onelook.structures.skeleton import MAX_KEYPOINTS, Skeleton, flip_idx_from_names


class KeypointTable:
    """All classes share one list of keypoints. Those of several lists are matched by name."""

    def __init__(self, problems: list[Problem]) -> None:
        self.dims = 3
        self._problems = problems
        self._ids: dict[str, int] = {}
        self._edges: dict[tuple[int, int], None] = {}
        self._sigmas: dict[int, float] = {}
        self._flip_idx: dict[int, int] = {}
        self._flip_source = Path()

    def __len__(self) -> int:
        return len(self._ids)

    def register(self, names: Sequence[str], source: Path) -> list[int]:
        """Return each keypoint's place in the list, and add those that are new."""
        ids = []
        for position, name in enumerate(names):
            repeats = names[:position].count(name)
            unique_name = f"{name} {repeats + 1}" if repeats else name
            ids.append(self._ids.setdefault(unique_name, len(self._ids)))
            if len(self._ids) > MAX_KEYPOINTS:
                raise InputError(f"{source}: it has over the limit of {MAX_KEYPOINTS} keypoints.")
        return ids

    def arrange(self, ids: Sequence[int], points: Array) -> Array:
        """Put one object's (len(ids), 3) keypoints in their places. The others are not labelled."""
        arranged = np.zeros((len(self), 3))
        arranged[ids] = points
        return arranged

    def add_edges(self, edges: Iterable[tuple[int, int]]) -> None:
        self._edges |= dict.fromkeys(edges)

    def add_sigmas(self, ids: Sequence[int], stated: object, source: Path) -> None:
        sigmas = [to_number(value) for value in stated] if isinstance(stated, list) else []
        if len(sigmas) != len(ids) or not all(0 < sigma < math.inf for sigma in sigmas):
            raise InputError(
                f"{source}: the OKS sigmas must be {len(ids)} positive numbers, one for each "
                "keypoint. Correct them, or remove them."
            )
        self._sigmas |= zip(ids, sigmas, strict=True)

    def add_flip_idx(self, ids: Sequence[int], stated: object, source: Path) -> None:
        """Take a stated `flip_idx`, if mirroring twice brings every keypoint back."""
        numbers = [to_number(value) for value in stated] if isinstance(stated, list) else []
        positions = range(len(ids))
        is_permutation = sorted(numbers) == list(positions)
        if is_permutation and all(numbers[int(numbers[index])] == index for index in positions):
            self._flip_idx |= {ids[index]: ids[int(numbers[index])] for index in positions}
            self._flip_source = source
            return
        message = (
            f"`flip_idx` is not used: it must hold each of 0 to {len(ids) - 1} once, with left "
            "and right keypoints naming each other."
        )
        self._problems.append(Problem(source, None, message))

    def skeleton(self) -> Skeleton | None:
        if not self._ids:
            return None
        skeleton = Skeleton(tuple(self._ids), self.dims, self._settle_flip_idx())
        if self._sigmas:
            defaults = enumerate(skeleton.oks_sigmas())
            sigmas = tuple(self._sigmas.get(index, default) for index, default in defaults)
            skeleton = replace(skeleton, sigmas=sigmas)
        return replace(skeleton, edges=tuple(self._edges))

    def complete(self, sample: Sample) -> Sample:
        """Give a sample's objects all keypoints, also those that turned up after it was read."""
        if sample.keypoints is not None and sample.keypoints.shape[1] == len(self):
            return sample
        keypoints = np.zeros((len(sample.xyxy), len(self), 3), np.float32)
        if sample.keypoints is not None:
            keypoints[:, : sample.keypoints.shape[1]] = sample.keypoints
        return replace(sample, keypoints=keypoints)

    def _settle_flip_idx(self) -> tuple[int, ...]:
        """Follow the names where they have sides. A hand-written `flip_idx` is often wrong."""
        from_names = flip_idx_from_names(list(self._ids))
        if len(self._flip_idx) < len(self):
            return from_names
        stated = tuple(self._flip_idx[index] for index in range(len(self)))
        contradicted = [
            name
            for name, index in self._ids.items()
            if from_names and from_names[index] not in (index, stated[index])
        ]
        if not contradicted:
            return stated
        message = (
            f"`flip_idx` does not swap '{contradicted[0]}' with its other side. "
            "The keypoints' names are followed instead."
        )
        self._problems.append(Problem(self._flip_source, None, message))
        return from_names
