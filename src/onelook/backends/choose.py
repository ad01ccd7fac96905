"""Opens a model in the fastest engine for this machine, or in the one that the user names."""

import ctypes
import json
import sys
from functools import cache
from pathlib import Path

from onelook import __version__
from onelook.backends.exported import (
    ExportedBackend,
    onnx_signature,
    openvino_metadata,
    openvino_signature,
)
from onelook.backends.protocol import Backend
from onelook.backends.sessions import OnnxRuntimeSession, OpenVinoSession, Session, Source
from onelook.backends.sparse import GRAPH_VERSION, SparseBackend
from onelook.errors import InputError, require
from onelook.io.cache import cached
from onelook.io.reading import fingerprint
from onelook.models.spec import Metadata
from onelook.weights.hub import WEIGHT_SUFFIXES

CPU_ENGINES = ("openvino", "onnxruntime")
SPARSE_MODEL = Path(f"onelook-{GRAPH_VERSION}", "model.xml")  # within an exported OpenVINO folder


def open_backend(path: Path, device: str, engine: str, full_precision: bool) -> Backend:
    is_weights = path.is_file() and path.suffix.lower() in WEIGHT_SUFFIXES
    if device == "auto":
        device = "cuda" if is_weights and engine not in CPU_ENGINES and _has_cuda() else "cpu"
    if engine not in CPU_ENGINES and (engine, device) != ("auto", "cpu"):
        require(
            is_weights,
            f"{path}: an export runs on the CPU, in openvino or onnxruntime. Give its weight file.",
        )
        return _pytorch_engine(path, device, engine, full_precision)
    require(device == "cpu", f"The {engine} engine runs on the device cpu, not '{device}'.")

    def session(source: Source, key: str) -> Session:
        return (
            OnnxRuntimeSession(source)
            if engine == "onnxruntime"
            else OpenVinoSession(source, key, full_precision)
        )

    if is_weights:
        key, source, metadata = _sparse_graph(path)
        return SparseBackend(session(source, key), metadata)
    if path.suffix.lower() == ".onnx":
        signature = onnx_signature(path)
        return ExportedBackend(session(path.read_bytes, fingerprint(path)), signature, path)

    require(engine != "onnxruntime", f"{path}: an OpenVINO model runs in the openvino engine only.")
    sparse = (path / SPARSE_MODEL).is_file()
    xml = (
        path / SPARSE_MODEL
        if sparse
        else path
        if path.is_file()
        else next(iter(sorted(path.glob("*.xml"))), None)
    )
    if xml is None:
        raise InputError(
            f"{path}: this folder holds neither an OpenVINO model nor best.safetensors."
        )
    runner = session(lambda: xml, fingerprint(xml, xml.with_suffix(".bin")))
    return (
        SparseBackend(runner, openvino_metadata(path))
        if sparse
        else ExportedBackend(runner, openvino_signature(xml), xml)
    )


def _sparse_graph(path: Path) -> tuple[str, Source, Metadata]:
    """PyTorch is imported only when the cache does not know these weights."""
    weights = fingerprint(path)
    key = f"{weights} {__version__} {GRAPH_VERSION}"

    @cache
    def convert() -> tuple[bytes, bytes]:
        from onelook.backends.sparse_graph import sparse_graph
        from onelook.weights.files import load_model

        model = load_model(path)
        # A running training may have replaced the file; its graph must not be cached under the old contents.
        require(
            fingerprint(path) == weights,
            f"{path}: the file changed while it was being read. Try again.",
        )
        return sparse_graph(model), json.dumps([model.spec.names, model.spec.imgsz]).encode()

    def graph() -> bytes:
        return cached(f"{key} graph", lambda: convert()[0])

    def describe() -> bytes:
        graph()  # now, while the file is as it was: a session may ask for it much later
        return convert()[1]

    names, imgsz = json.loads(cached(f"{key} metadata", describe))
    return key, graph, Metadata(tuple(names), imgsz)


def _pytorch_engine(path: Path, device_name: str, engine: str, full_precision: bool) -> Backend:
    import torch

    from onelook.backends.cuda import CudaBackend
    from onelook.backends.devices import pick_device
    from onelook.backends.pytorch import TorchBackend
    from onelook.weights.files import load_model

    device = pick_device(device_name)
    dtype = torch.float16 if device.type == "cuda" and not full_precision else torch.float32
    if engine in ("auto", "torch"):
        return TorchBackend(load_model(path), device, dtype)
    require(
        device.type == "cuda", f"The {engine} engine needs an NVIDIA GPU. Leave the engine at auto."
    )
    return CudaBackend(load_model(path), device, dtype, triton=engine == "triton")


def _has_cuda() -> bool:
    """Importing PyTorch takes seconds, so it is asked only where there is an NVIDIA driver."""
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    import torch

    return torch.cuda.is_available()
