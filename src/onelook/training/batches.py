"""Which images each step sees. A batch is a function of (seed, rank, epoch, step), and of nothing else."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from onelook.augment.catalogue import Catalogue
from onelook.augment.pixels import DevicePlan, render
from onelook.augment.plan import Labels, Plan, draw_plan, views_per_sample
from onelook.augment.settings import Augmentation
from onelook.structures.boxes import Array
from onelook.training.pool import LONG_WINDOW, ImagePool

MIN_BUCKET = 32


class Batches:
    def __init__(
        self, pool: ImagePool, catalogue: Catalogue, batch: int, steps: int, seed: tuple[int, int]
    ) -> None:
        self._pool, self._catalogue, self._batch, self._steps, self._seed = (
            pool,
            catalogue,
            batch,
            steps,
            seed,
        )

    def epoch(self, epoch: int, settings: Augmentation) -> Iterator[list[Tensor]]:
        """For each step, the fields of a `DevicePlan` and then those of `Targets`, as host tensors."""
        windows, step = self._windows(epoch, settings), 0
        for window, upcoming in zip(
            windows, [*windows[1:], self._windows(epoch + 1, settings)[0]], strict=True
        ):
            held = self._pool.hold(window)
            self._pool.prefetch(upcoming)
            for tiles in held:
                step += 1
                rng = np.random.default_rng([*self._seed, epoch, step])
                yield self._tensors(*draw_plan(rng, tiles, self._catalogue, settings))

    def preview(self, settings: Augmentation, count: int = 8) -> list[tuple[Array, Array, Array]]:
        """A few augmented samples to look at: for each, RGB pixels, boxes and class ids."""
        tiles = self._pool.hold(self._windows(0, settings)[0][0])[
            : count * views_per_sample(settings)
        ]
        plan, labels = draw_plan(
            np.random.default_rng(self._seed), tiles, self._catalogue, settings
        )
        tensors = self._tensors(plan, labels)[: len(plan)]
        rendered = render(
            self._pool.pixels,
            DevicePlan(*(tensor.to(self._pool.pixels.device) for tensor in tensors)),
        )
        pixels = (rendered * 255).round().byte().permute(0, 2, 3, 1).cpu().numpy()
        own = [labels.sample == sample for sample in range(len(pixels))]
        return [
            (image, labels.xyxy[rows], labels.class_ids[rows])
            for image, rows in zip(pixels, own, strict=True)
        ]

    def _windows(self, epoch: int, settings: Augmentation) -> list[Array]:
        """The images in the epoch's tiles, as arrays (steps, V, 4) that each name no more than the pool holds.

        Every image leads one sample; the last batch is filled from the first, so that all have one shape.
        """
        rng, weights = np.random.default_rng([*self._seed, epoch, 0]), self._catalogue.image_weights
        leaders = np.resize(rng.permutation(len(weights)), (self._steps, self._batch))
        views, window = self._batch * views_per_sample(settings), self._pool.window

        def with_partners(part: Array, among: Array) -> Array:
            tiles = rng.choice(
                among, (len(part), views, 4), p=weights[among] / weights[among].sum()
            )
            tiles[:, : self._batch, 0] = part
            return tiles if settings.mosaic else tiles[..., :1].repeat(4, axis=2)

        def cut(array: Array, steps: int) -> list[Array]:
            return np.array_split(array, math.ceil(self._steps / max(1, steps)))

        # Partners from the window itself cost no extra decoding, but in a short window the same few images
        # fill step after step, which costs accuracy. Then they come from everywhere, as they do without streaming.
        if self._pool.streams and (window >= LONG_WINDOW * self._batch or window < 4 * views):
            return [
                with_partners(part, part.ravel()) for part in cut(leaders, window // self._batch)
            ]
        return cut(with_partners(leaders, np.arange(len(weights))), window // (4 * views))

    def _tensors(self, plan: Plan, labels: Labels) -> list[Tensor]:
        count = len(labels.xyxy)
        padding = (0, bucket(count) - count)
        arrays = [
            *plan._replace(
                images=self._pool.slots[plan.images], meeting=plan.meeting.astype(float)
            ),
            np.pad(labels.sample, padding),
            np.pad(labels.class_ids, padding),
            np.pad(labels.xyxy, (padding, (0, 0))),
            np.arange(bucket(count)) < count,
        ]
        return [
            torch.from_numpy(array.astype(np.float32) if array.dtype.kind == "f" else array)
            for array in arrays
        ]


def bucket(count: int) -> int:
    """The padded length of a list of boxes: 32, 48, 64, 96, 128, ... so that a run sees only a few shapes."""
    power = 1 << (max(count, MIN_BUCKET) - 1).bit_length()
    return power * 3 // 4 if MIN_BUCKET < count <= power * 3 // 4 else power
