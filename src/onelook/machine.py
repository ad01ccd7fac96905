"""What this computer offers."""

import ctypes
import os
import platform
from contextlib import suppress
from functools import cache
from pathlib import Path


@cache
def cores() -> int:
    """The cores that this process may use, which in a container is fewer than it can see."""
    count = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    quota = _cgroup_numbers("cpu.max")
    return max(1, min(count, quota[0] // quota[1])) if len(quota) == 2 else count


def memory() -> int:
    """Bytes of main memory, or the container's limit."""
    import psutil

    return min([psutil.virtual_memory().total, *_cgroup_numbers("memory.max")])


def keep_freed_memory() -> None:
    """glibc hands large blocks back to the system at once, and the next image or batch then faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        for parameter in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(parameter, 1 << 30)


def _cgroup_numbers(name: str) -> list[int]:
    with suppress(OSError, ValueError):  # not Linux, or no limit
        return [int(word) for word in Path("/sys/fs/cgroup", name).read_text().split()]
    return []
