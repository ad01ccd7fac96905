"""The state for resuming. It is written last in an epoch: a kill before that repeats the epoch."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from onelook.io import limits
from onelook.io.reading import read_bytes
from onelook.training.run import Epoch, best_epoch
from onelook.weights.storage import open_tensors, save_tensors

KIND = "onelook_checkpoint"


class Limits(NamedTuple):
    """The settings that end a run."""

    epochs: int
    patience: int
    minutes: float | None


@dataclass
class TrainState:
    """How far a run has come."""

    history: list[Epoch] = field(default_factory=list)
    seconds: float = 0.0
    ended_under: Limits | None = None  # set once it has ended; under other limits it may go on
    val_fingerprint: str | None = None  # of the split that the APs in `history` were measured on

    @property
    def best(self) -> Epoch | None:
        return best_epoch(self.history)


class Checkpoint(NamedTuple):
    tensors: dict[str, Tensor]
    state: TrainState


def save_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    save_tensors(path, KIND, asdict(checkpoint.state), checkpoint.tensors)


def load_checkpoint(path: Path) -> Checkpoint:
    remedy = f"Start a new run with --model {path.with_name('last.safetensors')}."
    content = read_bytes(path, limits.CHECKPOINT_BYTES)
    with open_tensors(content, path, KIND, remedy) as stored:
        saved = stored.description
        state = TrainState(
            history=[Epoch(**row) for row in saved["history"]],
            seconds=saved["seconds"],
            ended_under=Limits(*saved["ended_under"]) if saved["ended_under"] else None,
            val_fingerprint=saved.get("val_fingerprint"),  # format 1 has none
        )
        return Checkpoint(stored.tensors, state)
