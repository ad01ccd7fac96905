"""The user's cache folder: compiled models, and in a subfolder a teacher's features.

An entry appears in one step and carries a checksum, so a kill or another process can at worst
cause a rebuild. A cache that cannot be written only costs time.
"""

import hashlib
import math
import os
import zlib
from contextlib import suppress
from pathlib import Path

import platformdirs

from onelook.errors import InputError
from onelook.io.writing import write_atomically

MAX_BYTES = 2 << 30
SUFFIX = ".engine"
CHECKSUM_BYTES = 4
# Part of every key. Entries from before version 2 may hold another model than their key says.
VERSION = 2


def cache_folder() -> Path:
    return Path(os.environ.get("ONELOOK_CACHE") or platformdirs.user_cache_dir("onelook"))


def digest(content: bytes) -> str:
    """Hash some bytes, for use in a key."""
    return hashlib.sha256(content).hexdigest()


def load(key: str, subfolder: str = "") -> bytes | None:
    """Return what is stored under `key`, or None if it is missing or damaged."""
    path = _entry_path(key, subfolder)
    try:
        with path.open("rb", buffering=0) as file:
            checksum = file.read(CHECKSUM_BYTES)
            content = file.read()
    except OSError:
        return None
    if not content or checksum != _checksum(content):
        return None
    with suppress(OSError):
        os.utime(path)  # recently used entries are evicted last
    return content


def store(key: str, content: bytes) -> None:
    """Store `content` under `key`, and make room for it."""
    write(key, content)
    evict(MAX_BYTES)


def write(key: str, content: bytes, subfolder: str = "") -> None:
    """Store `content` under `key`, if the cache can be written."""
    path = _entry_path(key, subfolder)
    with suppress(OSError, InputError):
        cache_folder().mkdir(parents=True, exist_ok=True, mode=0o700)
        path.parent.mkdir(exist_ok=True)
        write_atomically(path, _checksum(content) + content)


def evict(max_bytes: int, subfolder: str = "", spare_since: float = math.inf) -> None:
    """Keep the most recently used entries that fit in `max_bytes`, and delete the rest.

    Entries that were used after the time `spare_since` stay in any case.
    """
    with suppress(OSError):
        statuses = {path: path.stat() for path in (cache_folder() / subfolder).glob(f"*{SUFFIX}")}
        newest_first = sorted(statuses, key=lambda path: statuses[path].st_mtime, reverse=True)
        total_bytes = 0
        for path in newest_first:
            total_bytes += statuses[path].st_size
            if total_bytes > max_bytes and statuses[path].st_mtime < spare_since:
                path.unlink(missing_ok=True)


def _entry_path(key: str, subfolder: str) -> Path:
    name = digest(f"{VERSION} {key}".encode())[:32]
    return cache_folder() / subfolder / f"{name}{SUFFIX}"


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(CHECKSUM_BYTES)
