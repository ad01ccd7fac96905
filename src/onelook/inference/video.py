"""Reads video files, cameras and network streams as upright RGB frames."""

import os
import sys
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from fractions import Fraction
from typing import Any, cast

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from onelook.errors import InputError, require
from onelook.inference.frames import Frame
from onelook.inference.sources import Source
from onelook.io.pixels import turn_upright
from onelook.parallel import newest
from onelook.structures.boxes import Array

TIMEOUT = 10.0  # seconds that a stream may stay silent
DEFAULT_RATE = Fraction(25)
# Cameras write titles in any encoding, and before version 19 PyAV refuses those that are not UTF-8.
LENIENT: dict[str, Any] = (
    {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
)


def read_frames(source: Source) -> Iterator[Frame]:
    """Every frame of a file. From a live source, always the newest: those that came meanwhile are dropped."""
    decoded, converter = _decode(source), VideoReformatter()
    with closing(newest(decoded) if source.kind == "live" else decoded) as frames:
        for number, time, frame in frames:
            pixels = _upright(frame, converter.reformat(frame, format="rgb24").to_ndarray())
            yield Frame(pixels, (pixels.shape[1], pixels.shape[0]), source.label, number, time)


def open_container(source: Source) -> InputContainer:
    if source.kind == "video":  # a file that is really a playlist must not lead onto the network
        return av.open(
            f"file:{os.path.abspath(source.location)}",
            options={"protocol_whitelist": "file"},
            **LENIENT,
        )
    if source.location.isdecimal():
        return _open_camera(int(source.location))
    options = {
        "rtsp_flags": "prefer_tcp",
        "analyzeduration": "500000",
    }  # what is probed at the start is lag
    return av.open(source.location, options=options, timeout=TIMEOUT, **LENIENT)


def _open_camera(number: int) -> InputContainer:
    if sys.platform == "darwin":
        return av.open(f"{number}:none", format="avfoundation", options={"framerate": "30"})
    if sys.platform == "win32":  # DirectShow knows cameras by name
        cameras = [
            device
            for device in av.enumerate_input_devices("dshow")
            if "video" in device.media_types
        ]
        require(
            number < len(cameras),
            f"There is no camera {number}: Windows lists {len(cameras)}, counted from 0.",
        )
        return av.open(f"video={cameras[number].name}", format="dshow")
    return av.open(f"/dev/video{number}", format="v4l2")


def picture_of(container: InputContainer, source: Source) -> av.VideoStream:
    """The stream that a player would show. The first may be a cover or a preview."""
    stream = container.streams.best("video")
    if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
        raise InputError(f"{source.label}: it holds no video that can be decoded.")
    return stream


Decoded = tuple[int, Fraction, av.VideoFrame]


def _decode(source: Source) -> Generator[Decoded]:
    number = 0
    try:
        with open_container(source) as container:
            stream = picture_of(container, source)
            period = 1 / Fraction(stream.guessed_rate or DEFAULT_RATE)
            if source.kind == "video":
                stream.codec_context.thread_type = (
                    "AUTO"  # adds a few frames of delay, so not for live sources
                )
            time, end, damaged = -period, Fraction(0), False
            # Where the picture states no length of its own it gets the file's, which the sound may fill.
            has_own_length = stream.frames or "DURATION" in stream.metadata or source.kind == "live"
            for packet in container.demux(
                [stream, *(() if has_own_length else container.streams.audio)]
            ):
                if packet.pts is not None and packet.time_base:
                    end = max(end, (packet.pts + (packet.duration or 0)) * packet.time_base)
                if packet.stream.index != stream.index:
                    continue
                damaged |= packet.is_corrupt
                try:
                    frames = cast(list[av.VideoFrame], packet.decode())
                except av.InvalidDataError:  # the next key frame mends the picture
                    damaged, frames = True, []
                for frame in frames:
                    stated = (
                        frame.pts * frame.time_base
                        if frame.pts is not None and frame.time_base
                        else None
                    )
                    time = (
                        stated
                        if stated is not None and (stated > time or not number)
                        else time + period
                    )
                    yield number, time, frame
                    number += 1
            missing = _stated_end(stream) - max(end, time + period)
            require(
                source.kind == "live" or (number and not damaged and missing <= 3 * period),
                f"{source.label}: the video is damaged or cut short. {number} frames could be read.",
            )
    except (av.FFmpegError, OSError) as error:
        # Not chained: FFmpeg's message holds the URL, with its password.
        where = f" after {number} frames" if number else ""
        raise InputError(
            f"{source.label}: cannot read the video{where} ({error.strerror})."
        ) from None


def _stated_end(stream: av.VideoStream) -> Fraction:
    """Seconds, or 0 when the file does not say."""
    with suppress(KeyError, ValueError):
        hours, minutes, seconds = map(Fraction, stream.metadata["DURATION"].split(":"))  # Matroska
        return 3600 * hours + 60 * minutes + seconds
    if stream.duration and stream.time_base:
        return ((stream.start_time or 0) + stream.duration) * stream.time_base
    return Fraction(0)


def _upright(frame: av.VideoFrame, pixels: Array) -> Array:
    """A phone stores frames as the sensor saw them, with a matrix that says how to show them."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return np.ascontiguousarray(pixels)
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[
        :5
    ].tolist()  # x' = a x + c y, y' = b x + d y
    swap = abs(b) > abs(a)
    return np.ascontiguousarray(
        turn_upright(pixels, (swap, (c if swap else a) < 0, (b if swap else d) < 0))
    )
