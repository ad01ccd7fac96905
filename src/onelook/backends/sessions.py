"""OpenVINO and ONNX Runtime behind one call: arrays in, arrays out."""

import io
import platform
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, Protocol

from onelook.backends.runtimes import import_onnxruntime, import_openvino, openvino_core
from onelook.errors import InputError, is_out_of_memory
from onelook.io.cache import cached
from onelook.machine import cores
from onelook.structures.boxes import Array

Source = Callable[
    [], bytes | Path
]  # makes an ONNX model, or names an OpenVINO one; called only if needed
Variant = tuple[
    tuple[int, ...] | None, bool
]  # the input's shape, or None for any; and whether for bulk
OWN_SHAPES = {
    False: 3,
    True: 1,
}  # by bulk: a folder of mixed sizes would not repay compiling for each
# OpenVINO's Python binding sets itself up during its first inference, and deadlocks if two threads get there at once.
_FIRST_USE = threading.Lock()


class Session(Protocol):
    name: str
    workers: int

    def run(self, inputs: Sequence[Array], bulk: bool) -> list[Array]: ...


class Compiled(NamedTuple):
    model: Any
    idle: SimpleQueue[Any]  # requests; each serves one thread at a time

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        try:
            request = self.idle.get_nowait()
        except Empty:
            request = self.model.create_infer_request()
        try:
            return list(request.infer(list(inputs), share_inputs=True).values())
        finally:
            self.idle.put(request)


class OpenVinoSession:
    """One image at a time on all cores, or in bulk one image per core, which wastes less time on waiting."""

    name = "openvino"

    def __init__(self, source: Source, key: str, full_precision: bool) -> None:
        with _FIRST_USE:
            self._openvino = import_openvino()
        self._core = openvino_core()
        self._source, self._key = source, key
        has_bfloat16 = "BF16" in self._core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        self._precision = "bf16" if has_bfloat16 and not full_precision else "f32"
        self.workers = min(cores(), 16)
        self._variants: dict[Variant, Compiled] = {}

    def run(self, inputs: Sequence[Array], bulk: bool) -> list[Array]:
        if compiled := self._variants.get(self._variant(inputs[0].shape, bulk)):
            return compiled.run(inputs)
        with _FIRST_USE:
            variant = self._variant(inputs[0].shape, bulk)
            with model_errors(f"{self.name} cannot load the model"):
                compiled = self._variants.get(variant) or Compiled(
                    self._compile(*variant), SimpleQueue()
                )
            outputs = compiled.run(inputs)
            self._variants[variant] = compiled
        return outputs

    def _variant(self, shape: tuple[int, ...], bulk: bool) -> Variant:
        """A model compiled for one shape is a tenth faster. The first shapes get their own; the rest share one."""
        has_room = sum(mode == bulk for _, mode in list(self._variants)) < OWN_SHAPES[bulk]
        return (shape if has_room or (shape, bulk) in self._variants else None), bulk

    def _compile(self, shape: tuple[int, ...] | None, bulk: bool) -> Any:
        config = {
            "INFERENCE_PRECISION_HINT": self._precision,
            "NUM_STREAMS": str(self.workers if bulk else 1),
            "INFERENCE_NUM_THREADS": cores(),
            "ENABLE_CPU_PINNING": False,  # decoding and encoding threads share the cores
        }
        fresh = []

        def build() -> bytes:
            model = self._core.read_model(self._source())
            if shape:
                model.reshape({0: list(shape)})
            fresh.append(self._core.compile_model(model, "CPU", config))
            return fresh[0].export_model().getvalue()

        machine = (
            platform.machine(),
            self._core.get_property("CPU", "FULL_DEVICE_NAME"),
            self._precision,
        )
        blob = cached(repr((self._key, shape, self._openvino.__version__, machine)), build)
        return fresh[0] if fresh else self._core.import_model(io.BytesIO(blob), "CPU", config)


class OnnxRuntimeSession:
    name = "onnxruntime"
    workers = 2

    def __init__(self, source: Source) -> None:
        onnxruntime = import_onnxruntime()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = cores(), 3
        options.enable_mem_pattern = False  # it would keep a plan for every input shape
        with model_errors(f"{self.name} cannot load the model"):
            self._session = onnxruntime.InferenceSession(
                source(), options, providers=["CPUExecutionProvider"]
            )
        self._names = [entry.name for entry in self._session.get_inputs()]

    def run(self, inputs: Sequence[Array], bulk: bool) -> list[Array]:
        return self._session.run(None, dict(zip(self._names, inputs, strict=True)))


@contextmanager
def model_errors(what: str) -> Iterator[None]:
    """Neither library has one type for a bad model, and ONNX Runtime's are not even `RuntimeError`s."""
    try:
        yield
    except Exception as error:
        if isinstance(error, InputError) or is_out_of_memory(error):
            raise
        cause = str(error).strip().rpartition("\n")[2][:200]
        raise InputError(f"{what} ({cause}). If it is an export, export it again.") from error
