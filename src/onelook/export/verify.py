"""Runs an export beside the model that it came from."""

from pathlib import Path

import cv2
import numpy as np
import torch

from onelook.backends.choose import open_backend
from onelook.backends.protocol import Candidates
from onelook.backends.pytorch import TorchBackend
from onelook.errors import require
from onelook.export.settings import ExportSettings
from onelook.inference.nms import NmsSettings, non_max_suppression
from onelook.models.yolov8 import YOLOv8
from onelook.structures.boxes import iou


def require_same_answers(
    path: Path, source: YOLOv8, settings: ExportSettings, size: tuple[int, int] | None
) -> None:
    """In float32, on blotches of two shapes, or of the one `size` that a static export takes."""
    engine, reference = (
        open_backend(path, "cpu", "openvino", True),
        TorchBackend(source, torch.device("cpu")),
    )
    noise = np.random.default_rng(0).integers(0, 256, (12, 12, 3), np.uint8)
    for shape in [size] if size else [(320, 192), (128, 256)]:
        image = cv2.resize(noise, shape, interpolation=cv2.INTER_CUBIC)[None]
        found, wanted = engine(image, 0.0)[0], reference(image, 0.0)[0]
        if settings.nms:
            rules = NmsSettings(settings.conf, settings.iou)
            agrees = _covers(found, wanted, rules) and _covers(wanted, found, rules)
        else:
            agrees = _same_anchors(found, wanted)
        require(
            agrees,
            "The export does not give the model's answers, so nothing was saved. Please report this.",
        )


def _same_anchors(found: Candidates, wanted: Candidates) -> bool:
    return (
        found.scores.shape == wanted.scores.shape
        and np.allclose(found.scores, wanted.scores, atol=2e-3)
        and np.allclose(found.xyxy, wanted.xyxy, atol=0.25)
    )


def _covers(one: Candidates, other: Candidates, rules: NmsSettings) -> bool:
    """Whether `one` has every object of `other`. Rounding may tip those at a threshold, so both get some slack."""
    kept = non_max_suppression(other, rules)
    overlaps = iou(
        other.xyxy[kept.anchors[kept.scores > rules.conf + 0.01]],
        one.xyxy[non_max_suppression(one, rules).anchors],
    )
    return bool((overlaps.max(axis=1, initial=0) > rules.iou - 0.01).all())
