import socket
import threading
import time
from contextlib import suppress
from fractions import Fraction
from types import SimpleNamespace

import av
import numpy as np
import pytest
from helpers import assert_alike, film, write

from onelook import InputError
from onelook.inference.sources import expand
from onelook.inference.video import open_container, read_frames
from onelook.io.images import read_image


@pytest.mark.parametrize("quarters", [1, 2, 3])
def test_a_phone_video_is_read_upright(detector, photo, tmp_path, quarters):
    path = film(tmp_path / "a.mp4", [np.rot90(read_image(photo), quarters).copy()] * 2)
    cos, sin = [(0, 1), (-1, 0), (0, -1)][quarters - 1]
    data = bytearray(path.read_bytes())
    matrix = data.rindex(b"tkhd") + 44
    data[matrix : matrix + 20] = (np.array([cos, sin, 0, -sin, cos]) << 16).astype(">i4").tobytes()
    assert_alike(
        list(detector.stream(write(path, bytes(data))))[-1], detector.predict(photo), overlap=0.7
    )


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi"])
def test_a_cut_video_gives_its_frames_and_then_says_so(tmp_path, suffix):
    frames = list(np.random.default_rng(0).integers(0, 255, (40, 64, 64, 3), np.uint8))
    path = film(
        tmp_path / f"a{suffix}",
        frames,
        options={"movflags": "faststart"} if suffix == ".mp4" else {},
    )
    assert [frame.number for frame in read_frames(*expand(path))] == list(range(40))
    write(path, path.read_bytes()[: path.stat().st_size // 2])
    seen = []
    with pytest.raises(InputError, match="cut short"):
        seen.extend(read_frames(*expand(path)))
    assert 10 < len(seen) < 30


@pytest.mark.parametrize("name", ["a.wmv", "a.mkv"])
def test_sound_that_outlasts_the_picture_is_no_damage(tmp_path, name):
    path = film(
        tmp_path / name, [np.zeros((64, 64, 3), np.uint8)] * 6, sound="aac", seconds_of_sound=3
    )
    assert len(list(read_frames(*expand(path)))) == 6


def test_a_title_in_another_encoding(tmp_path):
    path = film(tmp_path / "a.avi", [np.zeros((64, 64, 3), np.uint8)] * 2)
    assert b"Lavf" in path.read_bytes()
    assert (
        len(list(read_frames(*expand(write(path, path.read_bytes().replace(b"Lavf", b"caf\xe9"))))))
        == 2
    )


def test_a_preview_stream_is_passed_over(tmp_path):
    with av.open(str(tmp_path / "a.mkv"), "w") as container:
        streams = [container.add_stream("mpeg4", 25, width=side, height=side) for side in (32, 64)]
        streams[1].disposition = av.stream.Disposition.default.value
        for stream, count in zip(streams, (1, 5), strict=True):
            for _ in range(count):
                container.mux(
                    stream.encode(av.VideoFrame.from_ndarray(np.zeros((64, 64, 3), np.uint8)))
                )
            container.mux(stream.encode())
    assert [frame.size for frame in read_frames(*expand(tmp_path / "a.mkv"))] == [(64, 64)] * 5


def test_windows_cameras_are_counted_without_the_microphones(monkeypatch):
    devices = [
        av.DeviceInfo(name, "", False, [kind])
        for name, kind in (("mic", "audio"), ("desk", "video"))
    ]
    (first,), (second,) = expand(0), expand(1)
    monkeypatch.setattr("onelook.inference.video.sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(av, "enumerate_input_devices", lambda _: devices)
    monkeypatch.setattr(av, "open", lambda name, format: (name, format))
    assert open_container(first) == ("video=desk", "dshow")
    with pytest.raises(InputError, match="no camera 1"):
        open_container(second)


def test_ids_stay_with_moving_objects(detector, photo, tmp_path):
    pixels = read_image(photo)
    clip = film(
        tmp_path / "a.mp4", [pixels[:, shift : shift + 560].copy() for shift in range(0, 60, 4)]
    )
    results = list(detector.stream([clip, clip], track=True))
    assert all(
        len(set(found.track_ids)) == len(found) and found.track_ids.min() > 0 for found in results
    )
    assert (
        len({found[found.class_ids == 2].track_ids[0] for found in results}) == 1
    )  # the one white cell


def test_a_live_source_drops_stale_frames():
    server = socket.create_server(("127.0.0.1", 0))

    def serve():
        connection = server.accept()[0]
        with (
            suppress(OSError),
            connection,
            connection.makefile("wb", 0) as pipe,
            av.open(pipe, "w", "mjpeg") as output,
        ):
            stream = output.add_stream("mjpeg", Fraction(50))
            codec = stream.codec_context
            codec.width, codec.height, codec.pix_fmt = 320, 240, "yuvj420p"
            for pixels in np.random.default_rng(0).integers(0, 255, (100, 240, 320, 3), np.uint8):
                output.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
                time.sleep(0.02)

    threading.Thread(target=serve, daemon=True).start()
    numbers = []
    with server:
        for frame in read_frames(*expand(f"tcp://127.0.0.1:{server.getsockname()[1]}")):
            numbers.append(frame.number)
            time.sleep(0.3)
    assert numbers == sorted(numbers) and numbers[-1] == 99 and len(numbers) < 50


def test_a_password_stays_out_of_messages():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        (source,) = expand(
            f"rtsp://admin:hunter2@127.0.0.1:{unused.getsockname()[1]}/cam?token=hunter3"
        )
        with pytest.raises(InputError) as failure:
            next(read_frames(source))
    assert (
        "/cam" in str(failure.value)
        and "hunter" not in f"{failure.value}{source.label}{source.name}"
    )
