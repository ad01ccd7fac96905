"""Settles a run's folder, settings and first weights: anew, or from where it stopped."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import torch

from onelook.backends.devices import training_dtype
from onelook.console import note
from onelook.datasets.dataset import Dataset
from onelook.errors import require
from onelook.models.spec import SCALES
from onelook.models.yolov8 import YOLOv8
from onelook.structures.letterbox import round_up
from onelook.training.capacity import device_memory, largest_batch
from onelook.training.checkpoint import Checkpoint, load_checkpoint
from onelook.training.initial import initial_model
from onelook.training.ranks import Ranks, under_torchrun
from onelook.training.recipe import Job, complete
from onelook.training.run import Run, claim_folder
from onelook.training.settings import Settings
from onelook.weights.files import load_model
from onelook.weights.hub import PUBLISHED

# What a resumed run may be given anew.
CHANGEABLE = (
    "epochs",
    "device",
    "patience",
    "minutes",
    "val_every",
    "pool_gb",
    "cuda_graph",
    "triton",
)


class Prepared(NamedTuple):
    run: Run
    settings: Settings
    model: YOLOv8
    checkpoint: Checkpoint | None = None


def new_run(
    out: Path | None, given: dict[str, Any], dataset: Dataset, ranks: Ranks, processes: int
) -> Prepared:
    """`given` are the settings that the user chose, and the recipe fills in the rest."""
    asked = Settings.from_flat(given)
    model = initial_model(asked, dataset.names)
    imgsz = round_up(asked.run.imgsz or model.spec.imgsz)
    if asked.run.imgsz not in (None, imgsz):
        note(f"The network needs a multiple of 32, so imgsz {asked.run.imgsz} becomes {imgsz}.")
    given = given | {"imgsz": imgsz}
    if asked.run.model not in (*SCALES, *PUBLISHED) and os.path.exists(asked.run.model):
        given["model"] = os.path.abspath(asked.run.model)

    memory = device_memory(ranks.device, ranks.local_count if under_torchrun() else processes)
    dtype = training_dtype(ranks.device) if asked.run.amp else torch.float32
    fitting = largest_batch(model, imgsz, dtype, memory / 2)
    job = Job(
        len(dataset.split("train")), len(dataset.split("val")), processes, fitting, memory / 1e9
    )
    settings = complete(given, job)

    # By default a run goes under the working directory, unless that would put it among the user's data.
    home = dataset.root.parent if Path.cwd().is_relative_to(dataset.root.resolve()) else Path()
    return Prepared(claim_folder(out, home / "runs" / "train"), settings, model)


def resumed_run(
    run: Run, given: dict[str, Any], stored: dict[str, Any], dataset: Dataset
) -> Prepared:
    """`stored` are the settings in the run's config.yaml, and `given` the same with the user's changes."""
    settings = Settings.from_flat(given)
    fixed = [
        name
        for name, value in given.items()
        if name not in CHANGEABLE and value != stored.get(name)
    ]
    require(
        not fixed,
        f"A resumed run keeps its {', '.join(fixed)}. Only these can change: {', '.join(CHANGEABLE)}.",
    )
    require(
        settings.run.imgsz and settings.run.batch and settings.run.pool_gb,
        f"{run.config}: this is not the file that a run wrote. To start a run from it, give it as config.",
    )
    for leftover in run.folder.glob(".*.partial.*"):
        leftover.unlink()
    if not run.checkpoint.exists():  # it was stopped in its first epoch
        require(
            not run.metrics.exists() or len(run.history) < 2,
            f"{run.checkpoint} is missing. Start a new run with --model {run.last}.",
        )
        return Prepared(run, settings, initial_model(settings, dataset.names))
    model, checkpoint = load_model(run.last), load_checkpoint(run.checkpoint)
    require(
        list(model.spec.names) == dataset.names,
        f"{dataset.root}: its classes have changed since {run.folder}.",
    )
    done = len(checkpoint.standing.history)
    require(
        done <= settings.run.epochs,
        f"{run.folder} has already run {done} epochs. Ask for more than that.",
    )
    return Prepared(run, settings, model, checkpoint)
