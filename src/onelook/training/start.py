"""`train`: from what the user asked for to a running `Trainer`."""

import os
from pathlib import Path
from typing import Any

import torch

from onelook.console import note
from onelook.datasets.dataset import Dataset
from onelook.datasets.load import Data, load_dataset
from onelook.errors import InputError, is_out_of_memory, require
from onelook.machine import keep_freed_memory
from onelook.training.loop import Callback, Trainer
from onelook.training.prepare import Prepared, new_run, resumed_run
from onelook.training.ranks import Ranks, joined, launch, under_torchrun
from onelook.training.run import Run, read_config
from onelook.training.settings import Settings

PathLike = str | os.PathLike[str]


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
    require(
        not (resume and (out or config)),
        "A resumed run keeps its own folder and settings: drop out and config.",
    )
    source = Path(resume, "config.yaml") if resume else Path(config) if config else None
    # Under torchrun only the first rank's machine needs to have the run folder.
    stored = read_config(source) if source and (not under_torchrun() or source.exists()) else {}
    devices = asked.run.device if "device" in options else str(stored.get("device", "auto"))

    with joined(devices) as ranks:
        require(ranks.device.type == "cuda" or not asked.run.triton, "triton needs an NVIDIA GPU.")
        if source and ranks.count > 1:
            stored = ranks.from_leader(lambda: read_config(source))
        data, processes = (
            data or stored.get("data"),
            ranks.count if under_torchrun() else len(devices.split(",")),
        )
        if not isinstance(data, Dataset | str | os.PathLike):
            raise InputError("Give the data set to train on, or a run to resume.")
        given = {name: value for name, value in stored.items() if name != "data"} | options
        launches = processes > ranks.count
        require(
            not (launches and on_epoch),
            "on_epoch cannot reach other processes. Start your script with torchrun.",
        )
        dataset = load_dataset(data)
        require(
            len(dataset.split("train")) >= processes, "There are more devices than training images."
        )

        def prepare() -> Prepared:
            if resume:
                prepared = resumed_run(Run(Path(resume)), given, stored, dataset)
            else:
                prepared = new_run(
                    Path(out).expanduser() if out else None, given, dataset, ranks, processes
                )
            prepared.run.write_config(str(dataset.source), prepared.settings.flat())
            for remark in (
                [] if launches else [*dataset.remarks(), _summary(prepared, dataset, ranks)]
            ):
                note(remark)
            return prepared

        prepared = ranks.from_leader(prepare)
        if launches:
            launch(prepared.run.folder, processes)
        else:
            _fit(prepared, dataset, ranks, on_epoch)
        return prepared.run


def _fit(prepared: Prepared, dataset: Dataset, ranks: Ranks, on_epoch: Callback | None) -> None:
    run, settings, model, checkpoint = prepared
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
        raise InputError(
            f"{ranks.device} ran out of memory. Lower batch ({settings.run.batch}) or pool_gb."
        ) from error
    except KeyboardInterrupt:
        if ranks.leads:
            note(f"Stopped. To go on: onelook train --resume {run.folder}")
        raise


def _summary(prepared: Prepared, dataset: Dataset, ranks: Ranks) -> str:
    run, settings = prepared.run, prepared.settings
    return (
        f"Training on {len(dataset.split('train'))} images of {len(dataset.names)} classes at {settings.run.imgsz} px, "
        f"in batches of {settings.run.batch} on {ranks.device}. Saving to {run.folder}."
    )
