"""Runs the network in PyTorch, on any device."""

import torch
from torch import Tensor

from onelook.backends.protocol import Candidates
from onelook.models.decoding import decode_boxes, make_anchors
from onelook.structures.boxes import Array
from onelook.weights.files import Model


class TorchBackend:
    name = "torch"
    fixed_size: tuple[int, int] | None = None
    workers = 2  # one batch runs while the last is suppressed

    def __init__(
        self, model: Model, device: torch.device, dtype: torch.dtype = torch.float32
    ) -> None:
        self.metadata, self.batch = model.metadata, 4 if device.type == "cpu" else 16
        self._device, self._dtype = device, dtype
        self._network = (
            model.network.folded().to(device, dtype).to(memory_format=torch.channels_last)
        )

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """(B, H, W, 3) uint8 -> boxes (B, A, 4) and scores (B, A, C). Static shapes, and no host reads."""
        box_logits, class_logits = self._network((images.permute(0, 3, 1, 2) / 255).to(self._dtype))
        anchors = make_anchors(images.shape[1], images.shape[2], images.device)
        return decode_boxes(box_logits, anchors), class_logits.float().sigmoid()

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
