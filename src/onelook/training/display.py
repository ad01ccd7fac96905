"""Progress for people: a bar in the terminal, a line for each epoch, and TensorBoard logs if it is installed."""

import os
import time
from contextlib import ExitStack
from dataclasses import asdict
from datetime import timedelta
from importlib.util import find_spec
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from onelook.training.run import Epoch


class Display(ExitStack):
    def __init__(self, folder: Path, epochs: int, done: int) -> None:
        super().__init__()
        self._epochs, self._start, self._left, self._ap = epochs, (0.0, -1.0), "?", ""
        console = Console(stderr=True, highlight=False, markup=False, soft_wrap=True)
        columns = (BarColumn(None), TextColumn("{task.description}", markup=False))
        self._bar = Progress(
            *columns, console=console, transient=True, disable=not console.is_interactive
        )
        self._task = self.enter_context(self._bar).add_task("decoding images", total=1)
        self._board = None
        if find_spec("tensorboard"):
            from torch.utils.tensorboard import SummaryWriter

            self._board = self.enter_context(
                SummaryWriter(os.fspath(folder / "tensorboard"), purge_step=done + 1)
            )

    def step(self, epoch: int, progress: float, losses: list[float] | None) -> None:
        if self._start[1] < 0:
            self._start = (time.monotonic(), progress)
        elif progress > self._start[1]:
            pace = (time.monotonic() - self._start[0]) / (progress - self._start[1])
            self._left = str(timedelta(seconds=round(pace * (1 - progress))))
        if losses:
            self._bar.update(
                self._task, completed=progress, description=self._line(epoch, losses, self._ap)
            )

    def epoch(self, row: Epoch) -> None:
        ap = "" if row.ap is None else f"AP {row.ap:.3f}  AP50 {row.ap50:.3f}  "
        self._ap = (
            self._ap if row.ap is None else f"AP {row.ap:.3f}  "
        )  # short, so that the bar fits 80 columns
        self._bar.console.print(
            self._line(row.epoch, [row.box_loss, row.class_loss, row.dfl_loss], ap)
        )
        if self._board:
            for name, value in asdict(row).items():
                if value is not None and name != "epoch":
                    self._board.add_scalar(name, value, row.epoch)

    def _line(self, epoch: int, losses: list[float], ap: str) -> str:
        terms = "box {:.2f}  cls {:.2f}  dfl {:.2f}".format(*losses)
        return f"epoch {epoch}/{self._epochs}  {terms}  {ap}{self._left} left"
