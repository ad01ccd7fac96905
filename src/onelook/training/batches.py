"""Which images each step sees. A batch is a function of (seed, rank, epoch, step), and of nothing else."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from onelook.augment.catalogue import Catalogue
from onelook.augment.pixels import DevicePlan, render
from onelook.augment.plan import Labels, Plan, draw_plan
from onelook.augment.settings import Augmentation
from onelook.core.boxes import Array
from onelook.training.pool import ImagePool

MIN_BUCKET = 32


class Batches:
    def __init__(self, pool: ImagePool, catalogue: Catalogue, batch: int, steps: int, seed: tuple[int, int]) -> None:
        self._pool, self._catalogue, self._batch, self._steps, self._seed = pool, catalogue, batch, steps, seed

    def epoch(self, epoch: int, settings: Augmentation) -> Iterator[list[Tensor]]:
        """For each step, the fields of a `DevicePlan` and then those of `Targets`, as host tensors."""
        windows = self._windows(epoch)
        step = 0
        for (images, steps), (upcoming, _) in zip(windows, [*windows[1:], self._windows(epoch + 1)[0]], strict=True):
            readable = self._pool.hold(images)
            self._pool.prefetch(upcoming)
            # The last batch is filled from the start of the window, so that every batch has one shape.
            for leaders in np.resize(readable, (steps, self._batch)):
                rng = np.random.default_rng([*self._seed, epoch, step + 1])
                yield self._tensors(*draw_plan(rng, leaders, readable, self._catalogue, settings))
                step += 1

    def preview(self, settings: Augmentation, count: int = 8) -> list[tuple[Array, Array, Array]]:
        """A few augmented samples to look at: for each, RGB pixels, boxes and class ids."""
        images = self._pool.hold(self._windows(0)[0][0][: 4 * count])
        plan, labels = draw_plan(np.random.default_rng(self._seed), images[:count], images, self._catalogue, settings)
        tensors = self._tensors(plan, labels)[: len(plan)]
        rendered = render(self._pool.pixels, DevicePlan(*(tensor.to(self._pool.pixels.device) for tensor in tensors)))
        pixels = (rendered * 255).round().byte().permute(0, 2, 3, 1).cpu().numpy()
        own = [labels.sample == sample for sample in range(len(pixels))]
        return [(image, labels.xyxy[rows], labels.class_ids[rows]) for image, rows in zip(pixels, own, strict=True)]

    def _windows(self, epoch: int) -> list[tuple[Array, int]]:
        """The epoch's images in a random order, cut into (images, steps) that each fit the pool."""
        order = np.random.default_rng([*self._seed, epoch, 0]).permutation(len(self._catalogue.sizes))
        if len(order) <= self._pool.window:
            return [(order, self._steps)]
        most = max(1, self._pool.window // self._batch)
        parts = np.array_split(np.resize(order, (self._steps, self._batch)), math.ceil(self._steps / most))
        return [(np.array(list(dict.fromkeys(part.ravel()))[: self._pool.window]), len(part)) for part in parts]

    def _tensors(self, plan: Plan, labels: Labels) -> list[Tensor]:
        count = len(labels.xyxy)
        padding = (0, bucket(count) - count)
        arrays = [
            *plan._replace(images=self._pool.slots[plan.images], meeting=plan.meeting.astype(float)),
            np.pad(labels.sample, padding),
            np.pad(labels.class_ids, padding),
            np.pad(labels.xyxy, (padding, (0, 0))),
            np.arange(bucket(count)) < count,
        ]
        return [torch.from_numpy(array.astype(np.float32) if array.dtype.kind == "f" else array) for array in arrays]


def bucket(count: int) -> int:
    """The padded length of a list of boxes: 32, 48, 64, 96, 128, ... so that a run sees only a few shapes."""
    power = 1 << (max(count, MIN_BUCKET) - 1).bit_length()
    return power * 3 // 4 if MIN_BUCKET < count <= power * 3 // 4 else power
