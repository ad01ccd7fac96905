"""The PyTorch backend as a CUDA graph: scaling, network and decoding in a single launch."""

import threading

import torch

from onelook.backends.cuda_graph import CudaGraph
from onelook.backends.pytorch import TorchBackend, select_candidates
from onelook.errors import needs_extra
from onelook.models.yolov8 import YOLOv8
from onelook.structures.boxes import Array
from onelook.structures.candidates import Candidates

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
        self._lock = threading.Lock()  # a graph has one set of inputs and outputs

    @torch.inference_mode()
    def __call__(self, images: Array, conf: float, *, bulk: bool = False) -> list[Candidates]:
        with self._lock:
            return select_candidates(self._graph(torch.from_numpy(images)), conf)
