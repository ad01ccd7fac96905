"""Keep compiled models in the user's cache folder, so that a second start needs no PyTorch.

An entry appears in one step and carries a checksum, so a kill or another process can at worst
cause a rebuild. A cache that cannot be written only costs time.
"""

import hashlib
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


def load(key: str) -> bytes | None:
    """Return what is stored under `key`, or None if it is missing or damaged."""
    path = _entry_path(key)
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
    """Store `content` under `key`, if the cache can be written."""
    path = _entry_path(key)
    with suppress(OSError, InputError):
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        write_atomically(path, _checksum(content) + content)
        _evict(path.parent)


def _entry_path(key: str) -> Path:
    name = digest(f"{VERSION} {key}".encode())[:32]
    return cache_folder() / f"{name}{SUFFIX}"


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(CHECKSUM_BYTES)


def _evict(folder: Path) -> None:
    """Keep the most recently used entries that fit in `MAX_BYTES`, and delete the rest."""
    statuses = {path: path.stat() for path in folder.glob(f"*{SUFFIX}")}
    newest_first = sorted(statuses, key=lambda path: statuses[path].st_mtime, reverse=True)
    total_bytes = 0
    for path in newest_first:
        total_bytes += statuses[path].st_size
        if total_bytes > MAX_BYTES:
            path.unlink(missing_ok=True)
