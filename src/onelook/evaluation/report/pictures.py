"""Prepare the report's pictures: a JPEG inside the page, and boxes that are drawn over it."""

import base64
import io
from collections.abc import Sequence
from typing import Literal, NamedTuple

import cv2
import numpy as np
from PIL import Image

from onelook.datasets.ground_truth import GroundTruth
from onelook.errors import InputError
from onelook.evaluation.label_mistakes import LabelMistake
from onelook.evaluation.result import Evaluation
from onelook.io.images import read_for_size
from onelook.structures.boxes import Array
from onelook.structures.detections import Detections
from onelook.structures.geometry import Figure, Geometry

LONG_SIDE = 560  # px
GALLERY_SIZE = 6  # images
MAX_FALSE_POSITIVES = 300  # drawn on one image; an untrained model has thousands

BoxKind = Literal["true-positive", "false-positive", "false-negative", "ignored", "label"]


class Box(NamedTuple):
    xyxy: list[float]
    text: str
    kind: BoxKind  # its CSS class
    outline: str  # an SVG path: the mask, or the rotated box
    bones: str  # another: the lines between the keypoints
    points: Sequence[Sequence[float]]
    is_rotated: bool  # the upright box is then not drawn


class Picture(NamedTuple):
    uri: str  # empty if the image can no longer be read
    width: int  # in the boxes' coordinates
    height: int
    caption: str
    boxes: list[Box]


class AugmentedSample(NamedTuple):
    """A training image as the network sees it."""

    pixels: Array  # (H, W, 3) uint8 RGB
    xyxy: Array  # (N, 4)
    class_ids: Array  # (N,)
    geometry: Geometry | None = None


def labelled(sample: AugmentedSample, names: Sequence[str]) -> Picture:
    """Show an image with its labels."""
    height, width = sample.pixels.shape[:2]
    return Picture(
        _data_uri(sample.pixels), width, height, "", _label_boxes(sample, names, "label")
    )


def worst_false_negatives(evaluation: Evaluation) -> list[Picture]:
    """Show the images with the most false negatives."""
    counts = [image.is_false_negative.sum() for image in evaluation.mistakes.images]
    return _gallery(evaluation, np.array(counts))


def worst_false_positives(evaluation: Evaluation) -> list[Picture]:
    """Show the images whose false positives have the highest total score."""
    images = zip(evaluation.detections, evaluation.mistakes.images, strict=True)
    totals = [found.scores[image.is_false_positive].sum() for found, image in images]
    return _gallery(evaluation, np.array(totals))


def label_mistake(mistake: LabelMistake) -> Picture:
    """Show the surroundings of a doubtful label, with the label and what the model sees."""
    caption = f"{mistake.score:.2f}, {mistake.path.name}: {mistake.describe()}"
    xyxy = np.array([mistake.xyxy, mistake.label_xyxy or mistake.xyxy])
    try:
        pixels, header = read_for_size(mistake.path, 2 * LONG_SIDE)
    except InputError:
        return Picture("", LONG_SIDE, LONG_SIDE // 2, f"{caption}. The image has gone.", [])

    xyxy *= pixels.shape[1] / header.width
    corners = xyxy.reshape(-1, 2)
    margin = max(np.ptp(corners, axis=0).max() / 2, max(pixels.shape) / 8)
    left, top = np.maximum(corners.min(axis=0) - margin, 0).astype(int)
    right, bottom = (corners.max(axis=0) + margin).astype(int)
    crop = pixels[top:bottom, left:right]
    seen, labelled = (xyxy - (left, top, left, top))[:, None]
    boxes = _boxes(seen, None, [mistake.name], "false-positive")
    if mistake.label_name is not None:
        boxes += _boxes(labelled, None, [mistake.label_name], "label")
        if mistake.kind == "wrong class":  # the two captions would cover each other
            boxes[0] = boxes[0]._replace(text="")
    return Picture(_data_uri(crop), crop.shape[1], crop.shape[0], caption, boxes)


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
        *_label_boxes(ignored, found.names, "ignored"),
        *_detection_boxes(found[image.is_true_positive], "true-positive"),
        *_detection_boxes(false_positives[:MAX_FALSE_POSITIVES], "false-positive"),
        *_label_boxes(false_negatives, found.names, "false-negative"),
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


def _label_boxes(
    labels: GroundTruth | AugmentedSample, names: Sequence[str], kind: BoxKind
) -> list[Box]:
    texts = [names[class_id] for class_id in labels.class_ids.tolist()]
    return _boxes(labels.xyxy, labels.geometry, texts, kind)


def _detection_boxes(found: Detections, kind: BoxKind) -> list[Box]:
    rows = zip(found.class_names, found.scores.tolist(), strict=True)
    return _boxes(found.xyxy, found.geometry, [f"{name} {score:.2f}" for name, score in rows], kind)


def _boxes(
    xyxy: Array, geometry: Geometry | None, texts: Sequence[str], kind: BoxKind
) -> list[Box]:
    figures = geometry.figures() if geometry else [Figure()] * len(xyxy)
    boxes = []
    for corners, figure, text in zip(xyxy.tolist(), figures, texts, strict=True):
        rings = figure.rings if figure.frame is None else [figure.frame]
        outline = "".join(f"{_svg_line(_simplified(ring))}z" for ring in rings)
        bones = "".join(map(_svg_line, figure.lines))
        boxes.append(
            Box(corners, text, kind, outline, bones, figure.points, figure.frame is not None)
        )
    return boxes


def _simplified(ring: Array) -> Array:
    """Leave out the points that the page is too small to show."""
    tolerance = float(np.ptp(ring, axis=0).max()) / 200
    return ring if len(ring) <= 4 else cv2.approxPolyDP(ring.astype(np.float32), tolerance, True)


def _svg_line(coordinates: Array | Sequence[float]) -> str:
    return "M" + " ".join(f"{value:.1f}" for value in np.ravel(coordinates))


def _counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"


def _data_uri(pixels: Array) -> str:
    """Shrink an RGB image, and encode it as a URI that holds the JPEG itself."""
    image = Image.fromarray(pixels)
    image.thumbnail((LONG_SIDE, LONG_SIDE))
    jpeg = io.BytesIO()
    image.save(jpeg, "JPEG", quality=82)
    return "data:image/jpeg;base64," + base64.b64encode(jpeg.getvalue()).decode()
