"""Imports the inference libraries with their telemetry off, without touching the user's settings files."""

import os
import sys
from importlib import import_module
from typing import Any

from onelook.core.errors import needs_extra

CONVERTER = "openvino.tools.ovc"


def import_openvino() -> Any:
    """`import openvino` reports home through its converter. We have no use for that, so it is not imported."""
    if "openvino" not in sys.modules:
        sys.modules[CONVERTER] = None  # type: ignore[assignment]
        try:
            openvino: Any = import_module("openvino")
        finally:
            del sys.modules[CONVERTER]
        # The user's own code may still want it.
        openvino.convert_model = lambda *args, **options: import_module(CONVERTER).convert_model(*args, **options)
    return import_module("openvino")


def import_onnxruntime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    with needs_extra("onnxruntime", "The onnxruntime engine"):
        onnxruntime = import_module("onnxruntime")
    onnxruntime.disable_telemetry_events()
    return onnxruntime


def import_nncf() -> Any:
    import_openvino()
    os.environ.setdefault("NNCF_CI", "1")  # NNCF's switch for its telemetry
    with needs_extra("int8", "INT8 export"):
        return import_module("nncf")
