"""Decoded training images, on the training device, within a budget."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import torch

from onelook.console import note
from onelook.datasets.dataset import Sample
from onelook.errors import InputError, require
from onelook.io.images import read_for_size
from onelook.structures.boxes import Array
from onelook.structures.letterbox import GREY, fitted_size, resize

LONG_WINDOW = (
    64  # batches: enough to spread an image's uses, and few enough that the first step comes soon
)


class ImagePool:
    """An epoch needs its images one window at a time, and threads decode the next window meanwhile.

    If the budget holds every image, each is decoded once and stays. If not, they stream: each window takes
    the slots of the one before.
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        imgsz: int,
        batch: int,
        budget: int,
        device: torch.device,
        threads: int,
    ) -> None:
        self._samples, self._imgsz = samples, imgsz
        slot_bytes = 3 * (imgsz + 2) ** 2
        self.streams = budget < len(samples) * slot_bytes
        self.window = LONG_WINDOW * batch  # images
        if self.streams:
            self.window = min(
                self.window, budget // slot_bytes // 2
            )  # one is held, and one is on its way
        require(
            self.window >= batch,
            f"pool_gb cannot hold two batches. Give {2 * batch * slot_bytes / 1e9 + 0.001:.3f} or more.",
        )
        slots = self.window if self.streams else len(samples)
        self.pixels = torch.empty(
            (3, slots, imgsz + 2, imgsz + 2), dtype=torch.uint8, device=device
        )
        self.slots = np.full(len(samples), -1)  # image -> its slot, while it has one
        self._unreadable: set[int] = set()
        self._decoders = ThreadPoolExecutor(threads)
        self._decoding: dict[int, Future[Array]] = {}

    def prefetch(self, images: Array) -> None:
        for image in np.unique(images).tolist():
            if image not in self._decoding and (self.streams or self.slots[image] < 0):
                self._decoding[image] = self._decoders.submit(self._decode, self._samples[image])

    def hold(self, images: Array) -> Array:
        """Gives these images slots. Returns the same array, with others in the place of any that cannot be read."""
        self.prefetch(images)
        if self.streams:
            self.slots[:] = -1
        for position, image in enumerate(np.unique(images).tolist()):
            if self.slots[image] >= 0:
                continue
            try:
                pixels = torch.from_numpy(self._decoding.pop(image).result())
            except InputError as error:
                if image not in self._unreadable:
                    note(f"{error} Training goes on without it.")
                self._unreadable.add(image)
                continue
            self.slots[image] = slot = position if self.streams else image
            self.pixels[:, slot] = GREY
            self.pixels[:, slot, 1 : 1 + pixels.shape[1], 1 : 1 + pixels.shape[2]] = pixels
        for image in list(self._decoding):  # prefetched for a plan that has changed since
            self._decoding.pop(image).cancel()
        is_held = self.slots[images] >= 0
        require(
            is_held.any(),
            f"{self._samples[images.flat[0]].path}: neither it nor the images after it can be read.",
        )
        return np.where(is_held, images, np.resize(images[is_held], images.shape))

    def close(self) -> None:
        self._decoders.shutdown(cancel_futures=True)

    def _decode(self, sample: Sample) -> Array:
        """(3, height, width)."""
        pixels, header = read_for_size(sample.path, self._imgsz)
        require(
            header[:2] == (sample.width, sample.height),
            f"{sample.path}: its size changed during training.",
        )
        return np.ascontiguousarray(
            resize(pixels, fitted_size(*header[:2], self._imgsz)).transpose(2, 0, 1)
        )
