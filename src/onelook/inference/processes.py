"""Carry a detector's model into another process, by pickle or by fork.

A backend's threads and compiled model cannot go along. The other process opens the model's file
again, once it has made sure that the file holds the same weights.
"""

import os
import sys
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from onelook.backends.choose import open_backend
from onelook.backends.protocol import Backend
from onelook.errors import InputError, require
from onelook.inference.settings import EngineSettings
from onelook.inference.sources import FileVersion
from onelook.io.reading import fingerprint

USE_SPAWN = (
    "This process was forked from one that had already run a model, and an engine does not "
    "survive a fork. Start workers with multiprocessing.get_context('spawn')."
)

_IMPORTING_PROCESS = os.getpid()
_predicting_process: int | None = None  # a forked child inherits its parent's id here


class ModelFile:
    """A model on disk, and its backend in whichever process asks for it."""

    def __init__(self, path: Path, settings: EngineSettings) -> None:
        self._path = path.absolute()
        self._settings = settings
        self._versions = self._current_versions()
        # By process id. A child leaves its parent's backend alone: freeing it could hang.
        self._backends = {os.getpid(): _open(path, settings)}

    def __getstate__(self) -> dict[str, Any]:
        """Leave the backend out. Unpickling opens nothing, since a pool hangs if that fails."""
        return {**vars(self), "_fingerprint": self._fingerprint, "_backends": {}}

    def backend(self) -> Backend:
        process = os.getpid()
        if process not in self._backends:
            self._backends[process] = _reopen(
                self._path, self._settings, self._fingerprint, process
            )
        return self._backends[process]

    @cached_property
    def _fingerprint(self) -> str:
        """The hash of the model that was opened. Most detectors never need it."""
        digest = fingerprint(*self._versions)
        _require_same_model(self._path, self._current_versions() == self._versions)
        return digest

    def _current_versions(self) -> dict[Path, FileVersion]:
        return {file: FileVersion.of(file) for file in _files_of(self._path)}


def prepare_to_predict() -> None:
    """Raise in a forked process where an engine would hang, and note that this one runs a model."""
    global _predicting_process
    _check_for_fork()
    _predicting_process = os.getpid()


def _check_for_fork() -> None:
    require(_predicting_process in (None, os.getpid()), USE_SPAWN)
    torch = sys.modules.get("torch")
    if torch and os.getpid() != _IMPORTING_PROCESS:
        torch.set_num_threads(1)  # it would wait for its parent's threads; DataLoader does the same


def _open(path: Path, settings: EngineSettings) -> Backend:
    _check_for_fork()
    full_precision = settings.precision == "float32"
    try:
        return open_backend(path, str(settings.device), settings.engine, full_precision)
    except RuntimeError as error:
        if "forked subprocess" in str(error):  # the parent has used CUDA
            raise InputError(USE_SPAWN) from error
        raise


@lru_cache(maxsize=4)
def _reopen(path: Path, settings: EngineSettings, digest: str, _process: int) -> Backend:
    """Open a model that must have this hash. A pool sends its detector anew with every task."""
    backend = _open(path, settings)
    _require_same_model(path, fingerprint(*_files_of(path)) == digest)
    return backend


def _files_of(model: Path) -> list[Path]:
    """List the files that hold a model. OpenVINO's come in pairs."""
    if model.is_dir():
        suffixes = ("xml", "bin", "param", "tflite")
        return sorted(path for suffix in suffixes for path in model.glob(f"**/*.{suffix}"))
    if model.suffix.lower() == ".xml":
        return [model, model.with_suffix(".bin")]
    return [model]


def _require_same_model(path: Path, is_same: bool) -> None:
    require(
        is_same,
        f"{path}: the model has changed since the Detector was made, so another process would run "
        "other weights. Make the Detector again, from a copy that stays as it is.",
    )
