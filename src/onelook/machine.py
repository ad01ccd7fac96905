"""What this computer offers: cores and memory."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

HEAP_BLOCK_BYTES = 30 << 20  # glibc never takes a block of over 32 MiB from a growing heap
MAX_RESERVE_BYTES = 4 << 30


@cache
def cores() -> int:
    """Count the cores that this process may use, which in a container are fewer than it sees."""
    if hasattr(os, "sched_getaffinity"):
        count = len(os.sched_getaffinity(0))
    else:
        count = os.cpu_count() or 1
    match _cgroup_numbers("cpu.max"):
        case [quota, period]:
            return max(1, min(count, quota // period))
        case _:
            return count


def memory() -> int:
    """Return the bytes of main memory, or the container's limit."""
    import psutil

    return min([psutil.virtual_memory().total, *_cgroup_numbers("memory.max")])


def _cgroup_numbers(name: str) -> list[int]:
    with suppress(OSError, ValueError):  # not Linux, or no limit
        return [int(word) for word in Path("/sys/fs/cgroup", name).read_text().split()]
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
