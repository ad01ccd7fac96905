"""Settling a run's settings and first weights: anew, or from where it stopped."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from onelook.backends.devices import training_dtype
from onelook.console import note
from onelook.datasets.dataset import Dataset, Sample
from onelook.errors import require
from onelook.models.spec import SCALES
from onelook.models.yolov8 import YOLOv8
from onelook.options import build
from onelook.structures import boxes
from onelook.structures.letterbox import round_up
from onelook.tasks import task_named, task_of
from onelook.training.capacity import device_memory, images_per_second, largest_batch
from onelook.training.checkpoint import Checkpoint, load_checkpoint
from onelook.training.config import Config
from onelook.training.initial_model import hidden_weight_rms, initial_model
from onelook.training.recipe import Job, fill_in
from onelook.training.run import Run
from onelook.training.settings import TrainSettings
from onelook.training.teacher import DINOV2
from onelook.weights.files import load_model
from onelook.weights.hub import NAMED_MODELS, STARTER

CHANGEABLE_ON_RESUME = (
    "epochs", "device", "patience", "minutes", "val_every", "pool_gb", "cuda_graph", "triton",
    "unlabelled",
)  # fmt: skip
MIRRORING = {"fliplr": 0.0, "flipud": 0.0, "copy_paste": 0.0}  # the settings that turn it off
THIN_SIDE = 20  # px
MEASURED_IMAGES = 1000


class Start(NamedTuple):
    """What a trainer begins with."""

    settings: TrainSettings
    from_recipe: dict[str, object]  # the settings that the user left open
    model: YOLOv8
    checkpoint: Checkpoint | None = None


class Hardware(NamedTuple):
    device: torch.device
    processes: int  # in all
    local_processes: int  # on this machine


def new_start(chosen: Mapping[str, object], dataset: Dataset, hardware: Hardware) -> Start:
    """Make the first weights, and let the recipe fill in what is not in `chosen`."""
    asked = build(TrainSettings, chosen)
    defaults: dict[str, object] = {}
    if chosen.get("model") is None:
        from_scratch = asked.changes_network or asked.recipe == "reference"
        asked = replace(asked, model="n" if from_scratch else STARTER)
        defaults["model"] = asked.model
    model = initial_model(asked, dataset)
    if asked.task is None:
        defaults["task"] = model.spec.task
    if not task_of(model.spec).can_flip:
        note(
            "Images are not flipped, since nothing says which keypoints swap in a mirror. Add "
            "`flip_idx` to the data set, or name the keypoints left_... and right_..."
        )
        defaults |= MIRRORING

    imgsz = round_up(asked.imgsz or model.spec.imgsz, model.spec.max_stride)
    if asked.imgsz not in (None, imgsz):
        note(f"The network needs a multiple of 32, so imgsz {asked.imgsz} becomes {imgsz}.")
    require((asked.min_imgsz or 0) <= imgsz, f"min_imgsz must not be over imgsz, {imgsz}.")

    memory = device_memory(hardware.device, hardware.local_processes)
    dtype = training_dtype(hardware.device) if asked.amp else torch.float32
    budget = memory / 4 if asked.unlabelled else memory / 2  # those double the batch
    samples = dataset.split("train")
    boxes_per_image = sum(len(sample.xyxy) for sample in samples) / len(samples)
    job = Job(
        train_images=len(samples),
        val_images=len(dataset.split("val")),
        devices=hardware.processes,
        largest_batch=largest_batch(model, imgsz, dtype, boxes_per_image, budget),
        memory_gb=memory / 1e9,
        is_cpu=hardware.device.type == "cpu",
        task=model.spec.task,
        has_thin_rotated_boxes=task_of(model.spec).is_rotated and _are_thin(samples, imgsz),
        has_large_objects=_are_large(samples),
        weight_rms=None if asked.model in SCALES else hidden_weight_rms(model),
    )
    if asked.minutes:
        rate = images_per_second(model, imgsz, dtype, hardware.device, min(8, job.largest_batch))
        devices = 1 if hardware.device.type == "cpu" else hardware.processes  # those share cores
        job = job._replace(affordable_images=60 * asked.minutes * rate * devices)
    from_recipe = defaults | fill_in(chosen, job)
    if asked.imgsz is None:
        from_recipe["imgsz"] = imgsz

    settings = build(TrainSettings, {**chosen, **from_recipe, "imgsz": imgsz})
    return Start(_with_absolute_paths(settings), from_recipe, model)


def _are_thin(samples: Sequence[Sample], imgsz: int) -> bool:
    """Tell whether most rotated boxes have a side under THIN_SIDE, once their image is scaled."""
    short_sides = []
    for sample in samples[:: math.ceil(len(samples) / MEASURED_IMAGES)]:
        sides = np.linalg.norm(np.diff(sample.corners[:, :3], axis=1), axis=2)  # (N, 2)
        short_sides.append(sides.min(axis=1) * imgsz / max(sample.width, sample.height))
    is_thin = np.concatenate(short_sides) < THIN_SIDE
    return bool(is_thin.sum() > len(is_thin) / 2)


def _are_large(samples: Sequence[Sample]) -> bool:
    """Tell whether over a tenth of the boxes are longer than half of their image's long side."""
    is_large: list[bool] = []
    for sample in samples[:: math.ceil(len(samples) / MEASURED_IMAGES)]:
        long_sides = boxes.sides(sample.xyxy).max(axis=1)
        is_large.extend(long_sides > max(sample.width, sample.height) / 2)
    return bool(sum(is_large) > len(is_large) / 10)


def resumed_start(
    run: Run, config: Config, changes: Mapping[str, object], dataset: Dataset
) -> Start:
    """Load a run's state, with the user's `changes` to its settings."""
    stored = build(TrainSettings, config.settings)
    settings = _with_absolute_paths(build(TrainSettings, {**config.settings, **changes}))
    refused = [
        name
        for name in changes
        if name not in CHANGEABLE_ON_RESUME and getattr(settings, name) != getattr(stored, name)
    ]
    require(
        not refused,
        f"A resumed run keeps its {', '.join(refused)}. "
        f"Only these can change: {', '.join(CHANGEABLE_ON_RESUME)}.",
    )
    require(
        settings.imgsz and settings.batch and settings.pool_gb,
        f"{run.config}: this is not a file that a run wrote. To start from it, give it as config.",
    )
    for leftover in run.folder.glob(".*.partial.*"):
        leftover.unlink()

    if not run.checkpoint.exists():
        stopped_in_first_epoch = not run.metrics.exists() or len(run.history) < 2
        require(
            stopped_in_first_epoch,
            f"{run.checkpoint} is missing. Start a new run with --model {run.last}.",
        )
        start = Start(settings, config.from_recipe, initial_model(settings, dataset))
        return _grown_in_time(start, stored, epochs_done=0)

    model = load_model(run.last)
    require(
        list(model.spec.names) == dataset.names,
        f"{dataset.root}: its classes have changed since {run.folder} began.",
    )
    task = task_named(model.spec.task).of_dataset(dataset)
    require(
        task.with_head(model.spec).skeleton == model.spec.skeleton,
        f"{dataset.root}: its keypoints have changed since {run.folder} began.",
    )
    checkpoint = load_checkpoint(run.checkpoint)
    epochs_done = len(checkpoint.state.history)
    require(
        epochs_done <= settings.epochs,
        f"{run.folder} has already run {epochs_done} epochs. Ask for more than that.",
    )
    return _grown_in_time(
        Start(settings, config.from_recipe, model, checkpoint), stored, epochs_done
    )


def _grown_in_time(start: Start, stored: TrainSettings, epochs_done: int) -> Start:
    """Go to the full image size at once, if the run may now end sooner than the recipe planned."""
    settings = start.settings
    has_new_limits = (settings.patience, settings.minutes) != (stored.patience, stored.minutes)
    may_end_sooner = has_new_limits or settings.epochs < stored.epochs
    if not may_end_sooner or start.from_recipe.get("growth_epochs") != settings.growth_epochs:
        return start
    growth_epochs = min(settings.growth_epochs, float(epochs_done))
    return start._replace(
        settings=replace(settings, growth_epochs=growth_epochs),
        from_recipe={**start.from_recipe, "growth_epochs": growth_epochs},
    )


def _with_absolute_paths(settings: TrainSettings) -> TrainSettings:
    """Let the run resume from any working directory."""

    def absolute(value: object) -> str:
        path = os.path.expanduser(str(value))
        is_name = value in (*SCALES, *NAMED_MODELS, DINOV2) or not os.path.exists(path)
        return str(value) if is_name else os.path.abspath(path)

    return replace(
        settings,
        model=absolute(settings.model),
        teacher=settings.teacher and absolute(settings.teacher),
        unlabelled=settings.unlabelled and os.path.abspath(os.path.expanduser(settings.unlabelled)),
    )
