"""Decoded training images, on the training device, within a budget of memory."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from onelook.augment.render import FeatureMaps
from onelook.console import note
from onelook.datasets.dataset import Sample
from onelook.errors import InputError, require
from onelook.io.images import read_for_size
from onelook.losses.distillation import FEATURE_CHANNELS
from onelook.structures.boxes import Array
from onelook.structures.letterbox import GREY, fitted_size, resize
from onelook.training.features import TeacherFeatures

# In batches: enough to spread an image's uses, and few enough that the first step comes soon.
LONG_WINDOW = 64


class Decoded(NamedTuple):
    pixels: Tensor  # (height, width, 3) uint8, with the long side at imgsz
    features: Tensor | None  # (rows, columns, channels) int8, if there is a teacher


class ImagePool:
    """Slots for images. An epoch asks for a window of images at a time, and threads decode ahead.

    If the budget holds every image, each is decoded once and stays. If not, the images stream:
    each window takes the slots of the one before.
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        *,
        imgsz: int,
        batch_size: int,
        budget_bytes: float,
        device: torch.device,
        threads: int,
        sharpen: float = 0.0,
        teacher: TeacherFeatures | None = None,
    ) -> None:
        self._samples = samples
        self._imgsz = imgsz
        self._sharpen = sharpen
        self._teacher = teacher

        side = imgsz + 2  # with a grey border, for bilinear lookups at the edge
        cells = teacher.cells if teacher else 0
        slot_bytes = 3 * side**2 + 2 * FEATURE_CHANNELS * cells**2
        capacity = int(budget_bytes) // slot_bytes
        self.streams = capacity < len(samples)
        self.window = LONG_WINDOW * batch_size  # images
        if self.streams:
            self.window = min(self.window, capacity // 2)  # one is held, and one is on its way
        least_gb = 2 * batch_size * slot_bytes / 1e9 + 0.001
        require(
            self.window >= batch_size,
            f"pool_gb cannot hold two batches. Give at least {least_gb:.3f} for each pool: "
            "unlabelled images have one of their own.",
        )

        slots = self.window if self.streams else len(samples)
        self.pixels = torch.empty((slots, side, side, 3), dtype=torch.uint8, device=device)
        self.features = FeatureMaps(
            torch.empty((slots, cells, cells, FEATURE_CHANNELS), dtype=torch.half, device=device),
            map_sizes=torch.ones((slots, 2), device=device),
            image_sizes=torch.ones((slots, 2), device=device),
        )
        self.slot_of = np.full(len(samples), -1)  # each image's slot, while it has one

        self._decoders = ThreadPoolExecutor(threads)
        self._decoding: dict[int, Future[Decoded]] = {}
        self._unreadable: set[int] = set()

    def prefetch(self, images: Array) -> None:
        """Start decoding these images in the background."""
        for image in np.unique(images).tolist():
            is_needed = self.streams or self.slot_of[image] < 0
            if is_needed and image not in self._decoding:
                self._decoding[image] = self._decoders.submit(self._decode, self._samples[image])

    def hold(self, images: Array) -> Array:
        """Give these images slots. Returns `images`, with stand-ins for unreadable ones."""
        self.prefetch(images)
        if self.streams:
            self.slot_of[:] = -1
        for position, image in enumerate(np.unique(images).tolist()):
            if self.slot_of[image] < 0:
                self._load(image, slot=position if self.streams else image)
        for future in self._decoding.values():  # prefetched for a plan that has changed since
            future.cancel()
        self._decoding.clear()

        is_held = self.slot_of[images] >= 0
        first_path = self._samples[images.flat[0]].path
        require(is_held.any(), f"{first_path}: neither it nor the images after it can be read.")
        stand_ins = np.resize(images[is_held], images.shape)
        return np.where(is_held, images, stand_ins)

    def close(self) -> None:
        self._decoders.shutdown(cancel_futures=True)

    def _load(self, image: int, slot: int) -> None:
        """Wait for an image's decoding, and copy it into its slot."""
        try:
            decoded = self._decoding.pop(image).result()
        except InputError as error:
            if image not in self._unreadable:
                note(f"{error} Training goes on without it.")
            self._unreadable.add(image)
            return

        self.slot_of[image] = slot
        height, width = decoded.pixels.shape[:2]
        self.pixels[slot] = GREY
        _upload(decoded.pixels, self.pixels[slot, 1 : 1 + height, 1 : 1 + width])
        if self._teacher and decoded.features is not None:
            features = self._teacher.project(decoded.features)
            rows, columns = features.shape[:2]
            _upload(features, self.features.values[slot, :rows, :columns])
            _upload(torch.tensor([columns, rows]), self.features.map_sizes[slot])
            _upload(torch.tensor([width, height]), self.features.image_sizes[slot])

    def _decode(self, sample: Sample) -> Decoded:
        """Run in a decoder thread, and compute nothing with PyTorch.

        That would start a second OpenMP team. With more such threads than cores, the step's own
        go to sleep between operations, and it takes a third longer.
        """
        pixels, header = read_for_size(sample.path, self._imgsz)
        require(
            (header.width, header.height) == (sample.width, sample.height),
            f"{sample.path}: its size changed during training.",
        )
        pixels = resize(pixels, fitted_size(sample.width, sample.height, self._imgsz))
        pixels = sharpened(pixels, self._sharpen)
        features = self._teacher.source.read(sample.path) if self._teacher else None
        return Decoded(torch.from_numpy(pixels), features)


def sharpened(pixels: Array, amount: float) -> Array:
    """Return a copy in which each pixel is pushed away from its neighbours.

    The warp of augmentation reads between pixels, which blurs. Prediction has no such warp, and a
    model that knows only blurred images is worse at the sharp ones.
    """
    kernel = np.array([-amount, 1 + 2 * amount, -amount])
    return cv2.sepFilter2D(pixels, -1, kernel, kernel)


def _upload(values: Tensor, destination: Tensor) -> None:
    """Copy from the host. From pinned memory, that does not wait for a GPU's earlier work."""
    if destination.is_cuda:
        destination.copy_(values.to(destination.dtype).pin_memory(), non_blocking=True)
    else:
        destination.copy_(values)
