"""The size at which each step's images are rendered."""

from dataclasses import dataclass

import numpy as np

from onelook.structures.boxes import Array

# The sides in the two halves of the growth, as shares of the full one. A network first learns what
# is coarse, and small images teach that as well for a fraction of the work.
GROWTH = (0.6, 0.8)
SMALLEST_GROWING_SIDE = 96  # px: below this, a step hardly gets faster
FIXED_WORK = 130**2  # the optimizer's, in pixels of an image that take as long on a CPU


@dataclass(frozen=True)
class SizeSchedule:
    imgsz: int
    min_imgsz: int  # the sizes vary at random, down to this
    growth_epochs: float
    stride: int  # all sizes are multiples of this
    steps: int  # in an epoch
    seed: int

    def of_epoch(self, epoch: int) -> list[int]:
        """Draw each step's size, the same on every rank. All sizes get an equal share of time."""
        sizes = np.arange(self.imgsz, self.min_imgsz - 1, -self.stride)
        speeds = 1 / sizes**2
        rng = np.random.default_rng([self.seed, epoch])
        drawn = rng.choice(sizes, self.steps, p=speeds / speeds.sum())
        epochs = epoch + np.arange(self.steps) / self.steps
        grown: list[int] = self._grown(drawn, epochs).tolist()
        return grown

    def shares_of_work(self, epoch: int, epochs: int) -> list[float]:
        """Estimate how much of a run's work is done after each step of one of its epochs."""
        within_epoch = np.cumsum(np.square(self.of_epoch(epoch)) + FIXED_WORK)
        start, end = self._work_until(epoch), self._work_until(epoch + 1)
        done = start + (end - start) * within_epoch / within_epoch[-1]
        shares: list[float] = (done / self._work_until(epochs)).tolist()
        return shares

    def _work_until(self, epochs: int) -> float:
        """Estimate the work of a run's first `epochs`, in a unit that only suits comparisons."""
        starts = np.linspace(0, self.growth_epochs, len(GROWTH) + 1)
        lengths = np.diff(np.append(starts, np.inf).clip(max=epochs))
        sizes = self._grown(np.full(len(starts), self.imgsz), starts)
        return float(lengths @ (sizes**2 + FIXED_WORK))

    def _grown(self, full_sizes: Array, epochs: Array) -> Array:
        """Shrink each size as befits the number of epochs that have passed."""
        phase_ends = np.linspace(0, self.growth_epochs, len(GROWTH) + 1)[1:]
        shares = np.array([*GROWTH, 1])[np.searchsorted(phase_ends, epochs, side="right")]
        sizes = np.round(full_sizes * shares / self.stride).astype(int) * self.stride
        return np.clip(sizes, SMALLEST_GROWING_SIDE, full_sizes)
