"""The batches of an epoch. Each is a function of (seed, rank, epoch, step), and of nothing else."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from onelook.augment.labels import TILES, Labels, LabelTable
from onelook.augment.plan import Plan, draw_plan, views_per_image
from onelook.augment.render import render_features
from onelook.augment.settings import AugmentSettings
from onelook.losses.assigner import Targets
from onelook.models.spec import ModelSpec
from onelook.structures.boxes import Array
from onelook.tasks import Task
from onelook.training.pool import LONG_WINDOW, ImagePool
from onelook.training.sizes import SizeSchedule

MIN_BUCKET = 32

Renderer = Callable[[Tensor, Plan], Tensor]  # from a pool's pixels to a batch of images


class Batch(NamedTuple):
    """One step's input. It holds no pixels: the step renders them from the plans."""

    plans: list[Plan]  # for the labelled images, then for the unlabelled ones if there are any
    targets: Targets

    @property
    def num_labelled(self) -> int:
        return len(self.plans[0].blend)


class Sampler:
    """Chooses which images of one pool each step shows, and plans their augmentation."""

    def __init__(
        self, pool: ImagePool, table: LabelTable, batch_size: int, steps: int, seed: tuple[int, ...]
    ) -> None:
        self.pool = pool
        self._table = table
        self._batch_size = batch_size
        self._steps = steps  # in an epoch
        self._seed = seed

    def epoch(
        self, epoch: int, settings: AugmentSettings, sizes: list[int]
    ) -> Iterator[tuple[Plan, Labels]]:
        """Yield each step's plan, for a batch whose side is that step's entry in `sizes`."""
        windows = self._windows(epoch, settings)
        next_windows = [*windows[1:], self._windows(epoch + 1, settings)[0]]
        step = 0
        for window, next_window in zip(windows, next_windows, strict=True):
            window = self.pool.hold(window)
            self.pool.prefetch(next_window)
            for images in window:
                rng = np.random.default_rng([*self._seed, epoch, step + 1])
                yield self._plan(rng, images, settings, sizes[step])
                step += 1

    def preview(self, settings: AugmentSettings, count: int) -> tuple[Plan, Labels]:
        """Plan at most `count` images, to look at."""
        first_step = self._windows(0, settings)[0][0]
        images = self.pool.hold(first_step)[: count * views_per_image(settings)]
        return self._plan(np.random.default_rng(self._seed), images, settings, self._table.imgsz)

    def _plan(
        self, rng: np.random.Generator, images: Array, settings: AugmentSettings, size: int
    ) -> tuple[Plan, Labels]:
        plan, labels = draw_plan(rng, images, self._table, settings, size)
        slots = torch.from_numpy(self.pool.slot_of[images])
        return plan._replace(images=slots), labels

    def _windows(self, epoch: int, settings: AugmentSettings) -> list[Array]:
        """Choose every tile's image for an epoch, as arrays (steps, V, 4) that each fit the pool.

        Each image is the first tile of one mosaic, and the other three are drawn at random. The
        last batch is filled up from the first, so that all batches have one shape.
        """
        rng = np.random.default_rng([*self._seed, epoch, 0])
        weights = self._table.image_weights
        first_tiles = np.resize(rng.permutation(len(weights)), (self._steps, self._batch_size))
        num_views = self._batch_size * views_per_image(settings)

        def with_partners(first_tiles: Array, partners: Array) -> Array:
            probabilities = weights[partners] / weights[partners].sum()
            images = rng.choice(partners, (len(first_tiles), num_views, TILES), p=probabilities)
            images[:, : self._batch_size, 0] = first_tiles
            return images if settings.mosaic else images[..., :1].repeat(TILES, axis=2)

        def split(per_step: Array, images_per_step: int) -> list[Array]:
            steps_per_window = max(1, self.pool.window // images_per_step)
            return np.array_split(per_step, math.ceil(self._steps / steps_per_window))

        # Partners from the window itself cost no extra decoding. But in a short window the same
        # few images would fill step after step, which costs accuracy. So there they come from the
        # whole data set, as they do without streaming, unless even one step's would not fit.
        is_long = self.pool.window >= LONG_WINDOW * self._batch_size
        fits_one_step = self.pool.window >= TILES * num_views
        if self.pool.streams and (is_long or not fits_one_step):
            windows = split(first_tiles, self._batch_size)
            return [with_partners(window, window.ravel()) for window in windows]
        return split(with_partners(first_tiles, np.arange(len(weights))), TILES * num_views)


class Loader:
    """Plans batches on the host, and renders them on the device.

    The first sampler is for the labelled images. A second is for unlabelled ones.
    `agree_on_count` turns a batch's number of objects into the one that it is padded for.
    """

    def __init__(
        self,
        samplers: list[Sampler],
        task: Task,
        spec: ModelSpec,
        sizes: SizeSchedule,
        seed: int,
        render: Renderer,
        agree_on_count: Callable[[int], int] = int,
    ) -> None:
        self._render = render
        self._agree_on_count = agree_on_count
        self.steps = sizes.steps  # in an epoch
        self.sizes = sizes
        self._samplers = samplers
        self._task = task
        self._spec = spec
        self._seed = seed

    def epoch(self, epoch: int, settings: AugmentSettings) -> Iterator[Batch]:
        sizes = self.sizes.of_epoch(epoch)
        streams = [sampler.epoch(epoch, settings, sizes) for sampler in self._samplers]
        rng = np.random.default_rng([self._seed, epoch, 1])
        for (plan, labels), *unlabelled in zip(*streams, strict=True):
            plans = [plan, *(plan for plan, _ in unlabelled)]
            length = bucket(self._agree_on_count(len(labels.xyxy)))
            yield Batch(plans, self._task.make_targets(labels, length, rng))

    def render_images(self, batch: Batch) -> Tensor:
        """Return (B, 3, size, size) in 0..1, and below them as many unlabelled images, if any."""
        pairs = zip(self._samplers, batch.plans, strict=True)
        parts = [self._render(sampler.pool.pixels, plan) for sampler, plan in pairs]
        return parts[0] if len(parts) == 1 else torch.cat(parts)

    def render_features(self, batch: Batch) -> Tensor:
        """Return the teacher's features for the same images, at P4's stride."""
        parts = [
            render_features(sampler.pool.features, plan, self._spec.imgsz, self._spec.strides[1])
            for sampler, plan in zip(self._samplers, batch.plans, strict=True)
        ]
        return torch.cat(parts)

    def preview(self, settings: AugmentSettings, count: int = 8) -> tuple[Array, Labels]:
        """Render a few labelled images to look at: (count, imgsz, imgsz, 3) uint8."""
        pixels = self._samplers[0].pool.pixels
        plan, labels = self._samplers[0].preview(settings, count)
        images = self._render(pixels, Plan(*(tensor.to(pixels.device) for tensor in plan))).float()
        return (images * 255).round().byte().permute(0, 2, 3, 1).cpu().numpy(), labels

    def close(self) -> None:
        for sampler in self._samplers:
            sampler.pool.close()


def bucket(count: int) -> int:
    """Round a number of boxes up to 32, 48, 64, 96, 128, ..., so that a run sees few shapes."""
    if count <= MIN_BUCKET:
        return MIN_BUCKET
    power_of_two = 1 << (count - 1).bit_length()
    three_quarters = power_of_two * 3 // 4
    return three_quarters if count <= three_quarters else power_of_two
