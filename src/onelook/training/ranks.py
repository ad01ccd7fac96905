"""Several processes training one model, on `torchrun` and DDP. With one process, all of this does nothing."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as distributed
from torch import Tensor, nn

from onelook.backends.devices import pick_device
from onelook.errors import InputError, require
from onelook.machine import cores

Value = TypeVar("Value")


@dataclass(frozen=True)
class Ranks:
    device: torch.device
    rank: int = 0
    count: int = 1
    local_count: int = 1  # on this machine
    launcher: int = 0  # its process id

    @property
    def leads(self) -> bool:
        """The first rank alone validates, prints and writes."""
        return self.rank == 0

    @property
    def threads(self) -> int:
        return max(1, cores() // self.local_count)

    def from_leader(self, compute: Callable[[], Value]) -> Value:
        """Runs on the first rank. Every rank gets its result, or its `InputError`."""
        if self.count == 1:
            return compute()
        box: list[Any] = [None]
        if self.leads:
            try:
                box = [compute()]
            except InputError as error:
                box = [error]
        distributed.broadcast_object_list(box, src=0)
        if isinstance(box[0], InputError):
            raise box[0]
        return box[0]

    def summed(self, tensor: Tensor) -> Tensor:
        if self.count > 1:
            distributed.all_reduce(tensor)
        return tensor

    def synchronised(self, network: nn.Module) -> nn.Module:
        """Gradients are averaged. Batch norm's statistics are the first rank's."""
        if self.count == 1:
            return network
        return nn.parallel.DistributedDataParallel(network)

    def check_launcher(self) -> None:
        """A rank must not outlive a killed `torchrun`: it would go on writing to a run that someone resumes."""
        require(
            self.count == 1 or os.getppid() == self.launcher,
            "The launcher has gone, so this rank stops.",
        )


def under_torchrun() -> bool:
    return int(os.environ.get("WORLD_SIZE", 1)) > 1 and "LOCAL_RANK" in os.environ


@contextmanager
def joined(devices: str) -> Iterator[Ranks]:
    names = [name.strip() for name in devices.split(",")]
    if not under_torchrun():
        yield Ranks([pick_device(name) for name in names][0])  # noqa: RUF015 (checks every name)
        return
    local = int(os.environ["LOCAL_RANK"])
    device = pick_device(names[local % len(names)])
    if device.type == "cuda":
        device = device if len(names) > 1 else pick_device(str(local))
        torch.cuda.set_device(device)
    backend = (
        "nccl" if device.type == "cuda" and distributed.is_nccl_available() else "gloo"
    )  # Windows has no NCCL
    # The timeout has to cover the first rank's validation. A dead rank is noticed at once, by torchrun.
    distributed.init_process_group(backend, timeout=timedelta(hours=6))
    try:
        local_count = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        yield Ranks(
            device, distributed.get_rank(), distributed.get_world_size(), local_count, os.getppid()
        )
    except RuntimeError as error:
        if isinstance(error, distributed.DistError) or "gloo" in str(
            error
        ):  # gloo has no exception of its own
            raise InputError(
                f"Rank {distributed.get_rank()} has lost contact with another, and stops."
            ) from error
        raise
    finally:
        distributed.destroy_process_group()


def launch(folder: Path, processes: int) -> None:
    """Trains the run in `folder` with one process for each device on this machine."""
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
    from torch.distributed.run import main as torchrun

    meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    signals = ["--signals-to-handle=SIGTERM,SIGINT"] if os.name == "nt" else []  # it has no others
    command = [sys.executable, "-m", "onelook", "train", "--resume", str(folder)]
    try:
        torchrun([*meeting, *signals, f"--nproc-per-node={processes}", "--no-python", *command])
    except SignalException as error:
        raise KeyboardInterrupt from error
    except ChildFailedError as error:
        raise InputError(
            f"A training process failed. To go on: onelook train --resume {folder}"
        ) from error
