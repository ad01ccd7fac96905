"""From frames to `Detections`: letterbox, run the network, NMS, and map back to the image.

Prediction and evaluation both go through here.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from onelook.backends.protocol import Backend, SuppressingBackend
from onelook.errors import InputError
from onelook.inference.frames import Frame, Origin
from onelook.inference.nms import NmsSettings, non_max_suppression
from onelook.inference.tiling import merge_tiles, plan_tiles
from onelook.machine import cores
from onelook.parallel import ordered_map
from onelook.structures.boxes import Array
from onelook.structures.candidates import Candidates, Kept
from onelook.structures.detections import Detections, Picture
from onelook.structures.letterbox import Letterbox
from onelook.tasks import Task

MAX_READERS = 16  # threads that decode and resize
WINDOW_BATCHES = 8  # an image waits for others of its shape while this many batches' worth pass

# The frames of one input. They are read when they are iterated, which a worker thread can do.
# An input that cannot be read gives its error, and so keeps its place in the order.
Frames = Iterable[Frame | InputError]


class Prediction(NamedTuple):
    """The detections of one frame, and where the frame came from."""

    origin: Origin
    detections: Detections


class NetworkInput(NamedTuple):
    """A letterboxed frame."""

    pixels: Array  # (H, W, 3) uint8 RGB
    letterbox: Letterbox
    picture: Picture
    origin: Origin


Batch = dict[int, NetworkInput | InputError]  # by position in the input


@dataclass(frozen=True)
class Pipeline:
    """A backend, with all that is needed before and after it."""

    backend: Backend
    task: Task
    imgsz: int
    nms: NmsSettings
    tile: int | None = None

    @property
    def read_size(self) -> int | None:
        """The size that a frame is shrunk to, or None if all its pixels are used."""
        return None if self.tile else self.imgsz

    def predict_one(self, frame: Frame | InputError, bulk: bool = False) -> Prediction | InputError:
        """Predict on one frame: as soon as possible, or with `bulk` beside other calls."""
        if isinstance(frame, InputError):
            return frame
        if self.tile:
            return self._predict_tiled(frame, self.tile)
        return self._predict_batch([self._letterbox(frame)], bulk)[0]

    def predict_many(self, inputs: Iterable[Frames]) -> Iterator[Prediction | InputError]:
        """Predict on many inputs, in order. Reading and inference overlap, a few frames ahead."""
        if not self.tile:
            return self._predict_in_bulk(inputs)
        frames = chain.from_iterable(ordered_map(_read_ahead, inputs, workers=1))
        return map(self.predict_one, frames)

    def _letterbox(self, frame: Frame) -> NetworkInput:
        stride = self.backend.metadata.max_stride
        letterbox = Letterbox.plan(*frame.size, self.imgsz, stride, self.backend.fixed_size)
        return NetworkInput(letterbox.apply(frame.pixels), letterbox, frame.picture, frame.origin)

    def _predict_batch(self, batch: Sequence[NetworkInput], bulk: bool) -> list[Prediction]:
        if len(batch) == 1:
            images = batch[0].pixels[None]  # without the copy that stacking makes
        else:
            images = np.stack([image.pixels for image in batch])

        predictions = []
        for image, (candidates, kept) in zip(batch, self._detect(images, bulk), strict=True):
            found = self.task.decode(candidates, kept, image.letterbox, self.backend.metadata.names)
            predictions.append(_prediction(found, image.picture, image.origin))
        return predictions

    def _detect(self, images: Array, bulk: bool) -> list[tuple[Candidates, Kept]]:
        """Run the network and NMS."""
        backend = self.backend
        nms = self.nms
        limit = nms.max_per_class
        if limit and isinstance(backend, SuppressingBackend) and backend.can_detect(limit):
            return backend.detect(images, nms.conf, nms.iou, nms.classes, limit)
        return [
            (candidates, non_max_suppression(candidates, nms, self.task))
            for candidates in backend(images, nms.conf, bulk=bulk)
        ]

    def _predict_in_bulk(self, inputs: Iterable[Frames]) -> Iterator[Prediction | InputError]:
        def letterbox(frame: Frame | InputError) -> NetworkInput | InputError:
            return frame if isinstance(frame, InputError) else self._letterbox(frame)

        def prepare(frames: Frames) -> Iterator[NetworkInput | InputError]:
            return _read_ahead(map(letterbox, frames))

        def predict(batch: Batch) -> dict[int, Prediction | InputError]:
            images = [image for image in batch.values() if isinstance(image, NetworkInput)]
            predictions = iter(self._predict_batch(images, bulk=True) if images else ())
            return {
                position: image if isinstance(image, InputError) else next(predictions)
                for position, image in batch.items()
            }

        images = chain.from_iterable(ordered_map(prepare, inputs, min(cores(), MAX_READERS)))
        batches = _batches(images, self.backend.batch)
        return _in_order(ordered_map(predict, batches, self.backend.workers))

    def _predict_tiled(self, frame: Frame, tile: int) -> Prediction:
        windows = plan_tiles(*frame.size, tile)
        tiles = ([Frame.of(frame.pixels[y1:y2, x1:x2], Origin())] for x1, y1, x2, y2 in windows)
        parts = [
            part.detections for part in self._predict_in_bulk(tiles) if isinstance(part, Prediction)
        ]
        found = merge_tiles(windows, parts, self.nms.agnostic)
        return _prediction(found, frame.picture, frame.origin)


def _prediction(found: Detections, picture: Picture, origin: Origin) -> Prediction:
    label = origin.source.label if origin.source else None
    found = replace(found, source=label, frame=origin.number, time=origin.time, pixels=picture)
    return Prediction(origin, found)


def _read_ahead[Item](frames: Iterable[Item]) -> Iterator[Item]:
    """Read the start of an input now, and leave the further pages of a long one for later.

    Asking for two frames brings an ordinary image to its end, which frees its full-size pixels.
    """
    remaining = iter(frames)
    return chain(list(islice(remaining, 2)), remaining)


def _batches(images: Iterable[NetworkInput | InputError], size: int) -> Iterator[Batch]:
    """Group images by shape, within a window. Padding to another shape would change a result."""
    waiting: dict[tuple[int, ...], Batch] = {}  # by shape; the one that has waited longest is first
    for position, image in enumerate(images):
        if isinstance(image, InputError):
            yield {position: image}
        else:
            shape = image.pixels.shape
            waiting.setdefault(shape, {})[position] = image
            if len(waiting[shape]) == size:
                yield waiting.pop(shape)
        oldest = next(iter(waiting), None)
        if oldest and position - min(waiting[oldest]) >= WINDOW_BATCHES * size:
            yield waiting.pop(oldest)
    yield from waiting.values()


def _in_order[Item](groups: Iterable[Mapping[int, Item]]) -> Iterator[Item]:
    """Yield items by their positions, from 0 up, each as soon as those before it have come."""
    early: dict[int, Item] = {}
    position = 0
    for group in groups:
        early |= group
        while position in early:
            yield early.pop(position)
            position += 1
