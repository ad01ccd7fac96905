"""`train`: from what the user asked for to a running `Trainer`."""

import os
from pathlib import Path
from typing import Any

import torch

from onelook.core.console import note
from onelook.core.errors import InputError, is_out_of_memory, require
from onelook.core.letterbox import round_up
from onelook.core.machine import keep_freed_memory
from onelook.datasets.dataset import Dataset
from onelook.datasets.load import Data, load_dataset
from onelook.model.architecture import SCALES
from onelook.model.devices import training_dtype
from onelook.model.source import PUBLISHED
from onelook.model.weights import Model, load_model
from onelook.training.capacity import device_memory, largest_batch
from onelook.training.checkpoint import Checkpoint, load_checkpoint
from onelook.training.initial import initial_model
from onelook.training.loop import Callback, Trainer
from onelook.training.ranks import Ranks, joined, launch, under_torchrun
from onelook.training.recipe import Job, complete
from onelook.training.run import Run, claim_folder, read_config
from onelook.training.settings import Settings

PathLike = str | os.PathLike[str]
# What a resumed run may be given anew.
CHANGEABLE = ("epochs", "device", "patience", "minutes", "val_every", "pool_gb", "cuda_graph", "triton")


def train(
    data: Data | None = None,
    *,
    out: PathLike | None = None,
    resume: PathLike | None = None,
    config: PathLike | None = None,
    on_epoch: Callback | None = None,
    **options: Any,
) -> Run:
    """Trains a detector on `data`, and returns its run folder.

    `options` are the settings that `onelook train --help` lists, and overrule those in the YAML file `config`.
    `resume` goes on with the run in that folder. `on_epoch` gets each `Epoch` once it is saved.
    """
    options = {name: value for name, value in options.items() if value is not None}
    asked = Settings.from_flat(options)
    require(not (resume and (out or config)), "A resumed run keeps its own folder and settings: drop out and config.")
    source = Path(resume, "config.yaml") if resume else Path(config) if config else None
    # Under torchrun only the first rank's machine needs to have the run folder.
    stored = read_config(source) if source and (not under_torchrun() or source.exists()) else {}
    devices = asked.run.device if "device" in options else str(stored.get("device", "auto"))

    with joined(devices) as ranks:
        require(ranks.device.type == "cuda" or not asked.run.triton, "triton needs an NVIDIA GPU.")
        if source and ranks.count > 1:
            stored = ranks.from_leader(lambda: read_config(source))
        data, processes = data or stored.get("data"), ranks.count if under_torchrun() else len(devices.split(","))
        if not isinstance(data, Dataset | str | os.PathLike):
            raise InputError("Give the data set to train on, or a run to resume.")
        given = {name: value for name, value in stored.items() if name != "data"} | options
        launches = processes > ranks.count
        require(not (launches and on_epoch), "on_epoch cannot reach other processes. Start your script with torchrun.")
        dataset = load_dataset(data)
        require(len(dataset.split("train")) >= processes, "There are more devices than training images.")

        def prepare() -> tuple[Run, Settings, Model, Checkpoint | None]:
            if resume:
                prepared = _reopen(Run(Path(resume)), given, stored, dataset)
            else:
                prepared = _begin(out, given, dataset, ranks, processes)
            prepared[0].write_config(str(dataset.source), prepared[1].flat())
            for remark in [] if launches else [*dataset.remarks(), _summary(prepared[0], prepared[1], dataset, ranks)]:
                note(remark)
            return prepared

        run, settings, model, checkpoint = ranks.from_leader(prepare)
        if launches:
            launch(run.folder, processes)
        else:
            _fit(run, dataset, model, settings, ranks, checkpoint, on_epoch)
        return run


def _begin(
    out: PathLike | None, given: dict[str, Any], dataset: Dataset, ranks: Ranks, processes: int
) -> tuple[Run, Settings, Model, None]:
    asked = Settings.from_flat(given)
    model = initial_model(asked, dataset.names)
    imgsz = round_up(asked.run.imgsz or model.metadata.imgsz)
    if asked.run.imgsz not in (None, imgsz):
        note(f"The network needs a multiple of 32, so imgsz {asked.run.imgsz} becomes {imgsz}.")
    given = given | {"imgsz": imgsz}
    if asked.run.model not in (*SCALES, *PUBLISHED) and os.path.exists(asked.run.model):
        given["model"] = os.path.abspath(asked.run.model)

    memory = device_memory(ranks.device, ranks.local_count if under_torchrun() else processes)
    dtype = training_dtype(ranks.device) if asked.run.amp else torch.float32
    fitting = largest_batch(model.network, imgsz, dtype, memory / 2)
    job = Job(len(dataset.split("train")), len(dataset.split("val")), processes, fitting, memory / 1e9)
    settings = complete(given, job)

    # By default a run goes under the working directory, unless that would put it among the user's data.
    home = dataset.root.parent if Path.cwd().is_relative_to(dataset.root.resolve()) else Path()
    return claim_folder(Path(out).expanduser() if out else None, home / "runs" / "train"), settings, model, None


def _reopen(
    run: Run, given: dict[str, Any], stored: dict[str, Any], dataset: Dataset
) -> tuple[Run, Settings, Model, Checkpoint | None]:
    settings = Settings.from_flat(given)
    fixed = [name for name, value in given.items() if name not in CHANGEABLE and value != stored.get(name)]
    require(not fixed, f"A resumed run keeps its {', '.join(fixed)}. Only these can change: {', '.join(CHANGEABLE)}.")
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
        return run, settings, initial_model(settings, dataset.names), None
    model, checkpoint = load_model(run.last), load_checkpoint(run.checkpoint)
    require(
        list(model.metadata.names) == dataset.names, f"{dataset.root}: its classes have changed since {run.folder}."
    )
    done = len(checkpoint.standing.history)
    require(done <= settings.run.epochs, f"{run.folder} has already run {done} epochs. Ask for more than that.")
    return run, settings, model, checkpoint


def _fit(
    run: Run,
    dataset: Dataset,
    model: Model,
    settings: Settings,
    ranks: Ranks,
    checkpoint: Checkpoint | None,
    on_epoch: Callback | None,
) -> None:
    keep_freed_memory()
    if ranks.count > 1 or "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(ranks.threads)
    torch.backends.cudnn.benchmark = True  # shapes never change, so the search is paid for once
    try:
        trainer = Trainer(run, dataset, model, settings, ranks)
        if checkpoint:
            trainer.restore(checkpoint)
        trainer.fit(on_epoch)
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise InputError(f"{ranks.device} ran out of memory. Lower batch ({settings.run.batch}) or pool_gb.") from error
    except KeyboardInterrupt:
        if ranks.leads:
            note(f"Stopped. To go on: onelook train --resume {run.folder}")
        raise


def _summary(run: Run, settings: Settings, dataset: Dataset, ranks: Ranks) -> str:
    return (
        f"Training on {len(dataset.split('train'))} images of {len(dataset.names)} classes at {settings.run.imgsz} px, "
        f"in batches of {settings.run.batch} on {ranks.device}. Saving to {run.folder}."
    )
