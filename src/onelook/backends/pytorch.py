"""Run the network in PyTorch, on any device."""

import torch
from torch import Tensor

from onelook.models.head import HeadOutput
from onelook.models.spec import Metadata
from onelook.models.yolov8 import YOLOv8
from onelook.structures.boxes import Array
from onelook.structures.candidates import Candidates


class TorchBackend:
    """Runs a fused copy of the model, so the caller may go on training the original."""

    name = "torch"
    fixed_size: tuple[int, int] | None = None
    workers = 2  # one batch runs while the last goes through NMS

    def __init__(
        self, model: YOLOv8, device: torch.device, dtype: torch.dtype = torch.float32
    ) -> None:
        self.metadata: Metadata = model.spec
        self.batch = 4 if device.type == "cpu" else 16
        self._device = device
        self._dtype = dtype
        self._model = model.fused().to(device, dtype).to(memory_format=torch.channels_last)

    @torch.inference_mode()
    def __call__(self, images: Array, conf: float, *, bulk: bool = False) -> list[Candidates]:
        xyxy, scores = self.predict_all(torch.from_numpy(images).to(self._device))
        return select_candidates(xyxy, scores, conf)

    def predict_all(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Give every anchor's box (B, A, 4) and scores (B, A, C), for (B, H, W, 3) uint8 images.

        Shapes are static and nothing is read back to the host, so a CUDA graph can capture this.
        """
        scaled = images.permute(0, 3, 1, 2) / 255
        output: HeadOutput = self._model(scaled.to(self._dtype))
        return output.boxes(), output.scores()


def select_candidates(xyxy: Tensor, scores: Tensor, conf: float) -> list[Candidates]:
    """Copy the anchors that have a score over `conf` to the host, in one transfer."""
    passes = scores.amax(dim=2) > conf  # (B, A)
    rows = torch.cat([xyxy, scores], dim=2)[passes].cpu()
    rows_by_image = rows.split(passes.sum(dim=1).tolist())
    return [Candidates(part[:, :4].numpy(), part[:, 4:].numpy()) for part in rows_by_image]
