import errno
from fractions import Fraction
from types import SimpleNamespace

import av
import cv2
import numpy as np
import pytest
from helpers import assert_alike, film, write

from onelook import InputError
from onelook.io.images import read_image
from onelook.io.video import Video


def read_video(path):
    with Video(path, path.name) as video:
        yield from video.decode()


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
    assert [frame.number for frame in read_video(path)] == list(range(40))
    write(path, path.read_bytes()[: path.stat().st_size // 2])
    seen = []
    with pytest.raises(InputError, match="cut short"):
        seen.extend(read_video(path))
    assert 10 < len(seen) < 30


@pytest.mark.parametrize("name", ["a.wmv", "a.mkv"])
def test_sound_that_outlasts_the_picture_is_no_damage(tmp_path, name):
    path = film(
        tmp_path / name, [np.zeros((64, 64, 3), np.uint8)] * 6, sound="aac", seconds_of_sound=3
    )
    assert len(list(read_video(path))) == 6


def test_a_title_in_another_encoding(tmp_path):
    path = film(tmp_path / "a.avi", [np.zeros((64, 64, 3), np.uint8)] * 2)
    assert b"Lavf" in path.read_bytes()
    assert len(list(read_video(write(path, path.read_bytes().replace(b"Lavf", b"caf\xe9"))))) == 2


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
    assert [decoded.frame.width for decoded in read_video(tmp_path / "a.mkv")] == [64] * 5


def test_windows_cameras_are_counted_without_the_microphones(monkeypatch):
    devices = [
        av.DeviceInfo(name, "", False, [kind])
        for name, kind in (("mic", "audio"), ("desk", "video"))
    ]

    def refuse(name, format):
        raise OSError(errno.EBUSY, f"{name} through {format}")

    monkeypatch.setattr("onelook.io.video.sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(av, "enumerate_input_devices", lambda _: devices)
    monkeypatch.setattr(av, "open", refuse)
    with pytest.raises(InputError, match="video=desk through dshow"):
        Video(0, "0")
    with pytest.raises(InputError, match="no camera 1"):
        Video(1, "1")


def test_ids_stay_with_moving_objects(detector, photo, tmp_path):
    pixels = read_image(photo)
    clip = film(tmp_path / "a.mp4", [np.roll(pixels, shift, axis=1) for shift in range(0, 24, 3)])
    results = list(detector.stream([clip, clip], track=True))
    assert all(sorted(found.track_ids) == [1, 2, 3, 4, 5] for found in results)
    triangles = [found[found.class_ids == 2].track_ids[0] for found in results[:8]]
    assert len(set(triangles)) == 1


def encode(path, codec, steps, container_format=None):
    """Write a moving pattern. `steps` are the 25ths of a second from each frame to the next."""
    colours = np.random.default_rng(0).integers(0, 255, (40, 200, 3), np.uint8)
    scene = cv2.resize(colours, (1000, 120))
    options = {"libvpx": {"deadline": "realtime"}, "libx265": {"x265-params": "log-level=none"}}
    with av.open(str(path), "w", format=container_format) as container:
        stream = container.add_stream(codec, 25, options.get(codec), width=160, height=120)
        stream.codec_context.gop_size = 12
        if codec == "mjpeg":
            stream.codec_context.pix_fmt = "yuvj420p"
        for index, tick in enumerate(np.cumsum(steps).tolist()):
            frame = av.VideoFrame.from_ndarray(scene[:, 5 * index :][:, :160].copy())
            frame.pts = tick
            frame.time_base = Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


CONTAINERS = [
    ("a.mkv", "libx264"),
    ("a.mkv", "mjpeg"),
    ("a.webm", "libvpx"),
    ("a.wmv", "wmv2"),
    ("a.mpg", "mpeg2video"),
    ("a.flv", "flv"),
]


@pytest.mark.parametrize(("name", "codec"), CONTAINERS)
def test_a_damaged_middle_is_reported(tmp_path, name, codec):
    content = encode(tmp_path / name, codec, [1] * 100).read_bytes()
    start = len(content) * 2 // 5
    lost = len(content) // 5
    for filling in (bytes(lost), np.random.default_rng(0).bytes(lost), b""):
        path = write(tmp_path / name, content[:start] + filling + content[start + lost :])
        seen = []
        with pytest.raises(InputError, match=r"damaged|cannot read"):
            seen.extend(read_video(path))
        assert 25 < len(seen) < 100


@pytest.mark.parametrize(("name", "codec"), CONTAINERS)
def test_a_variable_rate_is_no_damage(tmp_path, name, codec):
    steps = np.random.default_rng(0).choice([1, 1, 1, 1, 2, 5, 60], 100)
    assert len(list(read_video(encode(tmp_path / name, codec, steps)))) == 100


@pytest.mark.parametrize(
    ("name", "codec", "container_format"),
    [("a.264", "libx264", "h264"), ("a.hevc", "libx265", "hevc"), ("a.mjpeg", "mjpeg", "mjpeg")],
)
def test_a_bare_stream_in_a_folder(detector, tmp_path, name, codec, container_format):
    encode(tmp_path / name, codec, [1] * 7, container_format)
    assert [found.frame for found in detector.stream(tmp_path)] == list(range(7))
