"""The labels of all training images as flat arrays, so that a whole batch is planned without a loop over images."""

from collections.abc import Sequence

import numpy as np

from onelook.datasets.dataset import Sample
from onelook.structures.boxes import Array
from onelook.structures.letterbox import fitted_size
from onelook.structures.matching import runs


class Catalogue:
    """N images holding M objects. Coordinates are pixels of the image once its long side is `imgsz`."""

    def __init__(self, samples: Sequence[Sample], imgsz: int, balance: float = 0.0) -> None:
        self.imgsz = imgsz
        self.sizes = np.array(
            [fitted_size(sample.width, sample.height, imgsz) for sample in samples]
        )  # (N, 2)
        self.counts = np.array([len(sample.xyxy) for sample in samples])  # (N,)
        self.starts = np.cumsum(self.counts) - self.counts  # (N,) each image's first object
        image = np.repeat(np.arange(len(samples)), self.counts)  # (M,)
        self._scales = (self.sizes / [(sample.width, sample.height) for sample in samples])[
            image
        ]  # (M, 2)
        self.xyxy = np.concatenate([sample.xyxy for sample in samples]) * np.tile(
            self._scales, 2
        )  # (M, 4)
        self.class_ids = np.concatenate([sample.class_ids for sample in samples])  # (M,)
        self._outlines = [
            outline for sample in samples for outline in sample.polygons or [()] * len(sample.xyxy)
        ]
        self.has_polygon = np.array([bool(outline) for outline in self._outlines], bool)  # (M,)

        # An object's weight falls with the size of its class. The floor keeps a class of two or three
        # objects from turning up in every mosaic.
        sizes = np.bincount(self.class_ids)[self.class_ids]
        self.weights = np.maximum(sizes / sizes.max(initial=1), 0.02) ** -balance  # (M,) from 1 up
        self.image_weights = np.ones(len(samples))  # (N,) that of the rarest object
        np.maximum.at(self.image_weights, image, self.weights)

    def objects_of(self, images: Array) -> tuple[Array, Array]:
        """(T,) images -> all their objects (K,), and for each, its image's position in `images` (K,)."""
        return runs(self.starts[images], self.counts[images])

    def polygons(self, index: int) -> list[Array]:
        """The parts of one object's outline, each (P, 2)."""
        return [part * self._scales[index] for part in self._outlines[index]]
