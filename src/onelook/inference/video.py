"""Reads video files, cameras and network streams as upright RGB frames."""

import os
import sys
import threading
from collections.abc import Generator, Iterator
from contextlib import closing
from fractions import Fraction

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from onelook.core.boxes import Array
from onelook.core.errors import InputError, require
from onelook.core.rgb import turn_upright
from onelook.inference.frames import Frame
from onelook.inference.sources import Source

TIMEOUT = 10.0  # seconds that a stream may stay silent
DEFAULT_RATE = Fraction(25)


def read_frames(source: Source) -> Iterator[Frame]:
    """Every frame of a file. From a live source, always the newest: those that came meanwhile are dropped."""
    decoded, converter = _decode(source), VideoReformatter()
    with closing(_newest(decoded) if source.kind == "live" else decoded) as frames:
        for number, time, frame in frames:
            pixels = _upright(frame, converter.reformat(frame, format="rgb24").to_ndarray())
            yield Frame(pixels, (pixels.shape[1], pixels.shape[0]), source.label, number, time)


def open_container(source: Source) -> InputContainer:
    if source.kind == "video":  # a file that is really a playlist must not lead onto the network
        return av.open(f"file:{os.path.abspath(source.location)}", options={"protocol_whitelist": "file"})
    if not source.location.isdecimal():
        options = {"rtsp_flags": "prefer_tcp", "analyzeduration": "500000"}  # what is probed at the start is lag
        return av.open(source.location, options=options, timeout=TIMEOUT)
    if sys.platform == "darwin":
        return av.open(f"{source.location}:none", format="avfoundation", options={"framerate": "30"})
    if sys.platform == "win32":
        return av.open(source.location, format="vfwcap")
    return av.open(f"/dev/video{source.location}", format="v4l2")


Decoded = tuple[int, Fraction, av.VideoFrame]


def _decode(source: Source) -> Generator[Decoded]:
    number = 0
    try:
        with open_container(source) as container:
            require(container.streams.video, f"{source.label}: it holds no video.")
            stream = container.streams.video[0]
            period = 1 / Fraction(stream.guessed_rate or DEFAULT_RATE)
            if source.kind == "video":
                stream.thread_type = "AUTO"  # adds a few frames of delay, so not for live sources
            time, end, damaged = -period, Fraction(0), False
            for packet in container.demux(stream):
                damaged |= packet.is_corrupt
                if packet.pts is not None and packet.time_base:
                    end = max(end, (packet.pts + (packet.duration or 0)) * packet.time_base)
                try:
                    frames = packet.decode()
                except av.InvalidDataError:  # the next key frame mends the picture
                    damaged, frames = True, []
                for frame in frames:
                    stated = frame.pts * frame.time_base if frame.pts is not None and frame.time_base else None
                    time = stated if stated is not None and (stated > time or not number) else time + period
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
        raise InputError(f"{source.label}: cannot read the video{where} ({error.strerror}).") from None


def _stated_end(stream: av.VideoStream) -> Fraction:
    """Seconds, or 0 when the file does not say."""
    if stream.duration and stream.time_base:
        return ((stream.start_time or 0) + stream.duration) * stream.time_base
    try:
        hours, minutes, seconds = map(Fraction, stream.metadata["DURATION"].split(":"))  # Matroska
    except (KeyError, ValueError):
        return Fraction(0)
    return 3600 * hours + 60 * minutes + seconds


def _upright(frame: av.VideoFrame, pixels: Array) -> Array:
    """A phone stores frames as the sensor saw them, with a matrix that says how to show them."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return np.ascontiguousarray(pixels)
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()  # x' = a x + c y, y' = b x + d y
    swap = abs(b) > abs(a)
    return np.ascontiguousarray(turn_upright(pixels, (swap, (c if swap else a) < 0, (b if swap else d) < 0)))


def _newest(frames: Generator[Decoded]) -> Generator[Decoded]:
    """A thread keeps decoding, so that the source never backs up."""
    changed, stop = threading.Condition(), threading.Event()
    latest: list[Decoded] = []
    ending: list[Exception | None] = []

    def pump() -> None:
        failure = None
        try:
            with closing(frames):
                for frame in frames:
                    if stop.is_set():
                        break
                    with changed:
                        latest[:] = [frame]
                        changed.notify()
        except Exception as error:  # raised again in the consumer's thread
            failure = error
        with changed:
            ending.append(failure)
            changed.notify()

    thread = threading.Thread(target=pump, daemon=True)
    thread.start()
    try:
        while True:
            with changed:
                changed.wait_for(lambda: latest or ending)
                if not latest:
                    break
                frame = latest.pop()
            yield frame
    finally:
        stop.set()
        thread.join(1)
    if ending[0]:
        raise ending[0]
