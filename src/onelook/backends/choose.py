"""Open a model in the fastest backend for this machine, or in the one that the user names."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from onelook.backends import exported, litert, ncnn, sparse
from onelook.backends.onnxruntime import OnnxRuntimeSession
from onelook.backends.openvino import OpenVinoSession
from onelook.backends.protocol import Backend, GraphSource, Session
from onelook.errors import needs_full_install, require
from onelook.machine import has_nvidia_gpu
from onelook.weights.hub import WEIGHT_SUFFIXES

if TYPE_CHECKING:
    import torch

    from onelook.models.yolov8 import YOLOv8

CPU_ENGINES = ("openvino", "onnxruntime")


def open_backend(
    path: Path, device: str, engine: str, full_precision: bool, is_brief: bool = False
) -> Backend:
    """Open a weight file or an export. Each file is read once, here.

    `is_brief` says that only a few calls follow, so that a quick start counts most.
    """
    if (path / litert.MODEL_IN_FOLDER).is_file():
        path = path / litert.MODEL_IN_FOLDER
    is_litert = path.suffix.lower() == litert.SUFFIX
    if is_litert or (path / ncnn.GRAPH).is_file():
        require(
            engine == "auto" and device in ("auto", "cpu"),
            f"{path}: this export runs on the CPU, in its own engine. Leave both at auto.",
        )
        return litert.open_litert(path) if is_litert else ncnn.open_ncnn(path, full_precision)

    is_weights = path.is_file() and path.suffix.lower() in WEIGHT_SUFFIXES
    if device == "auto":
        can_use_gpu = is_weights and engine not in CPU_ENGINES
        device = "cuda" if can_use_gpu and _has_cuda() else "cpu"
    if engine == "auto":
        engine = _installed_engine(path, is_weights) if device == "cpu" else "torch"

    if engine in CPU_ENGINES:
        require(device == "cpu", f"The {engine} engine runs on the device cpu, not '{device}'.")
        return _open_without_pytorch(path, is_weights, engine, full_precision, is_brief)
    require(
        is_weights,
        f"{path}: an export runs on the CPU, in openvino or onnxruntime. Give its weight file.",
    )
    with needs_full_install(f"{path}: a weight file"):
        return _open_in_pytorch(path, device, engine, full_precision)


def _installed_engine(path: Path, is_weights: bool) -> str:
    """Choose the fastest engine on a CPU that can run the model, among those that are installed."""
    engines: tuple[str, ...]
    if is_weights:
        engines = (*CPU_ENGINES, "torch")
    else:
        engines = CPU_ENGINES if path.suffix.lower() == ".onnx" else ("openvino",)
    # If none is, opening the last one says how to install it.
    return next((engine for engine in engines if find_spec(engine)), engines[-1])


def _open_without_pytorch(
    path: Path, is_weights: bool, engine: str, full_precision: bool, is_brief: bool
) -> Backend:
    def open_session(source: GraphSource) -> Session:
        if engine == "onnxruntime":
            return OnnxRuntimeSession(source)
        return OpenVinoSession(source, full_precision, is_brief)

    if is_weights:
        source, metadata = sparse.read_weights(path)
        return sparse.SparseBackend(open_session(source), metadata)
    if path.suffix.lower() == ".onnx":
        source, export = exported.read_onnx(path)
        return exported.ExportedBackend(open_session(source), export)

    require(engine == "openvino", f"{path}: an OpenVINO model runs in the openvino engine only.")
    if (path / sparse.EXPORTED_GRAPH).is_file():
        source = exported.read_openvino_graph(path / sparse.EXPORTED_GRAPH)
        return sparse.SparseBackend(open_session(source), exported.read_folder_metadata(path))
    source, export = exported.read_openvino(path)
    return exported.ExportedBackend(open_session(source), export)


def _open_in_pytorch(path: Path, device_name: str, engine: str, full_precision: bool) -> Backend:
    import torch

    from onelook.backends.devices import pick_device, prediction_dtype
    from onelook.weights.files import load_model

    device = pick_device(device_name)
    dtype = torch.float32 if full_precision else prediction_dtype(device)
    return pytorch_backend(load_model(path), device, dtype, engine)


def pytorch_backend(
    model: "YOLOv8", device: "torch.device", dtype: "torch.dtype", engine: str
) -> Backend:
    """Put a model in the engine `torch`, `cuda` or `triton`."""
    from onelook.backends.cuda import CudaBackend
    from onelook.backends.devices import require_triton
    from onelook.backends.pytorch import TorchBackend

    if engine == "torch":
        return TorchBackend(model, device, dtype)
    require(
        device.type == "cuda", f"The {engine} engine needs an NVIDIA GPU. Leave the engine at auto."
    )
    if engine == "cuda":
        return CudaBackend(model, device, dtype)
    require_triton(device)
    from onelook.backends.triton import TritonBackend

    return TritonBackend(model, device, dtype)


def _has_cuda() -> bool:
    """Look for a usable NVIDIA GPU. PyTorch is slow to import, so it is asked last."""
    if not (has_nvidia_gpu() and find_spec("torch")):
        return False
    from onelook.backends.devices import can_use_cuda

    return can_use_cuda()
