"""Prepare the report's pictures: a JPEG inside the page, and boxes that are drawn over it."""

import base64
import io
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from onelook.errors import InputError
from onelook.evaluation.result import Evaluation
from onelook.io.images import read_for_size
from onelook.structures.boxes import Array
from onelook.structures.detections import Detections

LONG_SIDE = 560  # px
GALLERY_SIZE = 6  # images
MAX_FALSE_POSITIVES = 300  # drawn on one image; an untrained model has thousands

BoxKind = Literal["true-positive", "false-positive", "false-negative", "ignored", "label"]


class Box(NamedTuple):
    xyxy: list[float]
    text: str
    kind: BoxKind  # its CSS class


class Picture(NamedTuple):
    uri: str  # empty if the image can no longer be read
    width: int  # in the boxes' coordinates
    height: int
    caption: str
    boxes: list[Box]


def labelled(pixels: Array, xyxy: Array, class_ids: Array, names: Sequence[str]) -> Picture:
    """Show an image with its labels."""
    height, width = pixels.shape[:2]
    boxes = _label_boxes(xyxy, class_ids, names, "label")
    return Picture(_data_uri(pixels), width, height, "", boxes)


def worst_false_negatives(evaluation: Evaluation) -> list[Picture]:
    """Show the images with the most false negatives."""
    counts = [image.is_false_negative.sum() for image in evaluation.mistakes.images]
    return _gallery(evaluation, np.array(counts))


def worst_false_positives(evaluation: Evaluation) -> list[Picture]:
    """Show the images whose false positives have the highest total score."""
    images = zip(evaluation.detections, evaluation.mistakes.images, strict=True)
    totals = [found.scores[image.is_false_positive].sum() for found, image in images]
    return _gallery(evaluation, np.array(totals))


def _gallery(evaluation: Evaluation, badness: Array) -> list[Picture]:
    worst = np.argsort(-badness, kind="stable")[:GALLERY_SIZE]
    return [_show_mistakes(evaluation, index) for index in worst if badness[index] > 0]


def _show_mistakes(evaluation: Evaluation, index: int) -> Picture:
    """Show one image with its true positives, its mistakes and its ignored labels."""
    sample = evaluation.samples[index]
    truth = evaluation.ground_truth[index]
    found = evaluation.detections[index]
    image = evaluation.mistakes.images[index]
    false_positives = found[image.is_false_positive]
    false_negatives = truth[image.is_false_negative]
    ignored = truth[truth.is_ignored]
    boxes = [
        *_label_boxes(ignored.xyxy, ignored.class_ids, found.names, "ignored"),
        *_detection_boxes(found[image.is_true_positive], "true-positive"),
        *_detection_boxes(false_positives[:MAX_FALSE_POSITIVES], "false-positive"),
        *_label_boxes(
            false_negatives.xyxy, false_negatives.class_ids, found.names, "false-negative"
        ),
    ]

    caption = (
        f"{sample.path.name}: {_counted(len(truth) - len(ignored), 'object')}, "
        f"{_counted(len(false_negatives), 'false negative')}, "
        f"{_counted(len(false_positives), 'false positive')}"
    )
    if len(false_positives) > MAX_FALSE_POSITIVES:
        caption += f" (the {MAX_FALSE_POSITIVES} with the highest scores are drawn)"
    try:
        uri = _data_uri(_evaluated_pixels(evaluation, index))
    except (InputError, OSError):
        uri = ""
        caption += ". The image has changed or gone since it was evaluated."
    return Picture(uri, sample.width, sample.height, caption, boxes)


def _evaluated_pixels(evaluation: Evaluation, index: int) -> Array:
    """Read an image as it was evaluated, which in training may be hours ago."""
    path = evaluation.samples[index].path
    status = path.stat()
    if max(status.st_mtime, status.st_ctime) >= evaluation.started:
        return evaluation.detections[index].image  # refuses a file that has changed
    pixels, _ = read_for_size(path, LONG_SIDE)  # for a large photo, far faster
    return pixels


def _label_boxes(xyxy: Array, class_ids: Array, names: Sequence[str], kind: BoxKind) -> list[Box]:
    labels = zip(xyxy.tolist(), class_ids.tolist(), strict=True)
    return [Box(corners, names[class_id], kind) for corners, class_id in labels]


def _detection_boxes(found: Detections, kind: BoxKind) -> list[Box]:
    rows = zip(found.xyxy.tolist(), found.class_names, found.scores.tolist(), strict=True)
    return [Box(corners, f"{name} {score:.2f}", kind) for corners, name, score in rows]


def _counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"


def _data_uri(pixels: Array) -> str:
    """Shrink an RGB image, and encode it as a URI that holds the JPEG itself."""
    image = Image.fromarray(pixels)
    image.thumbnail((LONG_SIDE, LONG_SIDE))
    jpeg = io.BytesIO()
    image.save(jpeg, "JPEG", quality=82)
    return "data:image/jpeg;base64," + base64.b64encode(jpeg.getvalue()).decode()
