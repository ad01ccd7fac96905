"""Check that an export gives the answers of the model that it came from."""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch

from onelook.backends.choose import open_backend
from onelook.backends.exported import standard_input
from onelook.backends.pytorch import decode_all, select_candidates
from onelook.errors import require
from onelook.export.settings import ExportSettings
from onelook.inference.nms import NmsSettings, non_max_suppression
from onelook.models.head import HeadOutput, decode_boxes
from onelook.models.yolov8 import YOLOv8
from onelook.structures import boxes
from onelook.structures.boxes import Array
from onelook.structures.candidates import Candidates
from onelook.tasks import task_of

TEST_SIZES = [(320, 192), (128, 256)]  # for an export that takes any size
EVERY_ANCHOR = -1.0  # as `conf`
BOX_TOLERANCE = 0.25  # pixels
SCORE_TOLERANCE = 2e-3
EXTRA_TOLERANCE = 2e-3  # of the third branch and the prototypes, as a share of their largest value
LOGIT_ROUNDING = 1e-5  # float32's error after all the layers, as a share of the largest logit


class Expected(NamedTuple):
    """A model's answer for every anchor, and how far rounding alone can move each number."""

    candidates: Candidates
    box_rounding: Array  # (A, 4)
    score_rounding: Array  # (A, C)


def require_same_answers(
    paths: list[Path], model: YOLOv8, settings: ExportSettings, fixed_size: tuple[int, int] | None
) -> None:
    """Run each form of an export beside the model, in float32, on images of coloured blotches."""
    model = model.fused()
    backends = [
        open_backend(path, "cpu", "auto", full_precision=True, is_brief=True) for path in paths
    ]
    blotches = np.random.default_rng(0).integers(0, 256, (12, 12, 3), np.uint8)
    for size in [fixed_size] if fixed_size else TEST_SIZES:
        image = cv2.resize(blotches, size, interpolation=cv2.INTER_CUBIC)
        expected = _run_model(model, image)
        for backend in backends:
            (found,) = backend(image[None], EVERY_ANCHOR)
            if settings.nms:
                agrees = _same_detections(found, expected, NmsSettings(settings.conf, settings.iou))
            else:
                agrees = _same_anchors(found, expected)
            require(
                agrees and _same_extras(found, expected.candidates),
                "The export does not give the model's answers, so nothing was saved. "
                "Please report this.",
            )


@torch.inference_mode()
def _run_model(model: YOLOv8, image: Array) -> Expected:
    """Run the model, and bound the effect of rounding by nudging its logits either way.

    For a trained model that effect is next to nothing. A barely trained one can have logits in the
    millions, and then rounding decides between two bins that nearly tie.
    """
    images = torch.from_numpy(standard_input(image)).contiguous(memory_format=torch.channels_last)
    output: HeadOutput = model(images)
    box_logits = output.box_logits[0]
    class_logits = output.class_logits[0]

    # A slope across each side's bins moves its distance one way, whichever bins are likely.
    bins = torch.arange(model.spec.reg_max).repeat(4)
    slope = LOGIT_ROUNDING * box_logits.abs().max() * bins
    largest_boxes = decode_boxes(box_logits + slope, output.anchors)
    smallest_boxes = decode_boxes(box_logits - slope, output.anchors)
    shift = LOGIT_ROUNDING * class_logits.abs().max()
    score_rounding = (class_logits + shift).sigmoid() - (class_logits - shift).sigmoid()

    box_rounding = (largest_boxes - smallest_boxes).abs()
    task = task_of(model.spec)
    if task.is_rotated:  # each side then moves all four coordinates
        box_rounding = box_rounding.sum(dim=1, keepdim=True).expand(-1, 4)
    (candidates,) = select_candidates(decode_all(output, task), EVERY_ANCHOR)
    return Expected(candidates, box_rounding.numpy(), score_rounding.numpy())


def _same_extras(found: Candidates, expected: Candidates) -> bool:
    """Compare mask coefficients, keypoints or angles, and the prototypes."""
    if expected.extras is None or found.extras is None:
        return expected.extras is None

    def are_close(values: Array, wanted: Array) -> Array:
        return np.abs(values - wanted) <= EXTRA_TOLERANCE * (1 + np.abs(wanted).max())

    if found.is_final:  # after NMS, it is enough that some anchor has each detection's
        agrees = all(
            are_close(row, expected.extras).all(axis=1).any() for row in found.extras[:100]
        )
    else:
        agrees = bool(are_close(found.extras, expected.extras).all())
    if expected.prototypes is None or found.prototypes is None:
        return agrees and expected.prototypes is None
    return agrees and bool(are_close(found.prototypes, expected.prototypes).all())


def _same_anchors(found: Candidates, expected: Expected) -> bool:
    if found.scores.shape != expected.candidates.scores.shape:
        return False
    box_errors = np.abs(found.xyxy - expected.candidates.xyxy)
    score_errors = np.abs(found.scores - expected.candidates.scores)
    boxes_agree = (box_errors <= BOX_TOLERANCE + expected.box_rounding).all()
    scores_agree = (score_errors <= SCORE_TOLERANCE + expected.score_rounding).all()
    return bool(boxes_agree and scores_agree)


def _same_detections(found: Candidates, expected: Expected, settings: NmsSettings) -> bool:
    """Tell whether each side has the other's objects, apart from those that rounding decides."""
    has_unstable_box = expected.box_rounding.max(axis=1) > BOX_TOLERANCE
    has_unstable_score = expected.score_rounding.max(axis=1) > SCORE_TOLERANCE
    allowed = np.count_nonzero(has_unstable_box | has_unstable_score)
    missing = _count_unmatched(expected.candidates, found, settings)
    extra = _count_unmatched(found, expected.candidates, settings)
    return bool(max(missing, extra) <= allowed)


def _count_unmatched(one: Candidates, other: Candidates, settings: NmsSettings) -> int:
    """Count the detections of `one` that no detection of `other` is, or would suppress.

    NMS may keep either of two boxes whose scores tie, so an overlap is enough. Both thresholds get
    some slack, and boxes too thin to overlap anything are left out.
    """
    kept = non_max_suppression(one, settings)
    xyxy = one.xyxy[kept.anchors]
    is_clear = (kept.scores > settings.conf + 0.01) & (boxes.sides(xyxy).min(axis=1) > 1)
    other_xyxy = other.xyxy[non_max_suppression(other, settings).anchors]
    best_iou = boxes.iou(xyxy[is_clear], other_xyxy).max(axis=1, initial=0)
    return int(np.count_nonzero(best_iou < settings.iou - 0.01))
