"""`train`: from what the user asked for to a running `Trainer`."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path

import torch

from onelook.backends.devices import require_triton
from onelook.console import note
from onelook.datasets.check_geometry import supported_tasks
from onelook.datasets.dataset import Dataset
from onelook.datasets.load import Data
from onelook.datasets.overlap import overlap_notes
from onelook.errors import InputError, is_out_of_memory, require
from onelook.io.writing import mark_as_output
from onelook.machine import reserved_heap
from onelook.options import PathLike, build, options_of, refuse_unknown, takes_fields_of
from onelook.training.config import Config, read_config, write_config
from onelook.training.data import TrainingData, load_unlabelled
from onelook.training.distributed import World, join_world, launch, under_torchrun
from onelook.training.initial_model import task_to_train
from onelook.training.prepare import Hardware, Start, new_start, resumed_start
from onelook.training.run import Run, locked, make_run_folder, remove_run, require_empty
from onelook.training.run_data import load_run_data
from onelook.training.settings import TrainSettings
from onelook.training.teacher import model_to_mimic, open_teacher
from onelook.training.threads import torch_threads
from onelook.training.trainer import EpochCallback, Trainer


@dataclass(frozen=True)
class TrainArguments(TrainSettings):
    """The arguments of `train`."""

    data: Data | None = None
    _: KW_ONLY
    out: PathLike | None = None  # the run folder
    overwrite: bool = False  # replace an earlier run in that folder
    resume: PathLike | None = None  # a run folder to go on with
    config: PathLike | None = None  # a YAML file of settings, which keywords overrule
    on_epoch: EpochCallback | None = None  # gets each `Epoch` once it is saved


@takes_fields_of(TrainArguments)
def train(data: Data | None = None, **keywords: object) -> Run:
    """Train a detector on `data`, and return its run folder.

    Every option of `onelook train` is a keyword. The recipe fills in those that are left out.
    """
    refuse_unknown(keywords, TrainArguments)
    arguments = build(TrainArguments, {"data": data, **keywords})
    require(
        not (arguments.resume and (arguments.out or arguments.config or arguments.overwrite)),
        "A resumed run keeps its own folder and settings: drop out, config and overwrite.",
    )
    given = {
        entry.name: getattr(arguments, entry.name)
        for entry in options_of(TrainSettings)
        if keywords.get(entry.name) is not None
    }
    config = _read_config(arguments, given)
    device_names = str({**config.settings, **given}.get("device") or "auto").split(",")

    with join_world([name.strip() for name in device_names]) as world, ExitStack() as lock:
        if world.size > 1:
            config = world.from_main(lambda: config)
            hardware = Hardware(world.device, world.size, world.local_size)
        else:
            hardware = Hardware(world.device, len(device_names), len(device_names))
        needs_launch = hardware.processes > world.size
        require(world.device.type == "cuda" or not arguments.triton, "triton needs an NVIDIA GPU.")
        require(
            not (needs_launch and arguments.on_epoch),
            "on_epoch cannot reach other processes. Start your script with torchrun.",
        )
        if arguments.resume:
            resumed = Run(Path(arguments.resume).expanduser())
            world.from_main(lambda: lock.enter_context(locked(resumed)))
            chosen = {"task": "detect", **config.settings}  # format 1 had no other task
        else:
            chosen = config.chosen() | given

        asked = build(TrainSettings, chosen)
        task = world.from_main(lambda: task_to_train(asked))
        run_data = load_run_data(
            arguments.data,
            config,
            task,
            _earlier_run(arguments, config),
            bool(arguments.resume),
            world,
        )
        dataset = run_data.selected(asked)
        require(
            len(dataset.split("train")) >= hardware.processes,
            "There are more devices than training images.",
        )
        if arguments.resume:
            start = world.from_main(lambda: resumed_start(resumed, config, given, dataset))
        else:
            start = world.from_main(lambda: new_start(chosen, dataset, hardware))
        training_data = _with_teacher(dataset, start.settings, world)
        if start.settings.mimic:  # a teacher that does not fit is refused before a folder is made
            model_to_mimic(training_data.teacher, start.model.spec)

        def open_run() -> Run:
            run = resumed if arguments.resume else _create_run(arguments, start, dataset, lock)
            run_data.save_in(run)
            write_config(run, dataset.source, start.settings, start.from_recipe)
            mark_as_output(run.folder, "*")
            return run

        run = world.from_main(open_run)
        if needs_launch:
            lock.close()  # the main one of the new processes takes it
            launch(run.folder, hardware.processes)
        else:
            _fit(run, training_data, start, world, arguments.on_epoch)
        return run


def _read_config(arguments: TrainArguments, given: Mapping[str, object]) -> Config:
    if arguments.resume:
        path = Run(Path(arguments.resume).expanduser()).config
    elif arguments.config:
        path = Path(arguments.config).expanduser()
    else:
        return Config()
    if under_torchrun() and os.environ.get("RANK") != "0" and not path.exists():
        return Config()  # only the main process's machine needs to have the file

    overridden = [*given, "data"] if arguments.data else given
    config = read_config(path, overridden)
    refuse_unknown(config.settings, TrainSettings)
    return config


def _earlier_run(arguments: TrainArguments, config: Config) -> Run | None:
    """Find the run that is resumed, or the one that wrote the config file."""
    if arguments.resume:
        return Run(Path(arguments.resume).expanduser())
    if not arguments.config or not config.from_recipe:
        return None
    path = Path(arguments.config).expanduser()
    return Run(path.parent) if path == Run(path.parent).config else None


def _with_teacher(dataset: Dataset, settings: TrainSettings, world: World) -> TrainingData:
    if not settings.teacher:
        require(not settings.unlabelled, "Unlabelled images need a teacher. Add --teacher dinov2.")
        return TrainingData(dataset)
    teacher = open_teacher(str(settings.teacher), world.device)
    require(
        teacher.teaches_neck or not settings.freeze,
        f"The teacher {settings.teacher} trains the backbone, so it cannot be frozen.",
    )
    if not settings.unlabelled:
        return TrainingData(dataset, teacher)
    folder = Path(settings.unlabelled)
    return TrainingData(dataset, teacher, world.from_main(lambda: load_unlabelled(folder, dataset)))


def _create_run(arguments: TrainArguments, start: Start, dataset: Dataset, lock: ExitStack) -> Run:
    """Make a run folder, or with `overwrite` clear one, and lock it."""
    out = Path(arguments.out).expanduser() if arguments.out else None
    if out and arguments.overwrite and Run(out).config.exists():
        run = Run(out)
        for weights in (start.settings.model, start.settings.teacher):
            require(
                not (weights and Path(weights).resolve().is_relative_to(out.resolve())),
                f"{out}: the run needs {weights}, which overwriting would delete.",
            )
        lock.enter_context(locked(run))
        remove_run(run)
        return run

    # By default a run goes under the working directory, unless that lies in the user's data.
    is_in_data = Path.cwd().is_relative_to(dataset.root.resolve())
    home = dataset.root.parent if is_in_data else Path()
    run = Run(make_run_folder(out, home / "runs" / "train"))
    lock.enter_context(locked(run))
    require_empty(run.folder)  # again, now that no other process can be filling it
    return run


def _fit(
    run: Run, data: TrainingData, start: Start, world: World, on_epoch: EpochCallback | None
) -> None:
    settings = start.settings
    if world.device.type != "cuda":  # a run from a GPU may be resumed anywhere
        settings = replace(settings, triton=False)
    elif settings.triton:
        require_triton(world.device)
    dataset = data.dataset
    if world.is_main:
        for remark in [*dataset.remarks(), *overlap_notes(dataset), *_task_notes(start, dataset)]:
            note(remark)
        note(
            f"Training on {len(dataset.split('train'))} images of {len(dataset.names)} classes "
            f"from {dataset.root}, for the task {start.model.spec.task}, at {settings.imgsz} px "
            f"in batches of {settings.batch} on {world.device}. Saving to {run.folder}."
        )
    try:
        with _torch_set_for_training(world):
            trainer = Trainer(run, data, start.model, settings, world)
            if start.checkpoint:
                trainer.restore(start.checkpoint)
            with reserved_heap():
                trainer.fit(on_epoch)
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        message = f"{world.device} ran out of memory. Lower batch ({settings.batch}) or pool_gb."
        raise InputError(message) from error
    except KeyboardInterrupt:
        if world.is_main:
            note(f"Stopped. To go on: onelook train --resume {run.folder}")
        raise


def _task_notes(start: Start, dataset: Dataset) -> list[str]:
    """Point out labels that the run leaves unused."""
    others = supported_tasks(dataset)[1:]
    if "task" in start.from_recipe and start.settings.task == "detect" and others:
        options = " or ".join(others)
        return [f"Only boxes are learned. These labels could also teach --task {options}."]
    return []


@contextmanager
def _torch_set_for_training(world: World) -> Iterator[None]:
    """Use every core, and let cuDNN search for its fastest kernels. Both are undone afterwards."""
    threads = torch.get_num_threads() if world.has_fixed_threads else world.threads
    benchmark = torch.backends.cudnn.benchmark
    torch.backends.cudnn.benchmark = True  # there are few shapes, so the search soon pays
    try:
        # Triton and CUDA graphs launch on the current device, whichever holds the tensors.
        on_device = (
            torch.cuda.device(world.device) if world.device.type == "cuda" else nullcontext()
        )
        with on_device, torch_threads(threads):
            yield
    finally:
        torch.backends.cudnn.benchmark = benchmark
