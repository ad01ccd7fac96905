"""Runs the network in PyTorch, on any device."""

import torch
from torch import Tensor

from onelook.backends.protocol import Candidates
from onelook.models.spec import Metadata
from onelook.models.yolov8 import YOLOv8
from onelook.structures.boxes import Array


class TorchBackend:
    name = "torch"
    fixed_size: tuple[int, int] | None = None
    workers = 2  # one batch runs while the last is suppressed

    def __init__(
        self, model: YOLOv8, device: torch.device, dtype: torch.dtype = torch.float32
    ) -> None:
        self.metadata: Metadata = model.spec
        self.batch = 4 if device.type == "cpu" else 16
        self._device, self._dtype = device, dtype
        self._network = model.fused().to(device, dtype).to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """(B, H, W, 3) uint8 -> boxes (B, A, 4) and scores (B, A, C). Static shapes, and no host reads."""
        output = self._network((images.permute(0, 3, 1, 2) / 255).to(self._dtype))
        return output.boxes(), output.scores()

    @torch.inference_mode()
    def __call__(self, images: Array, conf: float, *, bulk: bool = False) -> list[Candidates]:
        return survivors(*self.forward(torch.from_numpy(images).to(self._device)), conf)


def survivors(xyxy: Tensor, scores: Tensor, conf: float) -> list[Candidates]:
    """Copies to the host only the anchors that can matter."""
    passing = scores.amax(dim=2) > conf
    rows = torch.cat([xyxy, scores], dim=2)[passing].cpu()
    return [
        Candidates(part[:, :4].numpy(), part[:, 4:].numpy())
        for part in rows.split(passing.sum(dim=1).tolist())
    ]
