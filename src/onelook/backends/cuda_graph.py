"""Replays an ordinary function as a CUDA graph. A small network is bound by launching kernels, not by running them."""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor


class _Captured(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    output: Any


class CudaGraph:
    """Calls `function` with its inputs moved to `device`. On a GPU, repeated shapes are replayed from a graph.

    The function must read no value back to the host. Its output is valid until the next call. Every call does
    the work exactly once, so it may change state, as a training step does. Not for several threads at once.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        device: torch.device,
        enabled: bool = True,
        warm_up: int = 0,
        most: int = 32,
    ) -> None:
        self._function, self._device, self._warm_up, self._most = function, device, warm_up, most
        self._stream = torch.cuda.Stream(device) if enabled and device.type == "cuda" else None
        self._pool: Any = None  # graphs never run at once, so they share their memory
        self._graphs: OrderedDict[tuple[torch.Size, ...], _Captured | None] = OrderedDict()

    @contextmanager
    def stream(self) -> Iterator[None]:
        """The stream that captures. Libraries must have set themselves up on it beforehand."""
        if self._stream is None:
            yield
            return
        outer = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(outer)
        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            yield
        outer.wait_stream(self._stream)

    def __call__(self, *inputs: Tensor) -> Any:
        if self._stream is None:
            return self._eager(inputs)
        shapes = tuple(tensor.shape for tensor in inputs)
        is_new = shapes not in self._graphs
        captured = self._graphs.pop(shapes, None)
        with self.stream():
            if (
                is_new or self._warm_up > 0
            ):  # cuDNN's search and Triton's compiler cannot be captured
                self._warm_up -= 1
                output = self._eager(inputs)
            else:
                captured = captured or self._capture(inputs)
                for static, tensor in zip(captured.inputs, inputs, strict=True):
                    static.copy_(
                        tensor.pin_memory() if tensor.is_cpu else tensor, non_blocking=True
                    )
                captured.graph.replay()
                output = captured.output
        self._graphs[shapes] = captured
        if len(self._graphs) > self._most:
            self._graphs.popitem(last=False)
        return output

    def _eager(self, inputs: tuple[Tensor, ...]) -> Any:
        return self._function(
            *(
                tensor.to(self._device, non_blocking=self._device.type == "cuda")
                for tensor in inputs
            )
        )

    def _capture(self, inputs: tuple[Tensor, ...]) -> _Captured:
        statics = [tensor.to(self._device, copy=True) for tensor in inputs]
        if not any(self._graphs.values()):  # a pool dies with its last graph
            self._pool = torch.cuda.graph_pool_handle()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            output = self._function(*statics)
        return _Captured(graph, statics, output)
