"""Write frames as an H.264 MP4 that browsers play, with the original's timing and sound."""

from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import cv2

from onelook.console import note
from onelook.errors import InputError
from onelook.io.video import DEFAULT_RATE, Video, as_fraction
from onelook.structures.boxes import Array
from onelook.structures.letterbox import resize, round_up

CLOCK = Fraction(1, 90_000)  # seconds in a tick; every usual frame rate is a whole number of them
BT601 = 6  # FFmpeg's number for the colour matrix that OpenCV converts with
ENCODER_OPTIONS = {"preset": "ultrafast", "crf": "23"}  # slower ones cost more than the detector
FILE_OPTIONS = {"movflags": "faststart"}
# A recording reaches the disk in fragments of half a second, so that it plays even after a kill.
RECORDING_OPTIONS = {
    "movflags": "empty_moov+default_base_moof",
    "frag_duration": "500000",
    "flush_packets": "1",
}


class VideoWriter:
    """Writes frames of `size` (width, height), the first of which has the time `start`.

    `original` is the file that the frames come from, opened anew, and the writer closes it.
    It is None for the recording of a live source.
    """

    def __init__(
        self, path: Path, size: tuple[int, int], start: Fraction, original: Video | None
    ) -> None:
        self._path = path
        self._size = size
        self._start = start
        self._original = original
        self._rate = original.rate if original else DEFAULT_RATE
        self._tick = -1  # of the latest frame
        self._has_failed = False

        options = FILE_OPTIONS if original else RECORDING_OPTIONS
        self._output = av.open(f"file:{path}", "w", format="mp4", options=dict(options))
        self._stream = self._add_picture()
        self._sound = self._add_sound()
        self._sound_time = Fraction(-1)  # of the latest packet of sound

    def write(self, pixels: Array, time: Fraction) -> None:
        """Add an (H, W, 3) uint8 RGB frame."""
        pixels = resize(pixels, self._size)  # a stream may change its size midway
        width, height = self._size
        if width % 2 or height % 2:
            pixels = cv2.copyMakeBorder(pixels, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
        planes: Array = cv2.cvtColor(pixels, cv2.COLOR_RGB2YUV_I420)
        frame = av.VideoFrame.from_ndarray(planes, format="yuv420p")
        self._tick = max(self._tick + 1, round((time - self._start) / CLOCK))
        frame.pts = self._tick
        frame.time_base = CLOCK
        self._encode(frame)

    def close(self) -> None:
        """Finish the file."""
        try:
            self._encode(None)
        finally:
            if self._original:
                self._original.close()

    def _add_picture(self) -> av.VideoStream:
        options = dict(ENCODER_OPTIONS)
        if not self._original:
            options["tune"] = "zerolatency"  # a kill would lose the frames held in the encoder
        stream = self._output.add_stream("libx264", self._rate, options)
        stream.time_base = CLOCK

        width, height = self._size
        codec = stream.codec_context
        codec.time_base = CLOCK
        codec.width = round_up(width, 2)  # 4:2:0 needs even sides
        codec.height = round_up(height, 2)
        codec.pix_fmt = "yuv420p"
        codec.colorspace = BT601
        codec.thread_type = "FRAME" if self._original else "SLICE"
        if self._original and self._original.stream.sample_aspect_ratio:
            pixel_aspect = as_fraction(self._original.stream.sample_aspect_ratio)
            is_turned = self._original.stream.codec_context.width != width
            codec.sample_aspect_ratio = 1 / pixel_aspect if is_turned else pixel_aspect
        return stream

    def _add_sound(self) -> Iterator["av.Packet[Any]"]:
        """Add a stream for the original's sound, and return its packets."""
        if not self._original or not self._original.container.streams.audio:
            return iter(())
        sound = self._original.container.streams.audio[0]
        if sound.codec_context is None or not sound.time_base:
            note(f"{self._path} has no sound: the source's cannot be decoded.")
            return iter(())
        shift = round(self._start / as_fraction(sound.time_base))
        packets = _shifted(self._original.container.demux(sound), shift)
        if sound.codec_context.name == "aac":
            return _copied(packets, self._output.add_stream_from_template(sound))
        return _transcoded(packets, self._output.add_stream("aac", 48_000))  # browsers play AAC

    def _encode(self, frame: av.VideoFrame | None) -> None:
        """Encode and write a frame. None stands for the end."""
        if self._has_failed:  # FFmpeg crashes if it is given more after a failure
            return
        try:
            for packet in self._stream.encode(frame):
                packet.duration = round(1 / self._rate / CLOCK)  # needed for the last frame
                self._output.mux(packet)
            self._catch_up_with_sound()
            if frame is None:
                self._output.close()
        except av.FFmpegError as error:
            self._has_failed = True
            with suppress(av.FFmpegError):
                self._output.close()
            if self._original:  # nothing plays it without the index that comes last
                self._path.unlink(missing_ok=True)
            raise InputError(f"{self._path}: cannot write the video ({error.strerror}).") from error

    def _catch_up_with_sound(self) -> None:
        picture_end = self._tick * CLOCK + 1 / self._rate
        while self._sound_time < picture_end:
            try:
                packet = next(self._sound)
            except (StopIteration, av.FFmpegError):  # the reader of the frames reports damage
                return
            self._sound_time = (packet.pts or 0) * as_fraction(packet.time_base)
            self._output.mux(packet)


def _shifted(packets: Iterator["av.Packet[Any]"], ticks: int) -> Iterator["av.Packet[Any]"]:
    for packet in packets:
        if packet.pts is not None:
            packet.pts -= ticks
            packet.dts = packet.pts
        yield packet


def _copied(
    packets: Iterator["av.Packet[Any]"], stream: av.AudioStream
) -> Iterator["av.Packet[Any]"]:
    for packet in packets:
        if packet.size:
            packet.stream = stream
            yield packet


def _transcoded(
    packets: Iterator["av.Packet[Any]"], stream: av.AudioStream
) -> Iterator["av.Packet[Any]"]:
    for packet in packets:
        for frame in packet.decode():
            yield from stream.encode(frame)
    yield from stream.encode()
