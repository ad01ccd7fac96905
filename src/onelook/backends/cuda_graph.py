"""Replay an ordinary function as a CUDA graph.

A small network spends more time launching kernels than running them. A graph launches them all
at once.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor

from onelook.backends.devices import free_memory

Shapes = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class _Capture[Output]:
    """A graph, with the tensors that it reads and writes."""

    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    output: Output

    def replay(self, inputs: Sequence[Tensor]) -> Output:
        for graph_input, tensor in zip(self.inputs, inputs, strict=True):
            source = tensor.pin_memory() if tensor.is_cpu else tensor
            graph_input.copy_(source, non_blocking=True)
        self.graph.replay()
        return self.output


class CudaGraph[Output]:
    """Calls `function` with its inputs moved to `device`. On a GPU, repeated shapes are replayed.

    The function must read no value back to the host. Its output is valid until the next call.
    Every call does the work exactly once, so the function may change state, as a training step
    does. The first `warm_up` calls are never captured. Use it from one thread at a time.
    """

    def __init__(
        self,
        function: Callable[..., Output],
        device: torch.device,
        enabled: bool = True,
        warm_up: int = 0,
        max_graphs: int = 64,
    ) -> None:
        self._function = function
        self._device = device
        self._warm_up_left = warm_up
        self._max_graphs = max_graphs
        self._stream = torch.cuda.Stream(device) if enabled and device.type == "cuda" else None
        self._memory_pool: torch.cuda._POOL_HANDLE | None = None
        # The least recently used comes first. Shapes that have only run eagerly map to None.
        self._captures: OrderedDict[Shapes, _Capture[Output] | None] = OrderedDict()

    @contextmanager
    def stream(self) -> Iterator[None]:
        """Switch to the stream that captures. Libraries must set themselves up on it first."""
        if self._stream is None:
            yield
            return
        outer_stream = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(outer_stream)
        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            yield
        outer_stream.wait_stream(self._stream)

    def has_captured(self, *shapes: tuple[int, ...]) -> bool:
        return self._captures.get(shapes) is not None

    def __call__(self, *inputs: Tensor) -> Output:
        if self._stream is None:
            return self._run_eagerly(inputs)

        shapes = tuple(tensor.shape for tensor in inputs)
        is_new = shapes not in self._captures
        capture = self._captures.pop(shapes, None)
        # New shapes start cuDNN's search and Triton's compiler, which cannot be captured.
        if is_new or self._warm_up_left > 0:
            self._warm_up_left -= 1
            self._make_room()
            with self.stream():
                output = self._run_eagerly(inputs)
        else:
            capture = capture or self._capture(inputs)
            output = capture.replay(inputs)

        self._captures[shapes] = capture
        if len(self._captures) > self._max_graphs:
            self._captures.popitem(last=False)
        return output

    def _make_room(self) -> None:
        """An eager run needs as much memory as the graphs hold. If that is short, they go."""
        is_short = free_memory(self._device) < torch.cuda.memory_reserved(self._device)
        if is_short and any(self._captures.values()):
            torch.cuda.synchronize(self._device)
            self._captures = OrderedDict.fromkeys(self._captures)
            torch.cuda.empty_cache()

    def _run_eagerly(self, inputs: Sequence[Tensor]) -> Output:
        is_cuda = self._device.type == "cuda"
        moved = [tensor.to(self._device, non_blocking=is_cuda) for tensor in inputs]
        return self._function(*moved)

    def _capture(self, inputs: Sequence[Tensor]) -> _Capture[Output]:
        graph_inputs = [tensor.to(self._device, copy=True) for tensor in inputs]
        # Graphs never run at once, so they share a memory pool. A pool dies with its last graph.
        if not any(self._captures.values()):
            self._memory_pool = torch.cuda.graph_pool_handle()
        graph = torch.cuda.CUDAGraph()
        with (
            self.stream(),
            torch.cuda.graph(
                graph, self._memory_pool, self._stream, capture_error_mode="thread_local"
            ),
        ):
            output = self._function(*graph_inputs)
        return _Capture(graph, graph_inputs, output)
