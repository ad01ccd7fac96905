"""Bound the number of detections that an evaluation holds in memory.

A barely trained model with a thousand classes gives tens of thousands of detections an image.
The usual cap, on each image, makes the classes compete for its places. Rare classes have low
scores, so they lose, and their AP drops. Here each class has a cap of its own, over the whole
split. That cuts only the tail of its precision-recall curve, where precision is at most
objects / cap. While all detections together are within the sum of the caps, none is dropped.
"""

import numpy as np

from onelook.structures.boxes import Array
from onelook.structures.detections import Detections

PER_OBJECT = 100  # places that a class gets for each of its objects
PER_IMAGE = 1000  # further places for each image, which the classes share evenly
MIN_SHARE = 100  # of those, for one class


def class_caps(object_counts: Array, image_count: int, is_detected: Array) -> Array:
    """Return how many detections each class may keep, given its (C,) number of objects.

    `is_detected` is (C,) bool: whether the model can detect the class. The others need no places.
    """
    share = max(PER_IMAGE * image_count // int(is_detected.sum()), MIN_SHARE)
    return np.where(is_detected, share + PER_OBJECT * object_counts, 0)


class CappedDetections:
    """Collects detections image by image, and keeps the best of each class, up to its cap."""

    def __init__(self, caps: Array) -> None:
        self.cutoffs = np.full(len(caps), -np.inf, np.float32)  # (C,) the best score dropped
        self._caps = caps  # (C,)
        self._offered = 0  # detections so far, kept or not
        self._held = 0
        self._images: list[Detections] = []

    @property
    def is_cut(self) -> Array:
        """(C,) bool: whether each class has lost detections to its cap."""
        return self.cutoffs > -np.inf

    def add(self, found: Detections) -> None:
        """Take the next image's detections."""
        self._offered += len(found)
        has_a_chance = found.scores > self.cutoffs[found.class_ids]
        if not has_a_chance.all():
            found = found[has_a_chance]
        self._images.append(found)
        self._held += len(found)
        # Trimming sorts all that is held, so it waits until there is much to gain.
        if self._held > 1.25 * self._caps.sum():
            self._trim()

    def finish(self) -> list[Detections]:
        """Return what is kept of each image's detections."""
        if self._offered > self._caps.sum():
            self._trim()
        return self._images

    def describe(self, object_counts: Array) -> str:
        """Tell the user what was cut, and what that can cost."""
        precisions_at_cut = object_counts[self.is_cut] / self._caps[self.is_cut]  # at most
        ap_bound = precisions_at_cut.sum() / np.count_nonzero(object_counts)
        return (
            f"The cap on detections was reached for {self.is_cut.sum()} of the classes. Each keeps "
            f"its highest scores, and {self._held:,} of {self._offered:,} detections are "
            f"kept in all. That lowers AP by {ap_bound:.2g} at most. The best F1 is chosen among "
            f"thresholds above {self.cutoffs.max():.4f}, where nothing was dropped."
        )

    def _trim(self) -> None:
        """Drop what lies beyond each class's cap. Of equal scores, the earliest stay."""
        class_ids = np.concatenate([found.class_ids for found in self._images], dtype=np.int32)
        scores = np.concatenate([found.scores for found in self._images])
        counts = np.bincount(class_ids, minlength=len(self._caps))
        order = np.lexsort((-scores, class_ids))
        rows_by_class = np.split(order, np.cumsum(counts)[:-1])
        is_kept = np.ones(len(scores), bool)
        for class_id in np.flatnonzero(counts > self._caps):
            dropped = rows_by_class[class_id][self._caps[class_id] :]
            is_kept[dropped] = False
            self.cutoffs[class_id] = scores[dropped[0]]
        self._held = int(is_kept.sum())

        start = 0
        for index, found in enumerate(self._images):
            self._images[index] = found[is_kept[start : start + len(found)]]
            start += len(found)
