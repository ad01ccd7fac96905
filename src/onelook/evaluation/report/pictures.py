"""Images for the report: a JPEG inside the page, and boxes that the template draws over it."""

import base64
import io
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from PIL import Image

from onelook.errors import InputError
from onelook.evaluation.mistakes import ImageMistakes
from onelook.io.images import read_for_size
from onelook.structures.boxes import Array

SIDE = 560  # px
GALLERY = 6  # images
ALARMS = 300  # drawn on one image: an untrained model raises thousands


class Box(NamedTuple):
    xyxy: list[float]
    label: str
    kind: str  # "right", "missed" or "false"


class Picture(NamedTuple):
    uri: str
    width: int  # of the boxes' coordinates
    height: int
    caption: str
    boxes: list[Box]


def augmented(pixels: Array, xyxy: Array, class_ids: Array, names: Sequence[str]) -> Picture:
    boxes = [
        Box(box, names[class_id], "true")
        for box, class_id in zip(xyxy.tolist(), class_ids, strict=True)
    ]
    return Picture(_data_uri(pixels), pixels.shape[1], pixels.shape[0], "", boxes)


def worst(
    images: Sequence[ImageMistakes], count: Callable[[ImageMistakes], float]
) -> list[Picture]:
    pictures = []
    for image in sorted(filter(count, images), key=count, reverse=True)[:GALLERY]:
        shown = ~image.false | (image.false.cumsum() <= ALARMS)
        sample, found = image.sample, image.found[shown]
        rows = zip(
            found.xyxy.tolist(), found.class_names, found.scores, image.false[shown], strict=True
        )
        boxes = [
            Box(box, f"{name} {score:.2f}", "false" if false else "right")
            for box, name, score, false in rows
        ]
        missed = zip(
            sample.xyxy[image.missed].tolist(), sample.class_ids[image.missed], strict=True
        )
        boxes += [Box(box, found.names[class_id], "missed") for box, class_id in missed]
        alarms = (
            f"{image.false.sum()} false{'' if shown.all() else f' (the surest {ALARMS} are drawn)'}"
        )
        caption = (
            f"{image.missed.sum()} of {len(image.missed)} missed, {alarms}: {sample.path.name}"
        )
        with suppress(
            InputError
        ):  # it was read a moment ago; the report is worth more than one picture
            uri = _data_uri(read_for_size(sample.path, SIDE)[0])
            pictures.append(Picture(uri, sample.width, sample.height, caption, boxes))
    return pictures


def _data_uri(pixels: Array) -> str:
    image, buffer = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail((SIDE, SIDE))
    image.save(buffer, "JPEG", quality=82)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()
