"""Read video files, cameras and network streams as upright RGB frames."""

import errno
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from fractions import Fraction
from pathlib import Path
from time import monotonic_ns
from typing import Any, NamedTuple, Self, cast

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from onelook.errors import InputError, require
from onelook.io.pixels import Turn, turn_upright
from onelook.io.video_damage import DamageCheck
from onelook.structures.boxes import Array

TIMEOUT = 10.0  # seconds that a stream may stay silent
DEFAULT_RATE = Fraction(25)
FILE_SCHEMES = ("http://", "https://", "ftp://", "file://")  # these can serve a file or a stream
# Formats that are only pictures in a row. FFmpeg makes up their times, at 25 frames a second.
UNTIMED_FORMATS = ("mpjpeg", "mjpeg", "jpeg_pipe", "image2pipe", "h264", "hevc")
# Cameras write titles in any encoding. Before version 19, PyAV refuses all but UTF-8.
LENIENT: dict[str, Any] = {}
if int(av.__version__.split(".")[0]) < 19:
    LENIENT["metadata_errors"] = "replace"

Location = Path | str | int  # a file, a URL or a camera's number


class DecodedFrame(NamedTuple):
    """A frame that is not yet converted to RGB, which would be wasted on one that is dropped."""

    number: int
    time: Fraction  # seconds
    frame: av.VideoFrame


class Video:
    """An open video file, camera or network stream. `label` names it in messages."""

    def __init__(self, location: Location, label: str) -> None:
        self.label = label
        self._location = location
        self._converter = VideoReformatter()
        self._cleanup = ExitStack()
        try:
            self.container = _open(location, self._cleanup)
        except (av.FFmpegError, OSError) as error:
            self._cleanup.close()
            raise self._read_error(error, frames_read=0) from None
        self._cleanup.callback(self.container.close)

        # The first stream may be a cover or a preview. The best is the one that a player shows.
        stream = self.container.streams.best("video")
        if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
            self.close()
            raise InputError(f"{label}: it holds no video that can be decoded.")
        self.stream = stream
        self.rate = as_fraction(stream.guessed_rate) or DEFAULT_RATE
        self.is_live = _is_live(location, self.container)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._cleanup.close()

    @property
    def length(self) -> int | None:
        """The number of frames, as far as the file states it."""
        seconds = (self.container.duration or 0) / av.time_base
        return self.stream.frames or round(seconds * self.rate) or None

    def decode(self) -> Iterator[DecodedFrame]:
        """Yield every frame. A damaged file gives the frames that it has, and then raises."""
        period = 1 / self.rate
        is_untimed = self.is_live and self.container.format.name in UNTIMED_FORMATS
        path = self._location if isinstance(self._location, Path) else None
        damage = None if self.is_live else DamageCheck(self.stream, period, path)
        started = monotonic_ns()
        number = 0
        time = -period
        try:
            for frame in self._frames(damage):
                if is_untimed:
                    stated_time: Fraction | None = Fraction(monotonic_ns() - started, 10**9)
                else:
                    stated_time = _stated_time(frame)
                if stated_time is not None and (number == 0 or stated_time > time):
                    time = stated_time
                else:  # time must move forward, even where a stream's clock starts again
                    time += period
                if damage:
                    damage.add_frame(frame, time)
                yield DecodedFrame(number, time, frame)
                number += 1
        except (av.FFmpegError, OSError) as error:
            raise self._read_error(error, frames_read=number) from None
        if damage and damage.found():
            raise InputError(
                f"{self.label}: the video is damaged or cut short. {number} frames could be read."
            )

    def to_rgb(self, frame: av.VideoFrame) -> Array:
        """Convert a frame to upright (H, W, 3) uint8 RGB."""
        pixels = self._converter.reformat(frame, format="rgb24").to_ndarray()
        return np.ascontiguousarray(_upright(pixels, frame))

    def _frames(self, damage: DamageCheck | None) -> Iterator[av.VideoFrame]:
        if not self.is_live:  # threads delay each frame by a few others
            self.stream.codec_context.thread_type = "AUTO"
        for packet in self._packets():
            if damage:
                damage.add_packet(packet)
            if packet.stream is not self.stream:
                continue
            try:
                yield from cast(list[av.VideoFrame], packet.decode())
            except av.InvalidDataError:  # the next key frame mends the picture
                if damage:
                    damage.add_error()

    def _packets(self) -> Iterator["av.Packet[Any]"]:
        is_url = isinstance(self._location, str)
        packets = _until_hangup(self.container) if is_url else self.container.demux()
        yield from (packet for packet in packets if packet.size)
        last = av.Packet()  # an empty packet makes the decoder give up the frames that it holds
        last.stream = self.stream
        last.time_base = self.stream.time_base
        yield last

    def _read_error(self, error: av.FFmpegError | OSError, frames_read: int) -> InputError:
        """Describe a failure. FFmpeg's own message holds the URL, with its password."""
        where = f" after {frames_read} frames" if frames_read else ""
        return InputError(f"{self.label}: cannot read the video{where} ({error.strerror}).")


def as_fraction(ratio: Any) -> Fraction:
    """Convert a ratio from PyAV, whose type depends on its version. An unknown one gives 0."""
    return Fraction(ratio.numerator, ratio.denominator) if ratio else Fraction(0)


def _open(location: Location, cleanup: ExitStack) -> InputContainer:
    if isinstance(location, int):
        return _open_camera(location)
    if isinstance(location, str):
        return _open_url(location, cleanup)
    # A file that is really a playlist must not lead onto the network.
    options = {"protocol_whitelist": "file"}
    return av.open(f"file:{os.path.abspath(location)}", options=options, **LENIENT)


def _open_url(url: str, cleanup: ExitStack) -> InputContainer:
    # The frames that FFmpeg studies at the start arrive late and all at once, so it gets few.
    options = {"rtsp_flags": "prefer_tcp", "analyzeduration": "500000", "fpsprobesize": "0"}
    container = av.open(url, options=options, timeout=TIMEOUT, **LENIENT)
    if _is_live(url, container):
        return container
    with container:
        needs_download = "mp4" in container.format.name and not _gives_packets(container)
    if not needs_download:
        return av.open(url, timeout=TIMEOUT, **LENIENT)
    # An MP4's index may be at its end, and a simple web server cannot go back from there.
    copy = cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    with av.open(url, format="data", timeout=TIMEOUT) as download:
        for packet in _until_hangup(download):
            copy.write(bytes(packet))
    copy.seek(0)
    return av.open(copy, "r", format="mp4", **LENIENT)


def _until_hangup(container: InputContainer) -> Iterator["av.Packet[Any]"]:
    """Yield a URL's packets. A server that announces no size can only end by hanging up."""
    try:
        yield from container.demux()
    except OSError as error:
        has_size = (container.size or 0) > 0
        if has_size or error.errno != errno.EIO:
            raise


def _gives_packets(container: InputContainer) -> bool:
    try:
        return any(packet.size for packet in container.demux())
    except av.InvalidDataError:
        return False


def _open_camera(number: int) -> InputContainer:
    if sys.platform == "darwin":
        return av.open(f"{number}:none", format="avfoundation", options={"framerate": "30"})
    if sys.platform == "win32":  # DirectShow knows cameras by name
        devices = av.enumerate_input_devices("dshow")
        cameras = [device for device in devices if "video" in device.media_types]
        require(
            number < len(cameras),
            f"There is no camera {number}: Windows lists {len(cameras)}, counted from 0.",
        )
        return av.open(f"video={cameras[number].name}", format="dshow")
    return av.open(f"/dev/video{number}", format="v4l2")


def _is_live(location: Location, container: InputContainer) -> bool:
    """Tell a stream without an end from a file, which may lie on a web server."""
    if isinstance(location, Path):
        return False
    if isinstance(location, int) or not location.lower().startswith(FILE_SCHEMES):
        return True
    format_name = container.format.name
    if format_name == "mpjpeg":  # some cameras announce a huge size
        return True
    if format_name in ("hls", "dash"):  # the size is only the playlist's
        return not container.duration
    if (container.size or 0) > 0:
        return False
    if "mp4" in format_name:  # a live MP4 has the duration of its first fragments, but no index
        return not any(stream.frames for stream in container.streams)
    return not container.duration


def _stated_time(frame: av.VideoFrame) -> Fraction | None:
    if frame.pts is None or not frame.time_base:
        return None
    return frame.pts * as_fraction(frame.time_base)


def _upright(pixels: Array, frame: av.VideoFrame) -> Array:
    """Apply the display matrix. A phone stores its frames as the sensor saw them."""
    side_data = frame.side_data.get("DISPLAYMATRIX")
    if side_data is None:
        return pixels
    # The point (x, y) is shown at (a x + c y, b x + d y).
    matrix = np.frombuffer(bytes(side_data), np.int32).reshape(3, 3)
    (a, b), (c, d) = matrix[:2, :2].tolist()
    if abs(b) > abs(a):
        return turn_upright(pixels, Turn(transpose=True, mirror_x=c < 0, mirror_y=b < 0))
    return turn_upright(pixels, Turn(mirror_x=a < 0, mirror_y=d < 0))
