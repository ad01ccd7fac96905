"""Several processes training one model, on `torchrun` and DDP. With one, this does nothing."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import cast

import torch
import torch.distributed as distributed
from torch import Tensor, nn

from onelook.backends.devices import pick_device
from onelook.errors import InputError, require
from onelook.machine import cores

TIMEOUT = timedelta(hours=6)  # it has to cover a validation; torchrun notices a dead process


@dataclass(frozen=True)
class World:
    """This process's place among those that train together."""

    device: torch.device
    rank: int = 0
    size: int = 1
    local_size: int = 1  # the processes on this machine
    launcher_pid: int = 0
    host_group: distributed.ProcessGroup | None = None  # talks without waiting for a GPU

    @property
    def is_main(self) -> bool:
        """The main process alone validates, prints and writes."""
        return self.rank == 0

    @property
    def threads(self) -> int:
        return max(1, cores() // self.local_size)

    @property
    def has_fixed_threads(self) -> bool:
        """Tell whether the user has set the number. torchrun sets the same variable unasked."""
        return self.size == 1 and "OMP_NUM_THREADS" in os.environ

    def from_main[Value](self, compute: Callable[[], Value]) -> Value:
        """Run `compute` in the main process. Every process gets its result, or its `InputError`."""
        if self.size == 1:
            return compute()
        message: list[object] = [None]
        if self.is_main:
            try:
                message = [compute()]
            except InputError as error:
                message = [error]
        distributed.broadcast_object_list(message, src=0)
        if isinstance(message[0], InputError):
            raise message[0]
        return cast(Value, message[0])

    def sum(self, tensor: Tensor) -> Tensor:
        """Add up a tensor over all processes, in place."""
        if self.size > 1:
            distributed.all_reduce(tensor)
        return tensor

    def largest(self, number: int) -> int:
        """Return the largest of all processes' numbers."""
        if self.size == 1:
            return number
        value = torch.tensor(number)
        distributed.all_reduce(value, distributed.ReduceOp.MAX, self.host_group)
        return int(value)

    def wrap(self, model: nn.Module) -> nn.Module:
        """Average the model's gradients over all processes. Batch norm follows the main one."""
        return model if self.size == 1 else nn.parallel.DistributedDataParallel(model)

    def check_launcher(self) -> None:
        """Stop if `torchrun` was killed. Nobody could see or stop this process any more."""
        is_orphan = self.size > 1 and os.getppid() != self.launcher_pid
        require(not is_orphan, "The launcher has gone, so this rank stops.")


def under_torchrun() -> bool:
    return int(os.environ.get("WORLD_SIZE", 1)) > 1 and "LOCAL_RANK" in os.environ


@contextmanager
def join_world(device_names: list[str]) -> Iterator[World]:
    """Choose this process's device and, under `torchrun`, connect to the other processes."""
    if not under_torchrun():
        devices = [pick_device(name) for name in device_names]  # checks every name
        yield World(devices[0])
        return

    local_rank = int(os.environ["LOCAL_RANK"])
    device = pick_device(device_names[local_rank % len(device_names)])
    if device.type == "cuda":
        if len(device_names) == 1:
            device = pick_device(str(local_rank))
        torch.cuda.set_device(device)
    use_nccl = device.type == "cuda" and distributed.is_nccl_available()  # Windows has no NCCL
    distributed.init_process_group("nccl" if use_nccl else "gloo", timeout=TIMEOUT)
    host_group = distributed.new_group(backend="gloo", timeout=TIMEOUT) if use_nccl else None
    world = World(
        device,
        rank=distributed.get_rank(),
        size=distributed.get_world_size(),
        local_size=int(os.environ.get("LOCAL_WORLD_SIZE", 1)),
        launcher_pid=os.getppid(),
        host_group=cast(distributed.ProcessGroup | None, host_group),
    )
    try:
        yield world
    except RuntimeError as error:
        # gloo has no exception type of its own.
        if isinstance(error, distributed.DistError) or "gloo" in str(error):
            message = f"Rank {world.rank} has lost contact with another, and stops."
            raise InputError(message) from error
        raise
    finally:
        distributed.destroy_process_group()


def launch(folder: Path, processes: int) -> None:
    """Train the run in `folder` with one process for each device on this machine."""
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
    from torch.distributed.run import main as torchrun

    options = [
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
        f"--nproc-per-node={processes}",
        "--no-python",
    ]
    if os.name == "nt":  # Windows has no other signals
        options.append("--signals-to-handle=SIGTERM,SIGINT")
    # torchrun would set this itself, with a warning, and leave it set. Ranks choose their threads.
    had_threads = "OMP_NUM_THREADS" in os.environ
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    try:
        torchrun([*options, sys.executable, "-m", "onelook", "train", "--resume", str(folder)])
    except SignalException as error:
        raise KeyboardInterrupt from error
    except ChildFailedError as error:
        message = f"A training process failed. To go on: onelook train --resume {folder}"
        raise InputError(message) from error
    finally:
        if not had_threads:
            del os.environ["OMP_NUM_THREADS"]
