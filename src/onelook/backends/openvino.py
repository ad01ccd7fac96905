"""Run a graph in OpenVINO, on the CPU. Compiled models are kept in the cache."""

import io
import platform
import threading
from collections.abc import Sequence
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, NamedTuple

from onelook.backends.protocol import GraphSource
from onelook.backends.runtimes import import_openvino, model_errors, openvino_core
from onelook.io import cache
from onelook.machine import cores
from onelook.structures.boxes import Array

if TYPE_CHECKING:
    import openvino

# A model that is compiled for one input shape is a tenth faster, so the first few shapes get their
# own. In bulk only the first does: a folder of mixed sizes would not repay the compiling.
STATIC_SHAPES = 3
STATIC_SHAPES_IN_BULK = 1
MAX_WORKERS = 16

# The Python binding sets itself up on first use, and deadlocks if two threads get there at once.
_FIRST_USE = threading.Lock()


class Variant(NamedTuple):
    """One way to compile a graph."""

    shape: tuple[int, ...] | None  # of the first input; None for any shape
    bulk: bool  # one image on each core, instead of one image on all cores


class RequestPool:
    """A compiled model and its inference requests, each of which serves one thread at a time."""

    def __init__(self, model: "openvino.CompiledModel") -> None:
        self._model = model
        self._idle: SimpleQueue[openvino.InferRequest] = SimpleQueue()

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        try:
            request = self._idle.get_nowait()
        except Empty:
            request = self._model.create_infer_request()
        try:
            return list(request.infer(list(inputs), share_inputs=True).values())
        finally:
            self._idle.put(request)


class OpenVinoSession:
    """Compiles each variant of the graph when an input first needs it.

    A brief session is for a few calls. It compiles once, for any shape, and spares the cache.
    """

    name = "openvino"

    def __init__(self, source: GraphSource, full_precision: bool, is_brief: bool) -> None:
        with _FIRST_USE:
            self._version = import_openvino().__version__
            self._core = openvino_core()
        self.workers = min(cores(), MAX_WORKERS)
        self._source = source
        self._is_brief = is_brief
        has_bfloat16 = "BF16" in self._core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        self._precision = "bf16" if has_bfloat16 and not full_precision else "f32"
        self._pools: dict[Variant, RequestPool] = {}

    def run(self, inputs: Sequence[Array], bulk: bool) -> list[Array]:
        pool = self._pools.get(self._variant_for(inputs[0].shape, bulk))
        if pool:
            return pool.run(inputs)

        with _FIRST_USE:
            variant = self._variant_for(inputs[0].shape, bulk)
            pool = self._pools.get(variant)  # another thread may have compiled it meanwhile
            if not pool:
                with model_errors(f"{self.name} cannot load the model"):
                    pool = RequestPool(self._compile(variant))
            outputs = pool.run(inputs)
            self._pools[variant] = pool
        return outputs

    def _variant_for(self, shape: tuple[int, ...], bulk: bool) -> Variant:
        if self._is_brief:
            return Variant(None, bulk)
        static = Variant(shape, bulk)
        if static in self._pools:
            return static
        compiled = [variant for variant in list(self._pools) if variant.bulk == bulk]
        limit = STATIC_SHAPES_IN_BULK if bulk else STATIC_SHAPES
        return static if len(compiled) < limit else Variant(None, bulk)

    def _compile(self, variant: Variant) -> "openvino.CompiledModel":
        """Compile the graph, or load what an earlier process compiled."""
        config = {
            "INFERENCE_PRECISION_HINT": self._precision,
            "NUM_STREAMS": str(self.workers if variant.bulk else 1),
            "INFERENCE_NUM_THREADS": cores(),
            "ENABLE_CPU_PINNING": False,  # threads that decode and encode share the cores
        }
        processor = (platform.machine(), self._core.get_property("CPU", "FULL_DEVICE_NAME"))
        key = repr((self._source.key, variant.shape, self._precision, self._version, processor))
        if blob := cache.load(key):
            return self._core.import_model(io.BytesIO(blob), "CPU", config)

        serialised = self._source.load()
        model = self._core.read_model(serialised.graph, serialised.weights)
        if variant.shape:
            model.reshape({0: list(variant.shape)})
        compiled = self._core.compile_model(model, "CPU", config)
        if not self._is_brief:
            cache.store(key, compiled.export_model().getvalue())
        return compiled
