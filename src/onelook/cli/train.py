"""`onelook train`."""

import os
from typing import Any

from onelook.console import printable
from onelook.training.start import train


def run(**options: Any) -> None:
    finished = train(**options)
    if (
        "LOCAL_RANK" not in os.environ
    ):  # under torchrun, the leading rank's progress lines say it all
        best = max(finished.history, key=lambda epoch: (epoch.ap or 0, epoch.epoch))
        print(f"Best: AP {best.ap:.3f}, AP50 {best.ap50:.3f}, at epoch {best.epoch}")
        print(printable(f"Weights: {finished.best}\nReport:  {finished.report}"))
