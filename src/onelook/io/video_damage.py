"""Notice that a video file has lost frames.

FFmpeg passes over a damaged stretch without raising, and resumes where the file makes sense again.
That leaves a pause between two frames. A video of variable rate has pauses too, so a pause counts
as damage only if bytes are missing or unaccounted for as well.
"""

import struct
from array import array
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np

# Formats that have no list of their frames, and store their packets close together. In the
# others, damage reaches the decoder, which reports it.
UNINDEXED_FORMATS = ("matroska,webm", "flv", "asf")
FORMATS_WITH_LENGTH = ("mov,mp4,m4a,3gp,3g2,mj2", "matroska,webm", "asf", "avi", "mxf", "ogg")
MEASURED_FORMATS = ("mpeg", "mpegts")  # FFmpeg reads the last times of these, if it can seek
MAX_HEADER_BYTES = 256  # between two packets of an intact file
MAX_TRAILER_BYTES = 4096  # after the last packet of an intact FLV file
PAUSE_FRAMES = Fraction(3, 2)  # a longer step from one frame to the next is a pause
INTERLEAVING_SECONDS = 1.0  # how far apart in time two neighbouring packets may be
END_TOLERANCE_FRAMES = 3

MATROSKA_SEGMENT = bytes.fromhex("18538067")
ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
FLV_FILE_SIZE = b"\x08filesize\x00"


class DamageCheck:
    """Watches the packets of every stream, and the frames of one, as a file is read."""

    def __init__(self, stream: av.VideoStream, period: Fraction, path: Path | None) -> None:
        self._stream = stream
        self._period = period  # the usual seconds from one frame to the next
        self._path = path
        self._is_unindexed = stream.container.format.name in UNINDEXED_FORMATS
        # A picture that states no length of its own gets the file's, which the sound may fill.
        self._has_own_length = bool(stream.frames) or "DURATION" in stream.metadata
        self._has_errors = False
        self._end = 0.0
        self._last_frame_time: Fraction | None = None
        self._pauses: list[tuple[float, float]] = []  # start and end, in seconds
        # One entry for each packet whose place in the file is known.
        self._positions = array("q")
        self._sizes = array("q")
        self._times = array("d")

    def add_error(self) -> None:
        self._has_errors = True

    def add_packet(self, packet: "av.Packet[Any]") -> None:
        is_picture = packet.stream is self._stream
        if packet.is_corrupt and (is_picture or self._is_unindexed):
            self.add_error()

        time = self._times[-1] if self._times else 0.0
        if packet.pts is not None and packet.time_base:
            tick = float(packet.time_base)
            time = packet.pts * tick
            if is_picture or not self._has_own_length:
                self._end = max(self._end, time + (packet.duration or 0) * tick)

        if self._is_unindexed and packet.pos is not None:
            self._positions.append(packet.pos)
            self._sizes.append(packet.size)
            self._times.append(time)

    def add_frame(self, frame: av.VideoFrame, time: Fraction) -> None:
        if frame.is_corrupt:
            self.add_error()
        previous = self._last_frame_time
        if previous is not None and time - previous > PAUSE_FRAMES * self._period:
            self._pauses.append((float(previous), float(time)))
        self._last_frame_time = time

    def found(self) -> bool:
        """Say whether frames were lost or spoilt. Call this once the whole file is read."""
        if self._has_errors or self._last_frame_time is None:
            return True
        if self._ends_early(self._last_frame_time):
            return True
        if not self._positions:
            return False
        return self._has_wrong_size() or self._has_pause_at_skipped_bytes()

    def _ends_early(self, last_frame_time: Fraction) -> bool:
        """Say whether the frames stop before the end that the file states."""
        format_name = self._stream.container.format.name
        is_measured = self._path is not None and format_name in MEASURED_FORMATS
        if not is_measured and format_name not in FORMATS_WITH_LENGTH:
            return False  # FFmpeg only guesses the length, from the bit rate
        end = max(self._end, float(last_frame_time + self._period))
        # At a variable rate, the last frame may be shown as long as any other.
        longest_pause = max((stop - start for start, stop in self._pauses), default=0)
        tolerance = END_TOLERANCE_FRAMES * self._period + longest_pause
        return _stated_end(self._stream) - end > tolerance

    def _has_wrong_size(self) -> bool:
        """Say whether the file is shorter than its header says, or was not read to its end."""
        if not self._path:
            return False
        size = self._path.stat().st_size
        if size < _stated_size(self._path):
            return True
        is_flv = self._stream.container.format.name == "flv"  # the others end with an index
        return is_flv and size - self._positions[-1] - self._sizes[-1] > MAX_TRAILER_BYTES

    def _has_pause_at_skipped_bytes(self) -> bool:
        if not self._pauses:
            return False
        starts, ends = np.array(self._pauses).T
        return any(
            ((starts - INTERLEAVING_SECONDS < time) & (time < ends + INTERLEAVING_SECONDS)).any()
            for time in self._times_after_skipped_bytes()
        )

    def _times_after_skipped_bytes(self) -> list[float]:
        """Find the stretches of the file that no packet covers, and the time after each."""
        packets = sorted(zip(self._positions, self._sizes, self._times, strict=True))
        # An ASF file consists of padded blocks of one size, and a position is a block's.
        block_size = int(np.gcd.reduce(np.diff(self._positions)))
        allowed_gap = MAX_HEADER_BYTES + block_size
        covered_until = min(self._positions)
        times = []
        for position, size, time in packets:
            if position - covered_until > allowed_gap:
                times.append(time)
            covered_until = max(covered_until, position) + size
        return times


def _stated_end(stream: av.VideoStream) -> Fraction:
    """Return the second at which the file says that the stream ends, or 0 if it does not say."""
    with suppress(KeyError, ValueError):
        hours, minutes, seconds = map(Fraction, stream.metadata["DURATION"].split(":"))  # Matroska
        return 3600 * hours + 60 * minutes + seconds
    if stream.duration and stream.time_base:
        ticks = (stream.start_time or 0) + stream.duration
        return Fraction(ticks * stream.time_base)
    return Fraction(0)


def _stated_size(path: Path) -> float:
    """Return the bytes that a Matroska, ASF or FLV header announces, or 0 if it does not say."""
    with path.open("rb") as file:
        header = file.read(4096)
    with suppress(ValueError, IndexError, struct.error):
        if header.startswith(b"FLV"):
            start = header.index(FLV_FILE_SIZE) + len(FLV_FILE_SIZE)
            return struct.unpack_from(">d", header, start)[0]
        if ASF_FILE_PROPERTIES in header:
            return struct.unpack_from("<q", header, header.index(ASF_FILE_PROPERTIES) + 40)[0]
        # The leading zeros of a Matroska number give its length. All ones mean "unknown".
        start = header.index(MATROSKA_SEGMENT, 0, 128) + len(MATROSKA_SEGMENT)
        length = 9 - header[start].bit_length()
        all_ones = (1 << 7 * length) - 1
        size = int.from_bytes(header[start : start + length]) & all_ones
        if size != all_ones:
            return start + length + size
    return 0
