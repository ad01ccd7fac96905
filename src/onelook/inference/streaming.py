"""Predict on a series of sources: files in order, and then all live sources side by side."""

import os
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence, Set, ValuesView
from contextlib import closing
from itertools import islice
from typing import TYPE_CHECKING, cast

import numpy as np
from PIL import Image

from onelook.console import note
from onelook.errors import InputError, needs_extra
from onelook.inference.frames import Frame, ImageInMemory, ImageLike, Origin, read_frames
from onelook.inference.pipeline import Frames, Pipeline, Prediction
from onelook.inference.sources import Source, expand, with_distinct_labels

if TYPE_CHECKING:
    from onelook.io.video import DecodedFrame, Video

CLOSING_SECONDS = 1.0  # the wait for a reader whose source has fallen silent

SourceLike = ImageLike | int | Source
ErrorHandler = Callable[[InputError], object]
Input = Source | ImageInMemory | InputError  # a source that names nothing gives its error


def predict_sources(
    pipeline: Pipeline,
    sources: SourceLike | Iterable[SourceLike],
    stride: int,
    on_error: ErrorHandler | None,
) -> Iterator[Prediction]:
    """Yield a prediction for every image, and every `stride`th frame.

    An error is raised, unless `on_error` takes it.
    """
    for group in _groups(sources):
        with closing(_predict_group(pipeline, group, stride)) as results:
            for result in results:
                if isinstance(result, Prediction):
                    yield result
                elif on_error:
                    on_error(result)
                else:
                    raise result


def _predict_group(
    pipeline: Pipeline, sources: Iterable[SourceLike], stride: int
) -> Generator[Prediction | InputError]:
    inputs = with_distinct_labels([item for source in sources for item in _inputs(source)])
    if len(inputs) == 1 and not _is_video(inputs[0]):  # threads would only add delay
        yield from map(pipeline.predict_one, _image_frames(inputs[0], pipeline.read_size))
        return
    with closing(LiveFeeds(stride)) as live:
        yield from pipeline.predict_many(_finite_frames(inputs, pipeline.read_size, stride, live))
        yield from map(pipeline.predict_one, live.frames())


def _groups(sources: SourceLike | Iterable[SourceLike]) -> Iterable[Iterable[SourceLike]]:
    """Group the sources that may be worked on at the same time.

    A list is all there already. A generator may be a camera's, and reading ahead in it adds lag.
    """
    is_stack = isinstance(sources, np.ndarray) and sources.ndim == 4
    single_types = (str, bytes, bytearray, memoryview, Image.Image, np.ndarray)
    if not is_stack and (isinstance(sources, single_types) or not isinstance(sources, Iterable)):
        return [[cast(SourceLike, sources)]]
    several = cast(Iterable[SourceLike], sources)
    if isinstance(several, Sequence | Set | ValuesView | np.ndarray):
        return [several]
    return ([source] for source in several)


def _inputs(source: SourceLike) -> Sequence[Input]:
    if not isinstance(source, str | os.PathLike | int):
        return [source]
    try:
        return expand(source)
    except InputError as error:
        return [error]


def _is_video(item: Input) -> bool:
    return isinstance(item, Source) and item.kind != "image"


def _image_frames(item: Input, imgsz: int | None) -> Frames:
    return [item] if isinstance(item, InputError) else read_frames(item, imgsz)


def _finite_frames(
    inputs: Iterable[Input], imgsz: int | None, stride: int, live: "LiveFeeds"
) -> Iterator[Frames]:
    """Yield the frames of every input that has an end, and hand the others to `live`."""
    for item in inputs:
        if not isinstance(item, Source) or item.kind == "image":
            yield _image_frames(item, imgsz)
            continue
        try:
            with needs_extra("video", f"{item.label}: video"):
                from onelook.io.video import Video
            video = Video(item.location, item.label)
            if video.is_live:
                live.add(item, video)
                continue
            with video:
                length = video.length
                for number, time, frame in islice(video.decode(), 0, None, stride):
                    origin = Origin(item, "video", number, time, length)
                    yield [Frame.of(video.to_rgb(frame), origin)]
        except InputError as error:
            yield [error]


class LiveFeeds:
    """A thread for each source keeps reading, so that frames never back up.

    A frame that is not taken before the next one arrives is dropped.
    """

    def __init__(self, stride: int) -> None:
        self._stride = stride
        self._videos: dict[Source, Video] = {}
        self._threads: list[threading.Thread] = []
        self._is_closed = False
        self._changed = threading.Condition()  # guards the three below
        self._newest: dict[Source, DecodedFrame] = {}  # the source that has waited longest is first
        self._failures: dict[Source, Exception] = {}
        self._running = 0

    def add(self, source: Source, video: "Video") -> None:
        """Start to read an open video. It is closed when it ends, or when the feeds are."""
        self._videos[source] = video
        with self._changed:
            self._running += 1
        thread = threading.Thread(target=self._read, args=(source, video), daemon=True)
        self._threads.append(thread)
        thread.start()

    def frames(self) -> Iterator[Frame | InputError]:
        """Yield frames, from each source in turn, until all have ended or failed."""
        while (taken := self._take()) is not None:
            if isinstance(taken, InputError):
                yield taken
            elif isinstance(taken, Exception):
                raise taken
            else:
                source, decoded = taken
                pixels = self._videos[source].to_rgb(decoded.frame)
                yield Frame.of(pixels, Origin(source, "live", decoded.number, decoded.time))

    def close(self) -> None:
        self._is_closed = True
        for thread in self._threads:
            thread.join(CLOSING_SECONDS)

    def _take(self) -> tuple[Source, "DecodedFrame"] | Exception | None:
        """Wait for a frame or a failure. None means that no more will come."""
        with self._changed:
            self._changed.wait_for(lambda: self._newest or self._failures or not self._running)
            for source in self._failures:
                if source not in self._newest:  # its last frame comes first
                    return self._failures.pop(source)
            if not self._newest:
                return None
            source = next(iter(self._newest))
            return source, self._newest.pop(source)

    def _read(self, source: Source, video: "Video") -> None:
        try:
            with video:
                for decoded in islice(video.decode(), 0, None, self._stride):
                    if self._is_closed:
                        return
                    with self._changed:
                        self._newest[source] = decoded
                        self._changed.notify()
            note(f"{source.label}: the stream has ended.")
        except Exception as error:  # handed to the consumer's thread
            with self._changed:
                self._failures[source] = error
        finally:
            with self._changed:
                self._running -= 1
                self._changed.notify()
