"""Run a graph in ONNX Runtime, on the CPU."""

from collections.abc import Sequence

from onelook.backends.protocol import GraphSource
from onelook.backends.runtimes import import_onnxruntime, model_errors
from onelook.machine import cores
from onelook.structures.boxes import Array

LOG_ERRORS_ONLY = 3


class OnnxRuntimeSession:
    """One session serves every input shape and every thread."""

    name = "onnxruntime"
    workers = 2

    def __init__(self, source: GraphSource) -> None:
        onnxruntime = import_onnxruntime()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = cores()
        options.log_severity_level = LOG_ERRORS_ONLY
        options.enable_mem_pattern = False  # it would keep a plan for every input shape
        with model_errors(f"{self.name} cannot load the model"):
            self._session = onnxruntime.InferenceSession(
                source.load().graph, options, providers=["CPUExecutionProvider"]
            )
        self._input_names = [entry.name for entry in self._session.get_inputs()]

    def run(self, inputs: Sequence[Array], bulk: bool) -> list[Array]:
        return self._session.run(None, dict(zip(self._input_names, inputs, strict=True)))
