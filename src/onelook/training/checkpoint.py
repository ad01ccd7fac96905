"""The state for resuming. It is written last in every epoch: until then, the epoch would simply be run again."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import safetensors
import safetensors.torch
from torch import Tensor

from onelook.core.errors import InputError, require
from onelook.core.files import write_atomically
from onelook.training.run import FORMAT_VERSION, Epoch


@dataclass
class Standing:
    """How far a run has come."""

    history: list[Epoch] = field(default_factory=list)
    seconds: float = 0.0
    ended_under: list[Any] | None = None  # the epochs, patience and minutes by which it ended, once it has

    @property
    def best(self) -> Epoch | None:
        """The latest of the epochs with the highest AP."""
        validated = (epoch for epoch in self.history if epoch.ap is not None)
        return max(validated, key=lambda epoch: (epoch.ap, epoch.epoch), default=None)


class Checkpoint(NamedTuple):
    tensors: dict[str, Tensor]
    standing: Standing


def save_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    description = json.dumps({"format_version": FORMAT_VERSION, **asdict(checkpoint.standing)})
    write_atomically(path, safetensors.torch.save(checkpoint.tensors, {"onelook_checkpoint": description}))


def load_checkpoint(path: Path) -> Checkpoint:
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            entries = json.loads(file.metadata()["onelook_checkpoint"])
            require(entries["format_version"] <= FORMAT_VERSION, f"{path}: a newer onelook wrote it. Upgrade onelook.")
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118 (not a dict)
        history = [Epoch(**row) for row in entries["history"]]
        return Checkpoint(tensors, Standing(history, entries["seconds"], entries["ended_under"]))
    except (safetensors.SafetensorError, OSError, LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"{path}: it is damaged or cut short. Start a new run with --model {path.with_name('last.safetensors')}."
        ) from error
