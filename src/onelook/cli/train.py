"""`onelook train`."""

import os
from collections.abc import Sequence
from typing import Any

from onelook.console import printable
from onelook.machine import keep_freed_memory
from onelook.training.run import best_epoch
from onelook.training.train import train


def run(data: Sequence[str] = (), **options: Any) -> None:
    keep_freed_memory()
    finished = train(data[0] if len(data) == 1 else data or None, **options)
    if "LOCAL_RANK" in os.environ:  # under torchrun, the main process's progress lines say it all
        return
    best = best_epoch(finished.history)
    assert best, "the last epoch is always validated"
    print(f"Best: AP {best.ap:.3f}, AP50 {best.ap50:.3f}, at epoch {best.epoch}")
    print(printable(f"Weights: {finished.best}\nReport:  {finished.report}"))
