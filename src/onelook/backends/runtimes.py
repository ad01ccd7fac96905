"""The borders with OpenVINO, ONNX Runtime and NNCF: importing them, and reporting their errors.

All three send telemetry unless told not to. It is switched off within this process, without
touching the user's settings files.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from onelook.errors import InputError, is_out_of_memory, needs_extra

if TYPE_CHECKING:
    import openvino

OPENVINO_CONVERTER = "openvino.tools.ovc"


def import_openvino() -> ModuleType:
    """Import OpenVINO without its model converter, which is the part that sends telemetry."""

    def convert_model(*arguments: object, **options: object) -> object:
        return import_module(OPENVINO_CONVERTER).convert_model(*arguments, **options)

    if "openvino" not in sys.modules:
        with needs_extra("openvino", "The openvino engine"):
            module = _import_without("openvino", hidden=OPENVINO_CONVERTER)
        vars(module)["convert_model"] = convert_model  # the user's own code may still call it
    return import_module("openvino")


@cache
def openvino_core() -> "openvino.Core":
    """Return the process's one `Core`, which is never freed.

    On Linux each `Core` installs a stack for signal handlers, and puts the one before back when it
    is freed. If two are freed in the wrong order, that stack is gone, and Ctrl-C is a segfault.
    """
    return import_openvino().Core()


def import_onnxruntime() -> ModuleType:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    with needs_extra("onnxruntime", "The onnxruntime engine"):
        onnxruntime = import_module("onnxruntime")
    onnxruntime.disable_telemetry_events()
    return onnxruntime


def import_nncf() -> ModuleType:
    import_openvino()
    with needs_extra("int8", "INT8 export"):
        return _import_without("nncf", hidden="openvino_telemetry")


def _import_without(name: str, hidden: str) -> ModuleType:
    """Import `name` as if the module `hidden` were not installed. Both libraries allow for that."""
    already_imported = sys.modules.get(hidden)
    sys.modules[hidden] = None  # type: ignore[assignment]
    try:
        return import_module(name)
    finally:
        del sys.modules[hidden]
        if already_imported:
            sys.modules[hidden] = already_imported


@contextmanager
def model_errors(what_failed: str) -> Iterator[None]:
    """Report a runtime's error as an `InputError`. Neither has one error type for a bad model."""
    try:
        yield
    except Exception as error:
        if isinstance(error, InputError) or is_out_of_memory(error):
            raise
        last_line = str(error).strip().rpartition("\n")[2]
        message = f"{what_failed} ({last_line[:200]}). If it is an export, export it again."
        raise InputError(message) from error
