"""Save drawn images, drawn videos and crops. A name that is taken gets a number."""

import io
import re
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
from PIL import Image

from onelook.inference.outputs.names import OutputName
from onelook.inference.pipeline import Prediction
from onelook.inference.sources import Source
from onelook.io.writing import (
    EarlierOutputs,
    create_numbered,
    mark_as_output,
    numbered_names,
    write_new,
)
from onelook.machine import cores
from onelook.structures.boxes import Array
from onelook.structures.detections import Detections

if TYPE_CHECKING:
    from onelook.io.video_writer import VideoWriter

JPEG_QUALITY = 90
MAX_JPEG_SIDE = 65_500  # a longer picture is saved as PNG
MAX_CLASS_NAME = 60  # characters in a crop's file name


class PictureWriter:
    """Draws, encodes and writes in threads, a little behind the detector."""

    def __init__(
        self, folder: Path, names: Mapping[Source, OutputName], earlier: EarlierOutputs
    ) -> None:
        self.renamed: set[Path] = set()  # the names that were taken
        self._folder = folder
        self._names = names
        self._earlier = earlier
        # A numbered name must not be one that points at another source.
        self._reserved = {folder / _drawn_name(source, name) for source, name in names.items()}
        self._reserved |= {folder / "crops" / name.key for name in names.values()}
        self._videos: dict[Source, VideoWriter] = {}
        self._is_recording = False
        self._pending: deque[Future[None]] = deque()
        self._max_pending = 2 * cores()
        self._image_threads = ThreadPoolExecutor(cores())
        self._video_thread = ThreadPoolExecutor(1)  # frames must stay in order

    def save_drawn(self, prediction: Prediction, stem: Path) -> None:
        """Save the drawn image, or add it to its source's video. `stem` names the one frame."""
        origin, found = prediction
        assert origin.source is not None
        if origin.kind in ("video", "live"):
            self._submit(self._video_thread, partial(self._write_frame, origin.source, prediction))
            return
        if origin.kind == "page":
            name = Path(f"{stem}.jpg")
        else:
            name = _drawn_name(origin.source, self._names[origin.source])
        self._submit(self._image_threads, partial(self._write_drawing, name, found))

    def save_crops(self, found: Detections, stem: Path) -> None:
        if len(found):
            self._submit(self._image_threads, partial(self._write_crops, stem, found))

    def close(self) -> None:
        """Finish every file, also after Ctrl-C or an error."""
        self._pending.append(self._video_thread.submit(self._close_videos))
        self._image_threads.shutdown()
        self._video_thread.shutdown()
        for job in self._pending:
            job.result()

    def _submit(self, threads: ThreadPoolExecutor, job: Callable[[], None]) -> None:
        self._pending.append(threads.submit(job))
        while len(self._pending) > self._max_pending:
            self._pending.popleft().result()

    def _write_drawing(self, name: Path, found: Detections) -> None:
        name, content = _encode(found.draw(), name)
        wanted = self._folder / name
        self._earlier.make_room(wanted)
        self._note_name(wanted, create_numbered(wanted, content, self._reserved))

    def _write_crops(self, stem: Path, found: Detections) -> None:
        folder = self._create_folder(self._folder / "crops" / stem)
        files = {}
        for index, crop in enumerate(found.crops()):
            class_name = re.sub(r"[^\w-]+", "_", found.names[found.class_ids[index]])
            name, content = _encode(crop, Path(f"{index + 1}-{class_name[:MAX_CLASS_NAME]}.jpg"))
            files[folder / name] = content
        mark_as_output(self._folder, *(path.relative_to(self._folder) for path in files))
        for path, content in files.items():
            write_new(path, content)

    def _create_folder(self, wanted: Path) -> Path:
        self._earlier.make_room(wanted)
        wanted.parent.mkdir(parents=True, exist_ok=True)
        for folder in numbered_names(wanted, self._reserved):
            with suppress(FileExistsError):
                folder.mkdir()
                break
        self._note_name(wanted, folder)
        return folder

    def _write_frame(self, source: Source, prediction: Prediction) -> None:
        from onelook.io.video import Video
        from onelook.io.video_writer import VideoWriter

        origin, found = prediction
        assert origin.time is not None
        if source not in self._videos:
            if not self._is_recording:  # files come one after another, and before live sources
                self._close_videos()
            self._is_recording = origin.kind == "live"
            original = None if self._is_recording else Video(source.location, source.label)
            wanted = self._folder / _drawn_name(source, self._names[source])
            self._earlier.make_room(wanted)
            path = create_numbered(wanted, reserved=self._reserved)
            self._note_name(wanted, path)
            size = (found.width, found.height)
            self._videos[source] = VideoWriter(path, size, origin.time, original)
        self._videos[source].write(found.draw(), origin.time)

    def _close_videos(self) -> None:
        with ExitStack() as stack:  # one failure does not keep the others open
            while self._videos:
                _, video = self._videos.popitem()
                stack.callback(video.close)

    def _note_name(self, wanted: Path, given: Path) -> None:
        if given != wanted:
            self.renamed.add(wanted)


def _drawn_name(source: Source, name: OutputName) -> Path:
    if source.kind != "image":
        suffix = ".mp4"
    elif name.full.suffix.lower() == ".png":
        suffix = ".png"
    else:
        suffix = ".jpg"
    return name.full if name.full.suffix == suffix else Path(f"{name.key}{suffix}")


def _encode(pixels: Array, name: Path) -> tuple[Path, bytes]:
    """Encode RGB pixels in the format that the name says, or as PNG if they are too long for JPEG.

    This overwrites the pixels, which spares a copy.
    """
    if max(pixels.shape) > MAX_JPEG_SIDE:
        buffer = io.BytesIO()
        Image.fromarray(pixels).save(buffer, "PNG", compress_level=1)  # OpenCV has a limit too
        return name.with_suffix(".png"), buffer.getvalue()
    options = [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY] if name.suffix == ".jpg" else []
    cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR, dst=pixels)
    _, encoded = cv2.imencode(name.suffix, pixels, options)
    return name, encoded.tobytes()
