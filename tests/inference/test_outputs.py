import csv
import json
import signal
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from helpers import COMMAND, detections, film, write

from onelook import load_dataset
from onelook.cli.main import main
from onelook.inference.outputs.folder import OutputFolder
from onelook.inference.sources import Source
from onelook.io.images import read_image


def predict(*arguments):
    return main(["predict", *map(str, arguments)])


def test_sources_with_one_name_keep_their_own_outputs(checkpoint, photo, tmp_path):
    sources = [
        write(tmp_path / name, photo.read_bytes()) for name in ("x/a.jpg", "y/a.jpg", "y/a.jpeg")
    ]
    for _ in range(2):
        assert (
            predict(
                *sources,
                "--model",
                checkpoint,
                "--out",
                tmp_path / "x",
                "--save",
                "drawn",
                "labels",
            )
            == 0
        )
    assert (
        len(list(tmp_path.glob("x/*.jpg"))) == 7
        and len(list(tmp_path.glob("x/labels/a*.txt"))) == 6
    )
    assert sources[0].read_bytes() == photo.read_bytes()


def test_saved_labels_read_back_as_a_data_set(detector, checkpoint, photo, tmp_path):
    images = write(tmp_path / "images/a.b.jpg", photo.read_bytes()).parent
    assert (
        predict(images, "--model", checkpoint, "--out", tmp_path, "--save", "labels", "coco") == 0
    )
    dataset, wanted = load_dataset(tmp_path), detector.predict(photo)
    assert dataset.names == detector.names
    assert np.allclose(dataset.splits["train"][0].xyxy, wanted.xyxy, atol=0.01)
    assert json.loads((tmp_path / "detections.json").read_text()) == wanted.to_coco("a.b")


def test_hostile_class_names_stay_text(tmp_path):
    names = ("=1+1", "../../up")
    found = detections(
        [[0, 0, 9, 9]] * 2,
        [0.9, 0.8],
        [0, 1],
        names,
        source="@a.jpg",
        pixels=np.zeros((100, 200, 3), "B"),
    )
    with OutputFolder(tmp_path / "out", ["csv", "crops"], names) as folder:
        folder.add(Source("image", "@a.jpg", Path("@a.jpg")), found)
    rows = list(
        csv.DictReader((tmp_path / "out/detections.csv").read_text("utf-8-sig").splitlines())
    )
    assert (rows[0]["name"], rows[0]["source"]) == ("'=1+1", "'@a.jpg")
    assert {path.parent for path in tmp_path.rglob("*.jpg")} == {tmp_path / "out/crops/@a"}


@pytest.mark.parametrize(
    ("name", "sound"), [("a.mp4", "aac"), ("a.mov", "pcm_s16le"), ("a.mkv", None)]
)
def test_drawn_video_keeps_timing_and_sound(checkpoint, photo, tmp_path, name, sound):
    pixels, times = (
        read_image(photo)[:241, :321].copy(),
        [0, 40, 80, 200, 240, 300, 340, 380, 420, 460],
    )
    source = film(tmp_path / name, [pixels] * 10, Fraction(20), sound, times)
    assert predict(source, "--model", checkpoint, "--out", tmp_path / "out", "--conf", 1) == 0
    with av.open(str(tmp_path / "out/a.mp4")) as container:
        frames, codec = list(container.decode(video=0)), container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, codec.width, codec.height) == (
            "h264",
            "yuv420p",
            322,
            242,
        )
        assert [round(frame.time * 1000) for frame in frames] == times
        assert (
            np.abs(frames[0].to_ndarray(format="rgb24")[:241, :321] - pixels.astype(int)).mean() < 4
        )
        assert [stream.codec_context.name for stream in container.streams.audio] == ["aac"] * bool(
            sound
        )
        for stream in container.streams.audio:
            assert stream.duration * stream.time_base == pytest.approx(0.5, abs=0.08)


@pytest.mark.skipif(sys.platform == "win32", reason="Ctrl-C would reach the tests' own console too")
def test_ctrl_c_leaves_a_playable_video(shared, checkpoint, tmp_path):
    arguments = [
        "predict",
        shared / "videos/bottle-detection.mp4",
        "--model",
        checkpoint,
        "--out",
        tmp_path,
    ]
    with subprocess.Popen(
        [*COMMAND, *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        errors = process.communicate(timeout=60)[1]
    assert process.returncode == 130 and b"Traceback" not in errors
    with av.open(str(tmp_path / "bottle-detection.mp4")) as container:
        assert 0 < len(list(container.decode(video=0))) < 1189
