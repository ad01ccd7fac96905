"""Run the network in PyTorch, on any device."""

from collections.abc import Callable
from functools import partial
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
        return self._run(images, partial(select_candidates, conf=conf))

    def _run[Result](self, images: Array, read: Callable[[AllAnchors], Result]) -> Result:
        """Predict every anchor, and let `read` bring what is wanted of them to the host."""
        if self._device.type == "cpu":
            return self._run_here(images, read)
        return device_thread(self._device).submit(self._run_here, images, read).result()

    @torch.inference_mode()
    def _run_here[Result](self, images: Array, read: Callable[[AllAnchors], Result]) -> Result:
        return read(self._predict_from_host(torch.from_numpy(images)))

    def _predict_from_host(self, images: Tensor) -> AllAnchors:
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
    """Copy the anchors that have a score over `conf` to the host."""
    return copy_candidates(anchors, anchors.scores.amax(dim=2) > conf)


def copy_candidates(anchors: AllAnchors, is_candidate: Tensor) -> list[Candidates]:
    """Copy the anchors of a (B, A) mask to the host."""
    columns = [values for values in anchors[:3] if values is not None]
    table = torch.cat(columns, dim=2)
    counts = is_candidate.sum(dim=1).to("cpu", non_blocking=table.is_cuda)  # the rows' copy waits
    rows = table[is_candidate].cpu().numpy()
    prototypes = None if anchors.prototypes is None else anchors.prototypes.cpu().float().numpy()

    all_candidates = []
    scores_end = 4 + anchors.scores.shape[2]
    start = 0
    for index, count in enumerate(counts.tolist()):
        own = rows[start : start + count]
        extras = None if anchors.extras is None else own[:, scores_end:]
        own_prototypes = None if prototypes is None else prototypes[index]
        all_candidates.append(Candidates(own[:, :4], own[:, 4:scores_end], extras, own_prototypes))
        start += count
    return all_candidates
