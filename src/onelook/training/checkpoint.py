"""The state for resuming. It is written last in every epoch: until then, the epoch would simply be run again."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from onelook.training.run import Epoch
from onelook.weights.storage import open_tensors, save_tensors

KIND = "onelook_checkpoint"


@dataclass
class TrainState:
    """How far a run has come."""

    history: list[Epoch] = field(default_factory=list)
    seconds: float = 0.0
    ended_under: list[Any] | None = (
        None  # the epochs, patience and minutes by which it ended, once it has
    )

    @property
    def best(self) -> Epoch | None:
        """The latest of the epochs with the highest AP."""
        validated = (epoch for epoch in self.history if epoch.ap is not None)
        return max(validated, key=lambda epoch: (epoch.ap, epoch.epoch), default=None)


class Checkpoint(NamedTuple):
    tensors: dict[str, Tensor]
    standing: TrainState


def save_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    save_tensors(path, KIND, asdict(checkpoint.standing), checkpoint.tensors)


def load_checkpoint(path: Path) -> Checkpoint:
    with open_tensors(
        path, KIND, f"Start a new run with --model {path.with_name('last.safetensors')}."
    ) as (saved, tensors):
        history = [Epoch(**row) for row in saved["history"]]
        return Checkpoint(tensors, TrainState(history, saved["seconds"], saved["ended_under"]))
