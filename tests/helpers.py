"""Builders that several test files share."""

import subprocess
import sys
import time
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from hypothesis import strategies as st
from PIL import Image

import onelook
from onelook.structures.boxes import iou
from onelook.structures.detections import Detections

FIXTURES = Path(__file__).parent / "fixtures"
TINY = {"width": 0.06, "imgsz": 64, "batch": 4, "device": "cpu"}  # a run that takes about a second
COMMAND = [sys.executable, "-m", "onelook"]
# Few enough to have all been run. From a wide range of integers, Hypothesis also draws the
# constants in whichever modules are loaded, and so other ones from run to run.
seeds = st.sampled_from(range(200))


def run_command(*arguments, **options):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=400, **options
    )


def train_tiny(data, out, **options):
    return onelook.train(data, out=out, **{**TINY, "epochs": 2, **options})


def assert_same_run(run, other):
    for name in ("last", "best", "metrics"):
        assert getattr(run, name).read_bytes() == getattr(other, name).read_bytes(), name


def stop_after(number):
    """An `on_epoch` that presses Ctrl-C."""

    def callback(epoch):
        if epoch.epoch == number:
            raise KeyboardInterrupt

    return callback


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def flags(options):
    return [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]


def random_boxes(rng, count, size=100, largest=50):
    low = rng.uniform(0, size - 2, (count, 2))
    return np.c_[low, np.minimum(low + rng.uniform(2, largest, (count, 2)), size)].astype(
        np.float32
    )


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def picture(path, size=(200, 100), **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    noise = np.random.default_rng(list(str(path).encode())).integers(0, 255, (6, 6, 3), np.uint8)
    Image.fromarray(noise).resize(size).save(path, **options)
    return path


def orientation(value):
    exif = Image.Exif()
    exif[0x0112] = value
    return exif


def detections(xyxy, scores, class_ids, names=("cat", "dog"), size=(200, 100), **extra):
    arrays = (
        np.array(xyxy, np.float32).reshape(-1, 4),
        np.array(scores, np.float32),
        np.array(class_ids, np.int64),
    )
    return Detections(*arrays, tuple(names), *size, **extra)


def assert_alike(found, wanted, overlap=0.9):
    """Each side's sure boxes are on the other side too."""
    assert (wanted.scores > 0.4).sum() >= 3
    for one, other in ((found, wanted), (wanted, found)):
        sure = one[one.scores > 0.4]
        matches = iou(sure.xyxy, other.xyxy) * (sure.class_ids[:, None] == other.class_ids)
        assert (matches.max(axis=1) > overlap).all()


def film(
    path, frames, rate=Fraction(25), sound=None, times=None, options=None, seconds_of_sound=None
):
    """`times` are in milliseconds."""
    with av.open(str(path), "w", options=options or {}) as container:
        video = container.add_stream("mpeg4", rate=rate)
        codec = video.codec_context
        codec.height, codec.width, codec.bit_rate = *frames[0].shape[:2], 20_000_000
        if times:
            video.time_base = codec.time_base = Fraction(1, 1000)
        audio = container.add_stream(sound, rate=44100, layout="mono") if sound else None
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            if times:
                frame.pts, frame.time_base = times[index], Fraction(1, 1000)
            container.mux(video.encode(frame))
        container.mux(video.encode())
        if audio:
            tone = (
                np.sin(
                    np.arange(int(44100 * (seconds_of_sound or len(frames) / rate))) / 10
                ).astype(np.float32)[None]
                / 2
            )
            frame = av.AudioFrame.from_ndarray(tone, format="fltp", layout="mono")
            frame.sample_rate, frame.pts = 44100, 0
            container.mux([*audio.encode(frame), *audio.encode()])
    return path
