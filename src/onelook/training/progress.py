"""Progress for people: a bar, a line for each epoch, and TensorBoard logs if it is installed."""

import os
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from datetime import timedelta
from importlib.util import find_spec
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from onelook.training.run import Epoch

WARM_UP_SECONDS = 5  # the first steps are slow, and say nothing of the rest
WARM_UP_STEPS = 4
SECONDS_BEFORE_FORECAST = 5  # after those
LONG_RUN_SECONDS = 15 * 60


class ProgressDisplay(ExitStack):
    def __init__(self, folder: Path, epochs: int, epochs_done: int) -> None:
        super().__init__()
        self._epochs = epochs
        self._steps = 0
        self._stepped_at = 0.0
        self._warm_at = 0.0
        self._is_warm = False
        self._reference = (0.0, 0.0)  # the time and the progress from which the speed is measured
        self._seconds_left: float | None = None
        self._has_forecast = False
        self._updated = 0.0  # when the bar last was
        self._latest_ap = ""

        console = Console(stderr=True, highlight=False, markup=False, soft_wrap=True)
        self._bar = Progress(
            BarColumn(None),
            TextColumn("{task.description}", markup=False),
            console=console,
            transient=True,
            disable=not console.is_interactive,
        )
        self._task = self.enter_context(self._bar).add_task("decoding images", total=1)

        self._tensorboard = None
        if find_spec("tensorboard"):
            from torch.utils.tensorboard import SummaryWriter

            writer = SummaryWriter(os.fspath(folder / "tensorboard"), purge_step=epochs_done + 1)
            self._tensorboard = self.enter_context(writer)

    def step(
        self, epoch: int, progress: float, read_losses: Callable[[], Mapping[str, float]]
    ) -> None:
        """Show a finished step. `progress` runs from 0 to 1 over the whole run."""
        now = time.monotonic()
        self._steps += 1
        self._stepped_at = now
        if self._steps == 1:
            self._warm_at = now + WARM_UP_SECONDS
            self._reference = (now, progress)
        elif not self._is_warm and now > self._warm_at and self._steps >= WARM_UP_STEPS:
            self._is_warm = True
            self._reference = (now, progress)
        first_time, first_progress = self._reference
        if progress > first_progress:
            elapsed = now - first_time
            self._seconds_left = elapsed * (1 - progress) / (progress - first_progress)
            if self._is_warm and elapsed > SECONDS_BEFORE_FORECAST and not self._has_forecast:
                self._forecast(self._seconds_left)

        if now > self._updated + 1:  # reading the losses waits for the device, so do it rarely
            self._updated = now
            line = self._line(epoch, read_losses(), self._latest_ap)
            self._bar.update(self._task, completed=progress, description=line)

    def epoch(self, epoch: Epoch) -> None:
        """Print a finished epoch, and log it."""
        if not self._has_forecast:
            # A validation is a small part of the run, but might be most of these few seconds.
            pause = time.monotonic() - self._stepped_at
            first_time, first_progress = self._reference
            self._reference = (first_time + pause, first_progress)

        metrics = ""
        if epoch.ap is not None:
            metrics = f"AP {epoch.ap:.3f}  AP50 {epoch.ap50:.3f}  "
            self._latest_ap = f"AP {epoch.ap:.3f}  "  # short, so that the bar fits 80 columns
        cells = {column: value for column, value in epoch.to_row().items() if value is not None}
        losses = {column: value for column, value in cells.items() if column.endswith("_loss")}
        self._bar.console.print(self._line(epoch.epoch, losses, metrics))

        if self._tensorboard:
            del cells["epoch"]
            for column, value in cells.items():
                self._tensorboard.add_scalar(column.lower(), value, epoch.epoch)

    def _forecast(self, seconds: float) -> None:
        self._has_forecast = True
        if seconds < 60:
            return
        hours, minutes = divmod(round(seconds / 60), 60)
        duration = f"{hours} h {minutes} min" if hours else f"{minutes} min"
        text = f"This will take about {duration}."
        if seconds > LONG_RUN_SECONDS:
            text += " Half the --imgsz takes about a third as long, and --minutes sets a limit."
        self._bar.console.print(text)

    def _line(self, epoch: int, losses: Mapping[str, float], metrics: str) -> str:
        terms = ""
        for column, value in losses.items():
            name = column.removesuffix("_loss").replace("class", "cls")
            terms += f"{name} {value:.2f}  "
        left = "?" if self._seconds_left is None else timedelta(seconds=round(self._seconds_left))
        return f"epoch {epoch}/{self._epochs}  {terms}{metrics}{left} left"
