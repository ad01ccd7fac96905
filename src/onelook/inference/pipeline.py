"""From images to `Detections`: fit, run, suppress, map back. Prediction and evaluation both go through here."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from typing import Any, NamedTuple

import numpy as np

from onelook.backends.protocol import Backend
from onelook.errors import InputError
from onelook.inference.frames import Frame, ImageLike, to_frame
from onelook.inference.nms import NmsSettings, non_max_suppression
from onelook.inference.tiling import Found, merge_tiles, plan_tiles
from onelook.machine import cores
from onelook.parallel import ordered_map
from onelook.structures.boxes import Array
from onelook.structures.detections import Detections
from onelook.structures.letterbox import Letterbox
from onelook.tasks import task_of

Item = (
    ImageLike | Frame | InputError
)  # an unreadable image travels as its error, and keeps its place in the order


class Fitted(NamedTuple):
    frame: Frame
    letterbox: Letterbox
    pixels: Array  # the network's input


@dataclass(frozen=True)
class Pipeline:
    engine: Backend
    imgsz: int
    rules: NmsSettings
    tile: int | None = None

    def one(self, image: ImageLike | Frame) -> Detections:
        if self.tile:
            return self._tiled(to_frame(image, None), self.tile)
        return self._detect([self._fit(to_frame(image, self.imgsz))], bulk=False)[0]

    def many(self, items: Iterable[Item]) -> Iterator[Detections | InputError]:
        """Reading, inference and suppression overlap, a few images ahead of the caller."""
        if self.tile:
            for frame in ordered_map(self._read, items, 1):
                yield frame if isinstance(frame, InputError) else self._tiled(frame, self.tile)
        else:
            yield from self._in_bulk(items)

    def _in_bulk(self, items: Iterable[Item]) -> Iterator[Detections | InputError]:
        def prepare(item: Item) -> Fitted | InputError:
            frame = self._read(item)
            return frame if isinstance(frame, InputError) else self._fit(frame)

        def detect(batch: list[Any]) -> Sequence[Detections | InputError]:
            return batch if isinstance(batch[0], InputError) else self._detect(batch, bulk=True)

        # Only images of one shape share a batch: padding to a neighbour's shape would change the result.
        prepared = ordered_map(prepare, items, min(cores(), 16))
        runs = groupby(
            prepared, key=lambda item: isinstance(item, Fitted) and item.letterbox.padded
        )
        batches = (batch for _, run in runs for batch in _chunks(run, self.engine.batch))
        for results in ordered_map(detect, batches, self.engine.workers):
            yield from results

    def _read(self, item: Item) -> Frame | InputError:
        try:
            return (
                item
                if isinstance(item, InputError)
                else to_frame(item, None if self.tile else self.imgsz)
            )
        except InputError as error:
            return error

    def _fit(self, frame: Frame) -> Fitted:
        letterbox = Letterbox.plan(*frame.size, self.imgsz, self.engine.fixed_size)
        pixels = letterbox.apply(frame.pixels)
        # Dozens of images wait in line, and a file's full pixels can be read again.
        return Fitted(frame._replace(pixels=pixels) if frame.path else frame, letterbox, pixels)

    def _detect(self, batch: list[Fitted], bulk: bool) -> list[Detections]:
        images = (
            np.stack([item.pixels for item in batch]) if len(batch) > 1 else batch[0].pixels[None]
        )
        results = []
        for item, candidates in zip(
            batch, self.engine(images, self.rules.conf, bulk=bulk), strict=True
        ):
            kept = non_max_suppression(candidates, self.rules)
            metadata = self.engine.metadata
            found = task_of(metadata).decode(candidates, kept, item.letterbox, metadata.names)
            results.append(self._result(item.frame, (found.xyxy, found.scores, found.class_ids)))
        return results

    def _tiled(self, frame: Frame, tile: int) -> Detections:
        windows = plan_tiles(*frame.size, tile)
        crops = (frame.pixels[y1:y2, x1:x2] for x1, y1, x2, y2 in windows)
        found = [
            (part.xyxy, part.scores, part.class_ids)
            for part in self._in_bulk(crops)
            if isinstance(part, Detections)
        ]
        return self._result(frame, merge_tiles(windows, found, self.rules.agnostic))

    def _result(self, frame: Frame, found: Found) -> Detections:
        (width, height), names, pixels = (
            frame.size,
            self.engine.metadata.names,
            frame.path or frame.pixels,
        )
        return Detections(
            *found, names, width, height, frame.source, frame.number, frame.time, pixels=pixels
        )


def _chunks(items: Iterator[Fitted | InputError], size: int) -> Iterator[list[Fitted | InputError]]:
    while chunk := list(islice(items, size)):
        yield chunk
