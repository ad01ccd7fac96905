"""Which data a run trains on: what the user gave, or on resuming, what the run began with."""

import os
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from onelook.datasets.dataset import Dataset
from onelook.datasets.editing import take_fraction
from onelook.datasets.hold_out import HoldOut, hold_out_by_name, hold_out_validation
from onelook.datasets.load import Data, load_dataset
from onelook.errors import InputError, require
from onelook.training.config import Config
from onelook.training.distributed import World
from onelook.training.run import Run
from onelook.training.settings import TrainSettings
from onelook.training.snapshot import load_snapshot, save_snapshot
from onelook.training.validation_split import load_held_out, save_held_out


class RunData(NamedTuple):
    whole: Dataset  # before the settings choose among its classes and images
    needs_snapshot: bool  # its path would not give it again

    def save_in(self, run: Run) -> None:
        """Keep in the run folder what resuming needs to get the same data."""
        if self.whole.is_held_out and not run.held_out.exists():
            save_held_out(self.whole, run.held_out)
        if self.needs_snapshot:
            save_snapshot(self.whole, run.snapshot)

    def selected(self, settings: TrainSettings) -> Dataset:
        dataset = load_dataset(self.whole, rename=settings.rename, classes=settings.classes)
        if settings.fraction < 1:
            dataset = take_fraction(dataset, settings.fraction)
        require(
            any(len(sample.xyxy) for sample in dataset.split("train")),
            f"{dataset.root}: no training image that is left has an object.",
        )
        return dataset


def load_run_data(
    given: Data | None,
    config: Config,
    task: str,
    earlier: Run | None,
    is_resumed: bool,
    world: World,
) -> RunData:
    """Load the data. `earlier` is the run that is resumed, or whose config is used."""
    data = given or config.data
    is_path = isinstance(data, str | os.PathLike)
    if earlier and (is_resumed or not given) and (is_path or not data):
        source = Path(os.path.abspath(os.path.expanduser(str(data)))) if data else None

        def snapshot() -> Dataset | None:
            return load_snapshot(earlier.snapshot, source) if earlier.snapshot.exists() else None

        if dataset := world.from_main(snapshot):
            return RunData(dataset, needs_snapshot=not is_resumed)

    if not isinstance(data, Dataset | str | os.PathLike | list | tuple):
        raise InputError("Give the data set to train on, or a run to resume.")
    hold_out = None
    if earlier and is_resumed:
        hold_out = world.from_main(lambda: _original_hold_out(earlier, config))
    dataset = load_dataset(data, task=task, hold_out=hold_out)
    if not is_path:
        _require_aligned(dataset)
    if isinstance(data, Dataset) and data.is_held_out and hold_out:
        dataset = _held_out_again(data, hold_out)
    return RunData(dataset, needs_snapshot=not is_path)


def _require_aligned(dataset: Dataset) -> None:
    """Refuse a sample that was edited in part, whose labels would belong to the wrong objects."""
    for sample in dataset.split("all"):
        for name in ("class_ids", "polygons", "keypoints", "areas", "difficult"):
            values = getattr(sample, name)
            is_absent = values is None or (name == "polygons" and not values)
            require(
                is_absent or len(values) == len(sample.xyxy),
                f"{sample.path}: its `xyxy` and `{name}` differ in length. Filter both alike.",
            )


def _original_hold_out(run: Run, config: Config) -> HoldOut | None:
    if run.held_out.exists():
        return load_held_out(run.held_out)
    return hold_out_by_name if config.format_version == 1 else None


def _held_out_again(dataset: Dataset, hold_out: HoldOut) -> Dataset:
    """Make a data set that has held out images of its own hold out the run's instead."""
    by_path = {sample.path: sample for name in ("train", "val") for sample in dataset.split(name)}
    samples = [by_path[path] for path in sorted(by_path)]
    whole = replace(dataset, splits={**dataset.splits, "train": samples}, notes=[])
    again = hold_out_validation(whole, hold_out)
    return dataset if set(again.split("val")) == set(dataset.split("val")) else again
