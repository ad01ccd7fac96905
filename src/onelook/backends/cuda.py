"""The PyTorch backend as a CUDA graph: scaling, network and decoding in a single launch."""

import torch
from torch import Tensor

from onelook.backends.cuda_graph import CudaGraph
from onelook.backends.pytorch import AllAnchors, TorchBackend
from onelook.errors import needs_extra
from onelook.models.yolov8 import YOLOv8

MAX_GRAPHS = 16  # one for each input shape


class CudaBackend(TorchBackend):
    def __init__(
        self, model: YOLOv8, device: torch.device, dtype: torch.dtype, triton: bool
    ) -> None:
        super().__init__(model, device, dtype)
        self.name = "triton" if triton else "cuda"
        if triton:
            with needs_extra("triton", "The triton engine"):
                from onelook.backends.kernels.fusion import fuse_for_prediction
            fuse_for_prediction(self._model)
        self._graph = CudaGraph(self.predict_all, device, max_graphs=MAX_GRAPHS)

    def _run(self, images: Tensor) -> AllAnchors:
        return self._graph(images)  # the device's one thread reads the outputs before the next call
