"""Runs an exported model with the usual YOLOv8 inputs and outputs, ours or Ultralytics'."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

from onelook.backends.protocol import Candidates
from onelook.backends.runtimes import openvino_core
from onelook.backends.sessions import Session, model_errors
from onelook.errors import InputError, require
from onelook.io import limits
from onelook.io.reading import read_bytes, read_yaml
from onelook.models.spec import Metadata
from onelook.structures.boxes import Array, from_centres


class Signature(NamedTuple):
    metadata: Metadata
    shape: list[int]  # of the input (B, 3, H, W); 0 where any size will do
    dtype: str


class ExportedBackend:
    batch = 1

    def __init__(self, session: Session, signature: Signature, path: Path) -> None:
        require(
            len(signature.shape) == 4 and signature.shape[1] == 3,
            f"{path}: its input is not (B, 3, H, W).",
        )
        self._session, self._signature, self._path = session, signature, path
        self.name, self.workers, self.metadata = session.name, session.workers, signature.metadata
        height, width = signature.shape[2:]
        self.fixed_size = (width, height) if width and height else None

    def __call__(self, images: Array, conf: float, *, bulk: bool = False) -> list[Candidates]:
        return [self._run(image, conf, bulk) for image in images]

    def _run(self, image: Array, conf: float, bulk: bool) -> Candidates:
        planes = standard_input(image).astype(self._signature.dtype, copy=False)
        if self._signature.shape[0] > 1:
            planes = planes.repeat(self._signature.shape[0], axis=0)
        with model_errors(f"{self._path}: cannot run it"):
            output = self._session.run([planes], bulk)[0].astype(np.float32, copy=False)
        classes = len(self.metadata.names)
        if output.ndim == 2 and output.shape[1] == 7:  # suppression is inside
            return Candidates(
                output[:, 1:5], (output[:, 6:] == np.arange(classes)) * output[:, 5:6]
            )
        require(
            output.ndim == 3 and output.shape[1] == 4 + classes,
            f"{self._path}: its output is {output.shape}, where a YOLOv8 detector's is (B, {4 + classes}, anchors). "
            "Export a detection model, without suppression.",
        )
        survivors = output[0][:, output[0, 4:].max(axis=0) > conf].T
        return Candidates(from_centres(survivors[:, :4]), survivors[:, 4:])


def standard_input(image: Array) -> Array:
    """(H, W, 3) uint8 -> (1, 3, H, W) in 0..1."""
    return np.multiply(image.transpose(2, 0, 1)[None], np.float32(1 / 255), order="C")


def onnx_signature(path: Path) -> Signature:
    import onnx

    try:
        model = onnx.load_model_from_string(read_bytes(path, limits.CHECKPOINT_BYTES))
        tensor = model.graph.input[0].type.tensor_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name
    except Exception as error:  # protobuf's errors, or no input
        raise InputError(f"{path}: cannot read it as ONNX. It is damaged or cut short.") from error
    external = any(constant.external_data for constant in model.graph.initializer)
    require(not external, f"{path}: its weights are in another file. Export it as a single file.")
    metadata = Metadata.from_strings({entry.key: entry.value for entry in model.metadata_props}, path)
    return Signature(metadata, [max(0, side.dim_value) for side in tensor.shape.dim], dtype)


def openvino_metadata(folder: Path) -> Metadata:
    path = folder / "metadata.yaml"
    entries = read_yaml(path)
    try:
        names = {
            int(index): name for index, name in entries["names"].items() if isinstance(name, str)
        }
        strings = {
            "names": repr(names),
            "imgsz": json.dumps([int(side) for side in entries["imgsz"]]),
        }
    except (LookupError, AttributeError, TypeError, ValueError) as error:
        raise InputError(
            f"{path}: it needs `names` and `imgsz`. Export the model again."
        ) from error
    return Metadata.from_strings({**strings, "task": entries.get("task", "detect")}, path)


def openvino_signature(path: Path) -> Signature:
    try:
        port = openvino_core().read_model(path).input(0)
    except RuntimeError as error:
        raise InputError(
            f"{path}: cannot read it as an OpenVINO model. It is damaged or cut short."
        ) from error
    shape = [side.get_length() if side.is_static else 0 for side in port.partial_shape]
    return Signature(openvino_metadata(path.parent), shape, port.element_type.to_dtype().name)
