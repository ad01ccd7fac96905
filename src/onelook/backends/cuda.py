"""The PyTorch backend as a CUDA graph: scaling, network and decoding in a single launch."""

from collections.abc import Callable
from threading import Lock

import torch
from torch import Tensor

from onelook.backends.cuda_graph import CudaGraph
from onelook.backends.pytorch import AllAnchors, TorchBackend
from onelook.models.yolov8 import YOLOv8
from onelook.structures.boxes import Array

MAX_GRAPHS = 16  # one for each input shape


class CudaBackend(TorchBackend):
    name = "cuda"

    def __init__(self, model: YOLOv8, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__(model, device, dtype)
        self._graph = CudaGraph(self.predict_all, device, max_graphs=MAX_GRAPHS)
        self._lock = Lock()  # a graph's outputs must be read before the next replay

    def _run[Result](self, images: Array, read: Callable[[AllAnchors], Result]) -> Result:
        with self._lock:
            # A replay needs no particular thread, and waking another would add to the delay.
            if self._graph.has_captured(images.shape):
                return self._run_here(images, read)
            return super()._run(images, read)

    def _predict_from_host(self, images: Tensor) -> AllAnchors:
        is_usual = len(images) in (1, self.batch)  # a leftover batch seldom comes again
        return self._graph(images) if is_usual else super()._predict_from_host(images)
