"""How many threads a step on the CPU uses.

Its threads wait for each other thousands of times. If one shares its core with another program,
all wait for that one's turn, and the step takes several times as long as with a thread less.
"""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

import psutil
import torch

from onelook.console import note

WINDOW_SECONDS = 3.0  # so that a short burst of other work changes nothing
TOLERATED_LOAD = 0.6  # of a core, which other programs may use


class CoreSharing:
    """Leaves to other programs the cores that they keep busy, and takes them back afterwards."""

    def __init__(self, most_threads: int) -> None:
        self._most_threads = most_threads
        has_affinity = hasattr(os, "sched_getaffinity")
        self._cores = os.sched_getaffinity(0) if has_affinity else set(range(os.cpu_count() or 1))
        self._window_start = time.monotonic()
        self._seconds_before = self._seconds_of_others()
        self._has_told = False

    def adjust(self) -> None:
        """Call this between steps."""
        elapsed = time.monotonic() - self._window_start
        if elapsed < WINDOW_SECONDS:
            return
        seconds = self._seconds_of_others()
        load = (seconds - self._seconds_before) / elapsed  # in cores
        self._window_start += elapsed
        self._seconds_before = seconds

        free_cores = int(len(self._cores) - load + TOLERATED_LOAD)
        threads = max(1, min(free_cores, self._most_threads))
        if threads != torch.get_num_threads():
            torch.set_num_threads(threads)
            if not self._has_told:
                note("Other programs are busy, so training uses fewer cores while they are.")
            self._has_told = True

    def _seconds_of_others(self) -> float:
        """Add up the time that other processes have spent on this one's cores."""
        times = psutil.cpu_times(percpu=True)
        busy = sum(
            core.user + core.system for index, core in enumerate(times) if index in self._cores
        )
        return float(busy) - time.process_time()


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Give PyTorch this many threads, for a while."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
