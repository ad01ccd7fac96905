"""The rule that fills in what the user left open, from the size of the data and of the run."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from onelook.errors import require
from onelook.options import build
from onelook.training.settings import TrainSettings

OF_THE_OPTIMIZER = ("lr", "adam_lr", "momentum", "weight_decay")


class Job(NamedTuple):
    """What the recipe knows besides the user's settings."""

    train_images: int
    val_images: int
    devices: int
    largest_batch: int  # that fits one device's memory
    memory_gb: float  # of one device
    weight_rms: float | None = None  # of a trained model's hidden convolutions; None from scratch
    is_cpu: bool = False  # there a step's time follows its pixels; a GPU is often not kept busy
    task: str = "detect"
    has_thin_rotated_boxes: bool = False
    has_large_objects: bool = False
    affordable_images: float = math.inf  # that a time budget lets the run see


def fill_in(chosen: Mapping[str, object], job: Job) -> dict[str, object]:
    """Return a value for each setting that the recipe governs and that is not in `chosen`."""
    asked = build(TrainSettings, chosen)
    # Under a time budget, the recipe is that of a run of the length which the budget allows.
    epochs = min(asked.epochs, max(1.0, job.affordable_images / job.train_images))
    batch = asked.batch or _batch_size(asked.recipe, epochs, job)
    require(
        batch % job.devices == 0,
        f"batch must be a multiple of the number of devices, {job.devices}.",
    )

    auto = _auto_recipe(epochs, batch, job, stretch=asked.epochs / epochs)
    reference = {name: getattr(TrainSettings, name) for name in auto}  # the declared defaults
    values = dict(auto if asked.recipe == "auto" else reference)

    # One optimizer's numbers mean nothing to the other.
    optimizer = chosen.get("optimizer") or values["optimizer"]
    for name in OF_THE_OPTIMIZER:
        values[name] = auto[name] if optimizer == "muon" else reference[name]

    if chosen.get("lr") is not None:  # then that is the one learning rate
        values["adam_lr"] = None

    if asked.patience:  # the run might end before its images have grown
        values["growth_epochs"] = 0.0

    values["batch"] = batch
    values["pool_gb"] = round(job.memory_gb / 4, 2)
    values["val_every"] = 1 if asked.patience else _epochs_between_validations(job)
    return {name: value for name, value in values.items() if chosen.get(name) is None}


def _batch_size(recipe: str, epochs: float, job: Job) -> int:
    """A short run needs many small steps. A long one can afford large ones, which suit a GPU."""
    batch = 64
    if recipe == "auto":
        images_seen = job.train_images * epochs
        power_of_two = 2 ** round(math.log2(math.sqrt(images_seen) / 12))
        batch = min(max(power_of_two, 8), 64 * job.devices)
    per_device = min(batch, job.train_images) // job.devices
    return max(1, min(per_device, job.largest_batch)) * job.devices


def _epochs_between_validations(job: Job) -> int:
    """Keep validation near 4% of the run, but validate at least every tenth epoch."""
    # An image's time there, over its time in training. A GPU waits for the host to read it.
    cost = 1 / 3 if job.is_cpu else 3
    return min(10, math.ceil(24 * cost * job.val_images / job.train_images))


def _auto_recipe(epochs: float, batch: int, job: Job, stretch: float) -> dict[str, object]:
    """`stretch` is how many of the schedule's epochs pass in one real epoch."""
    steps_per_epoch = math.ceil(job.train_images / batch)
    steps = epochs * steps_per_epoch

    # The shorter the run, the further each step has to go. A run that sees its data 30 times is
    # not short, however few its steps.
    shortness = min(1700 / steps, max(1.0, 30 / epochs))
    lr_factor = min(2.0, shortness**0.35)
    lr = 0.0065 * (batch / 8) ** 0.25 * lr_factor
    adam_lr = None
    hold = 0.5
    if job.weight_rms is None:
        # From scratch, a short run ends far from a minimum, and gains little by slowing down.
        hold = min(0.8, hold * max(1.0, lr_factor))
    else:
        # Muon's steps have one size whatever the weights, and batch norm cancels the weights' own
        # scale. So what counts is the step's size relative to theirs. Weights that SGD trained are
        # about a fifth the size of those that Muon trained.
        adam_lr = _rounded(lr / 2)
        lr *= min(0.5, 5 * job.weight_rms)

    # A small data set that is seen many times gets learned by heart, unless the weights forget.
    # Decay makes them forget within 1 / (lr * decay) steps, and that is set to a part of the run.
    memory_steps = 2 * math.sqrt(epochs) * steps_per_epoch
    risk_of_overfitting = min(1.0, max(0.0, (epochs - 30) / 30))  # shorter runs lose by it
    decay_for_memory = risk_of_overfitting * min(1.0, 1 / (max(lr, 1e-9) * memory_steps))
    weight_decay = max(0.1 * min(1.0, lr_factor) ** 0.5, decay_for_memory)

    # Small images save time, but they cost a short fine-tuning much of its AP. So that keeps at
    # least 30 epochs at the full size.
    growth_epochs = 0.5 * epochs if job.is_cpu else 0.0
    if job.weight_rms is not None:
        growth_epochs = min(growth_epochs, max(0.0, epochs - 30))

    warmup_steps = max(0.03 * steps, min(30, 0.2 * steps))

    # The more often an image is seen, the more it has to change: 0 up to 30 epochs, 1 from 300.
    repetition = min(1.0, max(0.0, math.log10(epochs / 30)))

    # A trained model learns a small set by heart even so. Blends of two images are never the same
    # twice. More decay would help as much on some sets, but it harms others.
    mixup = 0.0
    if job.weight_rms is not None and job.task == "detect":
        mixup = round(min(0.5, repetition) * decay_for_memory, 1)

    # Four tiles of about one size show more objects in a step, but they cut large ones to pieces.
    # A trained model gains nothing by it.
    mosaic_spread = 0.5
    if job.weight_rms is None and not job.has_large_objects:
        mosaic_spread = _rounded(0.25 + 0.25 * repetition)

    epochs_without_mosaic = min(10, epochs // 20) if epochs >= 100 else 0  # short runs lose by it

    values: dict[str, object] = {
        "optimizer": "muon",
        "lr": _rounded(lr),
        "adam_lr": adam_lr,
        "hold": _rounded(hold),
        "final_lr": 0.1,
        "momentum": 0.9,
        "weight_decay": _rounded(weight_decay),
        "warmup_epochs": _rounded(stretch * min(3, warmup_steps / steps_per_epoch)),
        "ema_window": 0.06,
        "norm_momentum": 0.25,
        "growth_epochs": _rounded(growth_epochs),
        "close_mosaic": round(stretch * epochs_without_mosaic),
        "mosaic_spread": mosaic_spread,
        "focus": 1.0,
        "balance": 0.5,
        "sharpen": 0.12,  # leaves warped images about as sharp as they were
        "mixup": mixup,
        "scale": _rounded(0.4 + 0.1 * repetition),
        "hsv_s": _rounded(0.4 + 0.3 * repetition),
        "hsv_v": _rounded(0.3 + 0.1 * repetition),
        "cls": 1.0,
        "reach": True,
        "tiny": 8.0,
        "pose_l1": 2.0,
    }
    if job.has_thin_rotated_boxes:
        # An error of one pixel costs these much of their IoU. So the run is spent on a close fit,
        # and it zooms out less, which would blur them. Larger objects lose by that.
        values["scale"] = _rounded(0.25 + 0.25 * repetition)
        values |= {"cls": 0.4, "tiny": 4.0, "final_lr": 0.02}
    return values


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")
