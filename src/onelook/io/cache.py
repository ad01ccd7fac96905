"""Compiled engines in the user's cache folder, so that a second start needs no PyTorch.

An entry appears in one step and carries a checksum, so a kill or a rival process can at worst cause a rebuild.
A cache that cannot be written only costs time.
"""

import hashlib
import os
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import platformdirs

from onelook.errors import InputError
from onelook.io.writing import write_atomically

MAX_BYTES = 2 << 30


def cache_folder() -> Path:
    return Path(os.environ.get("ONELOOK_CACHE") or platformdirs.user_cache_dir("onelook"))


def cached(key: str, build: Callable[[], bytes]) -> bytes:
    path = cache_folder() / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.engine"
    with suppress(OSError), path.open("rb", buffering=0) as file:
        checksum, content = file.read(4), file.read()
        if checksum == _checksum(content) and content:
            with suppress(OSError):
                path.touch()  # recently used entries are evicted last
            return content
    content = build()
    with suppress(OSError, InputError):
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        write_atomically(path, _checksum(content) + content)
        _evict(path.parent)
    return content


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(4)


def _evict(folder: Path) -> None:
    entries = [(path.stat(), path) for path in folder.iterdir() if path.suffix == ".engine"]
    total = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        total += status.st_size
        if total > MAX_BYTES:
            path.unlink(missing_ok=True)
