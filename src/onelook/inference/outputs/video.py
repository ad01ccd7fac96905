"""Writes drawn frames as an H.264 MP4 that browsers play, with the source's timing and sound."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from fractions import Fraction
from pathlib import Path

import av
import cv2

from onelook.errors import InputError
from onelook.inference.outputs.sound import sound_packets
from onelook.inference.sources import Source
from onelook.inference.video import DEFAULT_RATE, open_container, picture_of
from onelook.structures.boxes import Array
from onelook.structures.letterbox import resize, round_up

CLOCK = Fraction(1, 90_000)  # holds every usual frame rate exactly
BT601 = 6  # FFmpeg's number for the matrix that OpenCV converts with


class VideoWriter(ExitStack):
    """Closing it finishes the file, after Ctrl-C or an error too."""

    def __init__(self, path: Path, source: Source, size: tuple[int, int], start: Fraction) -> None:
        super().__init__()
        self._path, self._size, self._start, self._tick = path, size, start, -1
        self._sound: Iterator[av.Packet] = iter(())
        self._sound_time, self._rate = Fraction(-1), DEFAULT_RATE
        original = self.enter_context(open_container(source)) if source.kind == "video" else None
        # A recording of a live source is written in fragments, so that even a kill leaves it playable.
        self._in_fragments, self._has_failed = not original, False
        options = {
            "movflags": "frag_keyframe+empty_moov+default_base_moof"
            if self._in_fragments
            else "faststart"
        }
        self._output = self.enter_context(
            av.open(f"file:{path}", "w", format="mp4", options=options)
        )
        if original:
            picture = picture_of(original, source)
            self._rate = picture.guessed_rate or DEFAULT_RATE
        speed = {
            "preset": "ultrafast",
            "crf": "23",
        }  # any slower preset costs more than the detector
        self._video = self._output.add_stream("libx264", self._rate, speed)
        codec = self._video.codec_context
        codec.width, codec.height = (
            round_up(size[0], 2),
            round_up(size[1], 2),
        )  # 4:2:0 needs even sides
        codec.pix_fmt, codec.colorspace, codec.thread_type = "yuv420p", BT601, "FRAME"
        self._video.time_base = codec.time_base = CLOCK
        if original:
            if shape := picture.sample_aspect_ratio:
                codec.sample_aspect_ratio = (
                    shape if picture.codec_context.width == size[0] else 1 / shape
                )
            if original.streams.audio:
                self._sound = sound_packets(original, self._output, start)
        self.callback(self._encode, None)

    def write(self, pixels: Array, time: Fraction) -> None:
        margins = (0, self._size[1] % 2, 0, self._size[0] % 2)
        pixels = resize(pixels, self._size)  # a stream may change its size midway
        if any(margins):
            pixels = cv2.copyMakeBorder(pixels, *margins, cv2.BORDER_REPLICATE)
        planes: Array = cv2.cvtColor(pixels, cv2.COLOR_RGB2YUV_I420)
        frame = av.VideoFrame.from_ndarray(planes, format="yuv420p")
        self._tick = max(self._tick + 1, round((time - self._start) / CLOCK))
        frame.pts, frame.time_base = self._tick, CLOCK
        self._encode(frame)

    def _encode(self, frame: av.VideoFrame | None) -> None:
        """None stands for the end."""
        if self._has_failed:  # FFmpeg crashes if it is given more after a failure
            return
        try:
            self._mux(self._video.encode(frame))
            if frame is None:
                self._output.close()
        except av.FFmpegError as error:
            self._has_failed = True
            with suppress(av.FFmpegError):
                self._output.close()
            if not self._in_fragments:  # without the index at its end, nothing plays it
                self._path.unlink(missing_ok=True)
            raise InputError(f"{self._path}: cannot write the video ({error.strerror}).") from error

    def _mux(self, pictures: list[av.Packet]) -> None:
        for picture in pictures:
            picture.duration = round(
                1 / self._rate / CLOCK
            )  # the muxer needs it for the last frame
            self._output.mux(picture)
        while self._sound_time < self._tick * CLOCK + 1 / self._rate and (
            packet := next(self._sound, None)
        ):
            self._sound_time = (packet.pts or 0) * packet.time_base
            self._output.mux(packet)
