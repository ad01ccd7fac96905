"""Imports the inference libraries with their telemetry off, without touching the user's settings files."""

import os
import sys
from importlib import import_module
from typing import Any

from onelook.errors import needs_extra

CONVERTER = "openvino.tools.ovc"


def import_openvino() -> Any:
    """`import openvino` reports home through its converter. We have no use for that, so it is not imported."""
    if "openvino" not in sys.modules:
        openvino = _import_without("openvino", CONVERTER)
        # The user's own code may still want it.
        openvino.convert_model = lambda *args, **options: import_module(CONVERTER).convert_model(
            *args, **options
        )
    return import_module("openvino")


def openvino_core() -> Any:
    core = import_openvino().Core()
    core.set_property(
        {"ENABLE_MMAP": False}
    )  # Windows cannot move a mapped file, and elsewhere overwriting it crashes
    return core


def import_onnxruntime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    with needs_extra("onnxruntime", "The onnxruntime engine"):
        onnxruntime = import_module("onnxruntime")
    onnxruntime.disable_telemetry_events()
    return onnxruntime


def import_nncf() -> Any:
    import_openvino()
    with needs_extra("int8", "INT8 export"):
        return _import_without("nncf", "openvino_telemetry")


def _import_without(name: str, hidden: str) -> Any:
    """Imports `name` as if the module `hidden` were not installed. Both libraries allow for that."""
    before = sys.modules.get(hidden)
    sys.modules[hidden] = None  # type: ignore[assignment]
    try:
        return import_module(name)
    finally:
        del sys.modules[hidden]
        if before:
            sys.modules[hidden] = before
