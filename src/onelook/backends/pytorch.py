"""Run the network in PyTorch, on any device."""

from typing import NamedTuple

import torch
from torch import Tensor

from onelook.backends.devices import device_thread, memory_format
from onelook.models.head import HeadOutput
from onelook.models.spec import Metadata
from onelook.models.yolov8 import YOLOv8
from onelook.structures.boxes import Array
from onelook.structures.candidates import Candidates
from onelook.tasks import Task, task_of


class AllAnchors(NamedTuple):
    """What `Candidates` holds, for every anchor of a batch."""

    xyxy: Tensor  # (B, A, 4)
    scores: Tensor  # (B, A, C)
    extras: Tensor | None  # (B, A, E)
    prototypes: Tensor | None  # (B, E, H / 4, W / 4)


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
        self._task = task_of(model.spec)
        self._device = device
        self._dtype = dtype
        self._model = model.fused().to(device, dtype).to(memory_format=memory_format(device))

    def __call__(self, images: Array, conf: float, *, bulk: bool = False) -> list[Candidates]:
        if self._device.type == "cpu":
            return self._find_candidates(images, conf)
        return device_thread(self._device).submit(self._find_candidates, images, conf).result()

    @torch.inference_mode()
    def _find_candidates(self, images: Array, conf: float) -> list[Candidates]:
        return select_candidates(self._run(torch.from_numpy(images)), conf)

    def _run(self, images: Tensor) -> AllAnchors:
        return self.predict_all(images.to(self._device))

    def predict_all(self, images: Tensor) -> AllAnchors:
        """Predict and decode every anchor of (B, H, W, 3) uint8 images.

        Shapes are static and nothing is read back to the host, so a CUDA graph can capture this.
        """
        scaled = images.permute(0, 3, 1, 2) / 255
        scaled = scaled.to(self._dtype).contiguous(memory_format=memory_format(self._device))
        return decode_all(self._model(scaled), self._task)


def decode_all(output: HeadOutput, task: Task) -> AllAnchors:
    if output.extras is None:
        return AllAnchors(output.boxes(), output.scores(), None, None)
    xyxy, extras = task.decode_anchors(
        torch, output.boxes(), output.extras.float(), *output.anchors
    )
    return AllAnchors(xyxy, output.scores(), extras.flatten(2), output.prototypes)


def select_candidates(anchors: AllAnchors, conf: float) -> list[Candidates]:
    """Copy the anchors that have a score over `conf` to the host, in one transfer."""
    passes = anchors.scores.amax(dim=2) > conf  # (B, A)
    columns = [values for values in anchors[:3] if values is not None]
    rows = torch.cat(columns, dim=2)[passes].cpu()
    prototypes = None if anchors.prototypes is None else anchors.prototypes.cpu().float().numpy()

    all_candidates = []
    for index, own_rows in enumerate(rows.split(passes.sum(dim=1).tolist())):
        parts = own_rows.split([values.shape[2] for values in columns], dim=1)
        xyxy, scores, *extras = (part.numpy() for part in parts)
        own_prototypes = None if prototypes is None else prototypes[index]
        all_candidates.append(Candidates(xyxy, scores, next(iter(extras), None), own_prototypes))
    return all_candidates
