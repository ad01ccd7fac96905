"""The one rule that fills in what the user left open, from the size of the data and the length of the run."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from onelook.errors import require
from onelook.models.spec import SCALES
from onelook.training.settings import Settings


class Job(NamedTuple):
    train_images: int
    val_images: int
    ranks: int
    largest_batch: int  # that fits one device's memory
    memory_gb: float  # of one device


def complete(given: Mapping[str, Any], job: Job) -> Settings:
    run = Settings.from_flat(given).run
    batch = run.batch or _batch(run.epochs, run.recipe, job)
    require(
        batch % job.ranks == 0, f"batch must be a multiple of the number of devices, {job.ranks}."
    )
    values: dict[str, Any] = {
        "batch": batch,
        "pool_gb": round(job.memory_gb / 4, 2),
        # A validated image costs about a third of a trained one; this keeps validation near 4% of the run.
        "val_every": 1
        if run.patience
        else max(1, min(10, math.ceil(8 * job.val_images / job.train_images))),
    }
    if run.recipe == "auto":
        values |= _auto(run.epochs, batch, job.train_images, fine_tuning=run.model not in SCALES)
        if (
            given.get("optimizer") == "sgd"
        ):  # Muon's numbers mean nothing to SGD, so it gets the published ones
            values |= dict.fromkeys(("lr", "momentum", "weight_decay"))
    elif given.get("optimizer") == "muon":
        auto = _auto(run.epochs, batch, job.train_images, fine_tuning=run.model not in SCALES)
        values |= {name: auto[name] for name in ("lr", "momentum", "weight_decay")}
    return Settings.from_flat(
        values | {name: value for name, value in given.items() if value is not None}
    )


def _batch(epochs: int, recipe: str, job: Job) -> int:
    """A short run needs many small steps; a long one can afford large ones, which keep a GPU busy."""
    wanted = (
        2 ** round(math.log2(math.sqrt(job.train_images * epochs) / 12)) if recipe == "auto" else 64
    )
    wanted = min(max(8, min(wanted, 64)), job.train_images)
    return max(1, min(wanted // job.ranks, job.largest_batch)) * job.ranks


def _auto(epochs: int, batch: int, images: int, fine_tuning: bool) -> dict[str, Any]:
    steps_per_epoch = math.ceil(images / batch)
    steps = epochs * steps_per_epoch
    # 0 up to 30 passes over the data, 1 from 300: the more often an image is seen, the more it has to change.
    repetition = min(1.0, max(0.0, math.log10(epochs / 30)))
    # The shorter the run, the further each step has to go. A run is not short if it sees its data 30 times.
    haste = min(2.0, min(1700 / steps, max(1.0, 30 / epochs)) ** 0.35)
    lr = 0.0065 * (batch / 8) ** 0.25 * haste
    return {
        "optimizer": "muon",
        "lr": _rounded(lr / 10 if fine_tuning else lr),
        "hold": 0.5,
        "final_lr": 0.1,
        "momentum": 0.9,
        "weight_decay": _rounded(0.1 * min(1.0, haste) ** 0.5),
        "warmup_epochs": _rounded(
            min(3, max(0.03 * steps, min(30, 0.2 * steps)) / steps_per_epoch)
        ),
        "ema_window": 0.06,
        "norm_momentum": 0.25,
        "close_mosaic": min(10, epochs // 20)
        if epochs >= 100
        else 0,  # a shorter run only loses by it
        "focus": 1.0,
        "balance": 0.5,
        "scale": _rounded(0.4 + 0.1 * repetition),
        "hsv_s": _rounded(0.4 + 0.3 * repetition),
        "hsv_v": _rounded(0.3 + 0.1 * repetition),
        "cls": 1.0,
        "reach": True,
        "tiny": 8.0,
    }


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")
