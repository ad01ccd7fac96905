"""Write an OpenVINO folder, in float32 or INT8."""

import errno
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from onelook.backends.exported import standard_input
from onelook.backends.runtimes import import_openvino, openvino_core
from onelook.backends.sparse import EXPORTED_GRAPH, sparse_inputs
from onelook.export.folder import start_folder
from onelook.export.int8 import quantise
from onelook.models.spec import Metadata
from onelook.structures.boxes import Array

if TYPE_CHECKING:
    import openvino

STANDARD_GRAPH = "model.xml"


def write_openvino(
    folder: Path,
    standard_graph: bytes | None,
    sparse_graph: bytes | None,
    metadata: Metadata,
    calibration_images: Sequence[Array],
) -> None:
    """Write the standard ONNX graph, for any program, and the faster sparse one, for onelook.

    With `calibration_images`, which are letterboxed, the convolutions are quantised to INT8.
    """
    start_folder(folder, metadata)
    core = openvino_core()
    if standard_graph:
        model = core.read_model(standard_graph)
        if calibration_images:
            model = quantise(model, calibration_images, standard_input)
        _save(model, folder / STANDARD_GRAPH)

    if sparse_graph:
        model = core.read_model(sparse_graph)
        if calibration_images:
            model = quantise(model, calibration_images, partial(sparse_inputs, conf=0.25))
        _save(model, folder / EXPORTED_GRAPH)


def _save(model: "openvino.Model", path: Path) -> None:
    path.parent.mkdir(exist_ok=True)
    try:
        import_openvino().save_model(model, path, compress_to_fp16=False)
    except RuntimeError as error:  # it does not say why
        raise OSError(errno.EIO, "OpenVINO could not save it; is the disk full?") from error
