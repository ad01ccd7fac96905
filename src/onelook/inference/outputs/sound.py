"""Carries a video's sound over to its drawn copy."""

from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction

import av
from av.container import InputContainer, OutputContainer

from onelook.console import note


def sound_packets(
    original: InputContainer, output: OutputContainer, start: Fraction
) -> Iterator[av.Packet]:
    """Adds a stream to `output`, and gives its packets. AAC is copied; the rest becomes AAC, which browsers play."""
    source = original.streams.audio[0]
    if source.codec_context is None or not source.time_base:
        note(f"{output.name.removeprefix('file:')} has no sound: the source's cannot be decoded.")
        return iter(())
    is_aac = source.codec_context.name == "aac"
    target = output.add_stream_from_template(source) if is_aac else output.add_stream("aac", 48_000)
    shift = round(start / source.time_base)

    def packets() -> Iterator[av.Packet]:
        with suppress(av.FFmpegError):  # the reader of the frames reports a damaged file
            for packet in original.demux(source):
                if packet.pts is not None:
                    packet.pts = packet.dts = packet.pts - shift
                if not is_aac:
                    yield from (
                        encoded for frame in packet.decode() for encoded in target.encode(frame)
                    )
                elif packet.size:
                    packet.stream = target
                    yield packet
            if not is_aac:
                yield from target.encode()

    return packets()
