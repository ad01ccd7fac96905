"""What this computer offers: cores, memory and a GPU."""

import ctypes
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

CGROUP = Path("/sys/fs/cgroup")
HEAP_BLOCK_BYTES = 30 << 20  # glibc never takes a block of over 32 MiB from a growing heap
MAX_RESERVE_BYTES = 4 << 30


@cache
def cores() -> int:
    """Count the cores that this process may use, which in a container are fewer than it sees."""
    if hasattr(os, "sched_getaffinity"):
        count = len(os.sched_getaffinity(0))
    else:
        count = os.cpu_count() or 1
    in_version_1 = _cgroup_numbers("cpu/cpu.cfs_quota_us") + _cgroup_numbers(
        "cpu/cpu.cfs_period_us"
    )
    match _cgroup_numbers("cpu.max") or in_version_1:
        case [quota, period] if quota > 0:
            return max(1, min(count, quota // period))
        case _:
            return count


def memory() -> int:
    """Return the bytes of main memory, or the container's limit."""
    import psutil

    limits = _cgroup_numbers("memory.max") + _cgroup_numbers("memory/memory.limit_in_bytes")
    return min([psutil.virtual_memory().total, *limits])


def has_nvidia_gpu() -> bool:
    """Ask the driver. That is far quicker than importing PyTorch, which may lack CUDA."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return bool(driver.cuInit(0) == 0)  # it fails if no GPU is visible


def _cgroup_numbers(name: str) -> list[int]:
    with suppress(OSError, ValueError):  # not Linux, or no limit
        return [int(word) for word in (CGROUP / name).read_text().split()]
    return []


def keep_freed_memory() -> None:
    """Stop glibc from handing freed memory back, only for the next image to fault it in again.

    This lasts as long as the process, so only a command may call it.
    """
    if platform.libc_ver()[0] == "glibc":
        m_trim_threshold = -1
        m_mmap_threshold = -3
        for parameter in (m_trim_threshold, m_mmap_threshold):
            ctypes.CDLL(None).mallopt(parameter, 1 << 30)


@contextmanager
def reserved_heap() -> Iterator[None]:
    """Get the effect of `keep_freed_memory` for a while, without changing a setting.

    glibc hands back only the end of its heap. So this grows the heap, and keeps just its last
    block in use. The free space before it is reused by every step, and costs no memory until then.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    libc.free.argtypes = [ctypes.c_void_p]

    # Once it has freed a block of some size, glibc takes such blocks from the heap.
    libc.free(libc.malloc(HEAP_BLOCK_BYTES))
    count = min(MAX_RESERVE_BYTES, memory() // 4) // HEAP_BLOCK_BYTES
    blocks = [libc.malloc(HEAP_BLOCK_BYTES) for _ in range(count)]
    last = blocks.pop() if blocks and all(blocks) else None  # under a cap, nothing is reserved
    for block in blocks:
        libc.free(block)
    try:
        yield
    finally:
        libc.free(last)
        libc.malloc_trim(0)
