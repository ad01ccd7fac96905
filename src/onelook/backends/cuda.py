"""The PyTorch engine as one CUDA graph per input shape: scaling, network and decoding in a single launch."""

import threading

import torch

from onelook.backends.cuda_graph import CudaGraph
from onelook.backends.protocol import Candidates
from onelook.backends.pytorch import TorchBackend, survivors
from onelook.errors import needs_extra
from onelook.models.yolov8 import YOLOv8
from onelook.structures.boxes import Array

MOST_GRAPHS = 16


class CudaBackend(TorchBackend):
    def __init__(
        self, model: YOLOv8, device: torch.device, dtype: torch.dtype, triton: bool
    ) -> None:
        super().__init__(model, device, dtype)
        self.name = "triton" if triton else "cuda"
        if triton:
            with needs_extra("triton", "The triton engine"):
                from onelook.backends.kernels.fusion import fuse_for_prediction
            fuse_for_prediction(self._network)
        self._replay = CudaGraph(self.forward, device, most=MOST_GRAPHS)
        self._lock = threading.Lock()  # a graph has one set of inputs and outputs

    @torch.inference_mode()
    def __call__(self, images: Array, conf: float, *, bulk: bool = False) -> list[Candidates]:
        with self._lock:
            xyxy, scores = self._replay(torch.from_numpy(images))
            return survivors(xyxy, scores, conf)
