"""Decoded training images, on the training device, within a budget."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import torch

from onelook.core.boxes import Array
from onelook.core.console import note
from onelook.core.errors import InputError, require
from onelook.core.images import read_for_size
from onelook.core.letterbox import GREY, fitted_size, resize
from onelook.datasets.dataset import Sample

MAX_WINDOW = 1024  # images; enough partners for mosaics, and few enough that the first step comes soon
MIN_WINDOW = 4


class ImagePool:
    """An epoch walks through the images one window at a time, and mosaic partners come from the same window.

    Threads decode the next window meanwhile. If the budget holds every image, each is decoded once and stays;
    if not, each window takes the slots of the one before.
    """

    def __init__(self, samples: Sequence[Sample], imgsz: int, budget: int, device: torch.device, threads: int) -> None:
        self._samples, self._imgsz = samples, imgsz
        slot_bytes = 3 * (imgsz + 2) ** 2
        capacity = budget // slot_bytes
        self._keeps_all = capacity >= len(samples)
        self.window = min(MAX_WINDOW, len(samples) if self._keeps_all else capacity // 2)  # one held, one on its way
        require(
            self._keeps_all or self.window >= MIN_WINDOW,
            f"pool_gb is too small for imgsz {imgsz}. Give at least {2 * MIN_WINDOW * slot_bytes / 1e9 + 0.001:.3f}.",
        )
        slots = len(samples) if self._keeps_all else self.window
        self.pixels = torch.empty((3, slots, imgsz + 2, imgsz + 2), dtype=torch.uint8, device=device)
        self.slots = np.full(len(samples), -1)  # image -> its slot, while it has one
        self.unreadable: set[int] = set()
        self._decoders = ThreadPoolExecutor(threads)
        self._decoding: dict[int, Future[Array]] = {}

    def prefetch(self, images: Array) -> None:
        for image in images.tolist():
            if image not in self._decoding and not (self._keeps_all and self.slots[image] >= 0):
                self._decoding[image] = self._decoders.submit(self._decode, self._samples[image])

    def hold(self, images: Array) -> Array:
        """Makes sure that these images have slots. Returns those that could be read."""
        self.prefetch(images)
        if not self._keeps_all:
            self.slots[:] = -1
        for position, image in enumerate(images.tolist()):
            if self.slots[image] >= 0:
                continue
            try:
                pixels = torch.from_numpy(self._decoding.pop(image).result())
            except InputError as error:
                if image not in self.unreadable:
                    note(f"{error} Training goes on without it.")
                self.unreadable.add(image)
                continue
            self.slots[image] = slot = image if self._keeps_all else position
            self.pixels[:, slot] = GREY
            self.pixels[:, slot, 1 : 1 + pixels.shape[1], 1 : 1 + pixels.shape[2]] = pixels
        readable = images[self.slots[images] >= 0]
        require(len(readable), f"{self._samples[images[0]].path}: neither it nor the images after it can be read.")
        return readable

    def close(self) -> None:
        self._decoders.shutdown(cancel_futures=True)

    def _decode(self, sample: Sample) -> Array:
        """(3, height, width)."""
        pixels, header = read_for_size(sample.path, self._imgsz)
        require(header[:2] == (sample.width, sample.height), f"{sample.path}: its size changed during training.")
        return np.ascontiguousarray(resize(pixels, fitted_size(*header[:2], self._imgsz)).transpose(2, 0, 1))
