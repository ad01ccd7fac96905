"""Read a LiteRT (TensorFlow Lite) file, and run it on the CPU.

Its input is (1, H, W, 3), as is usual there. Its metadata is a JSON file in a zip archive at the
file's end, which is LiteRT's own place for such files.
"""

import io
import json
import threading
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from onelook.backends.exported import ExportedBackend, ExportedModel
from onelook.backends.runtimes import model_errors
from onelook.errors import InputError, needs_extra
from onelook.io import limits
from onelook.io.reading import read_bytes
from onelook.machine import cores
from onelook.models.spec import Metadata
from onelook.structures.boxes import Array

SUFFIX = ".tflite"
MODEL_IN_FOLDER = f"model{SUFFIX}"
METADATA_FILE = "onelook.json"


def open_litert(path: Path) -> ExportedBackend:
    content = read_bytes(path, limits.CHECKPOINT_BYTES)
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive, archive.open(METADATA_FILE) as file:
            entries = dict(json.loads(file.read(limits.LABEL_FILE_BYTES)))
    except (zipfile.BadZipFile, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path}: it is damaged, or another program wrote it, and those scale their boxes "
            "otherwise. Export the weights with onelook."
        ) from error
    metadata = Metadata.from_entries(entries, path)
    with model_errors(f"{path}: cannot load it"):
        session = LiteRtSession(content)
    model = ExportedModel(path, metadata, [1, 3, *session.input_size], np.dtype(np.float32))
    return ExportedBackend(session, model)


class LiteRtSession:
    name = "litert"
    workers = 2  # one image runs while the last goes through NMS

    def __init__(self, content: bytes) -> None:
        with needs_extra("litert", "A LiteRT model"):
            from ai_edge_litert.interpreter import Interpreter
        self._runner = Interpreter(
            model_content=content, num_threads=cores()
        ).get_signature_runner()
        ((self._input_name, details),) = self._runner.get_input_details().items()
        self.input_size = details["shape"][1:3].tolist()  # height and width
        self._lock = threading.Lock()  # an interpreter has one set of tensors

    def run(self, inputs: Sequence[Array], bulk: bool) -> list[Array]:
        images = np.ascontiguousarray(inputs[0].transpose(0, 2, 3, 1))
        with self._lock:
            outputs = self._runner(**{self._input_name: images})
        return [outputs[name] for name in sorted(outputs)]
