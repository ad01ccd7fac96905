"""The CUDA backend with Triton kernels: for the convolutions, and for NMS in an evaluation."""

from functools import partial

import numpy as np
import torch

from onelook.backends.cuda import CudaBackend
from onelook.backends.kernels.fusion import fuse_for_prediction
from onelook.backends.kernels.suppression import greedy_nms
from onelook.backends.pytorch import AllAnchors, copy_candidates
from onelook.models.yolov8 import YOLOv8
from onelook.structures.boxes import Array
from onelook.structures.candidates import Candidates, Kept

MAX_KEPT = 4096  # of one class in one image: the kernel holds them in registers


class TritonBackend(CudaBackend):
    name = "triton"

    def __init__(self, model: YOLOv8, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__(model, device, dtype)
        fuse_for_prediction(self._model)

    def can_detect(self, max_per_class: int) -> bool:
        return not self._task.is_rotated and max_per_class <= MAX_KEPT

    def detect(
        self, images: Array, conf: float, iou: float, classes: Array | None, max_per_class: int
    ) -> list[tuple[Candidates, Kept]]:
        read = partial(suppress, conf=conf, iou=iou, classes=classes, max_per_class=max_per_class)
        return self._run(images, read)


def suppress(
    anchors: AllAnchors, conf: float, iou: float, classes: Array | None, max_per_class: int
) -> list[tuple[Candidates, Kept]]:
    """Run NMS on every class of every image, and copy only what it keeps to the host."""
    batch_size, num_anchors, num_classes = anchors.scores.shape
    thresholds = torch.full((num_classes,), torch.inf)
    thresholds[slice(None) if classes is None else torch.from_numpy(classes)] = conf
    passes = anchors.scores > thresholds.to(anchors.scores.device)
    image, anchor, class_id = passes.nonzero().T
    scores = anchors.scores[image, anchor, class_id]

    # From the highest score down, and then stably into groups.
    by_score = scores.argsort(descending=True, stable=True)
    groups = image * num_classes + class_id
    by_group = by_score[groups[by_score].argsort(stable=True)]
    boxes = anchors.xyxy[image[by_group], anchor[by_group]]
    is_kept = torch.empty_like(scores, dtype=torch.bool)
    is_kept[by_group] = greedy_nms(boxes, passes.sum(dim=1).flatten(), iou, max_per_class)
    kept = by_score[is_kept[by_score]]
    kept = kept[image[kept].argsort(stable=True)]

    # An image's candidates are the anchors that were kept for any class.
    is_candidate = passes.new_zeros(batch_size, num_anchors)
    is_candidate[image[kept], anchor[kept]] = True
    row = (is_candidate.cumsum(dim=1) - 1)[image[kept], anchor[kept]]
    images, rows, class_ids = torch.stack([image[kept], row, class_id[kept]]).cpu().numpy()
    starts = np.searchsorted(images, np.arange(1, batch_size))
    columns = (np.split(column, starts) for column in (rows, class_ids, scores[kept].cpu().numpy()))
    all_candidates = copy_candidates(anchors, is_candidate)
    return list(zip(all_candidates, map(Kept, *columns), strict=True))
