import csv
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from helpers import detections, film, picture, write
from PIL import Image

from onelook import load_dataset
from onelook.cli.main import main
from onelook.inference.frames import Origin
from onelook.inference.outputs.folder import OutputFolder
from onelook.inference.outputs.names import name_outputs
from onelook.inference.pipeline import Prediction
from onelook.inference.sources import Source, expand
from onelook.io.images import read_image


@pytest.fixture
def predict(weights, tmp_path, monkeypatch):
    """Runs `onelook predict` in the test's folder."""
    monkeypatch.chdir(tmp_path)
    return lambda line: main(["predict", *line.split(), "--model", str(weights)])


@pytest.fixture
def copies(photo, tmp_path):
    return lambda *names: [write(tmp_path / name, photo.read_bytes()) for name in names]


def files_in(folder):
    paths = (path for path in Path(folder).rglob("[!.]*") if path.is_file())
    return sorted(path.relative_to(folder).as_posix() for path in paths)


def image_ids(path):
    return {entry["image_id"] for entry in json.loads(Path(path).read_text())}


@pytest.mark.parametrize("sources", ["in/*/*.jpg", "in/north in/south", "in/north/a.jpg in/south"])
def test_one_name_in_two_folders(predict, copies, sources):
    copies("in/north/a.jpg", "in/south/a.jpg")
    assert predict(f"{sources} --out out --save drawn labels coco") == 0
    assert files_in("out") == [
        "detections.json",
        "labels/classes.txt",
        "labels/north/a.txt",
        "labels/south/a.txt",
        "north/a.jpg",
        "south/a.jpg",
    ]
    assert image_ids("out/detections.json") == {"north/a", "south/a"}


def test_coco_ids_point_at_their_own_images(predict, copies):
    copies("in/a.jpg", "in/a.jpeg", "in/007.jpg", "in/7.jpg", "in/0012.jpg", "in/b.jpg")
    for results in ("detections.json", "detections-2.json"):
        assert predict("in in/b.jpg --out out --save coco drawn") == 0
        assert image_ids(f"out/{results}") == {"a.jpg", "a.jpeg", "007", "7", 12, "b"}
    assert {"a.jpg", "a.jpeg.jpg"} <= set(files_in("out"))


def test_a_video_does_not_share_names_with_its_extracted_frames(tmp_path):
    for name in ("a.mp4", "a/000001.jpg", "b.mp4", "b.mkv", "c.mp4"):
        write(tmp_path / name, "")
    keys = {name.key.as_posix() for name in name_outputs(expand(tmp_path)).values()}
    assert keys == {"a.mp4", "a/000001", "b.mp4", "b.mkv", "c"}


@pytest.mark.parametrize("names", [("in/a.jpg", "in/a.jpeg"), ("in/classes.jpg",)])
def test_labels_that_would_share_a_file_are_refused(predict, copies, capsys, names):
    copies(*names)
    assert predict("in --out out --save labels csv") == 2
    assert "would share" in capsys.readouterr().err and files_in("out") == []


def test_a_label_is_never_renamed_or_replaced(predict, copies, capsys):
    copies("monday/a.jpg", "monday/a-2.jpg")
    picture(Path("friday/a.jpg").absolute())
    for _ in range(2):
        assert predict("monday --out out --save labels drawn") == 0
    label = Path("out/labels/a.txt").read_text()
    assert predict("friday --out out --save labels") == 2
    assert "exists already" in capsys.readouterr().err
    assert Path("out/labels/a.txt").read_text() == label
    assert files_in("out/labels") == ["a-2.txt", "a.txt", "classes.txt"]


def test_a_numbered_drawing_does_not_take_another_images_name(predict, copies):
    copies("in/a.jpg", "out/a.jpg")
    picture(Path("in/a-2.jpg").absolute(), size=(50, 50))
    assert predict("in/a.jpg in/a-2.jpg --out out") == 0
    assert Image.open("out/a-2.jpg").size == (50, 50)
    assert Image.open("out/a-3.jpg").size == (640, 480)


@pytest.mark.parametrize("out", ["in", "in/seen"])
@pytest.mark.parametrize("sources", ["in", "in/**/*.jpg", "expanded by the shell"])
def test_a_rerun_does_not_detect_on_its_own_pictures(predict, copies, photo, capsys, sources, out):
    originals = copies("in/a.jpg", "in/may/b.jpg")
    for _ in range(2):
        line = " ".join(map(str, Path("in").rglob("*.jpg"))) if " " in sources else sources
        assert predict(f"{line} --out {out} --save drawn crops --json") == 0
        results = map(json.loads, capsys.readouterr().out.splitlines())
        assert sorted(Path(result["source"]).name for result in results) == ["a.jpg", "b.jpg"]
    assert all(path.read_bytes() == photo.read_bytes() for path in originals)


def test_a_folder_of_drawings_can_be_asked_for(predict, copies, detector):
    copies("in/a.jpg")
    assert predict("in --out seen") == 0
    for source in ("seen", "seen/*.jpg"):
        assert [found.source for found in detector.stream(source)] == [str(Path("seen/a.jpg"))]


def test_saved_labels_read_back_as_a_data_set(predict, copies, detector):
    (image,) = copies("images/a.b.jpg")
    assert predict("images --out . --save labels coco") == 0
    dataset = load_dataset(".")
    wanted = detector.predict(image)
    assert list(dataset.names) == detector.names
    assert np.allclose(dataset.splits["train"][0].xyxy, wanted.xyxy, atol=0.01)
    assert json.loads(Path("detections.json").read_text()) == wanted.to_coco("a.b")


def test_predictions_are_not_put_among_a_data_sets_labels(predict, copies, shapes, capsys):
    shutil.copytree(shapes, "set")
    copies("set/images/new.jpg")
    before = files_in("set")
    assert predict("set/images/new.jpg --out set --save labels") == 2
    assert "ground truth" in capsys.readouterr().err and files_in("set") == before


def test_predictions_do_not_become_a_voc_sets_ground_truth(predict, copies):
    box = "<bndbox><xmin>1</xmin><ymin>2</ymin><xmax>30</xmax><ymax>40</ymax></bndbox>"
    annotation = f"<annotation><object><name>cat</name>{box}</object></annotation>"
    for image in copies("voc/train/a.jpg", "voc/val/b.jpg"):
        write(image.with_suffix(".xml"), annotation)
    predict("voc --out voc --save labels drawn crops coco csv")
    dataset = load_dataset("voc")
    assert list(dataset.names) == ["cat"]
    assert [len(sample.xyxy) for sample in dataset.split("all")] == [1, 1]


def test_rival_commands_lose_no_file(detector, photo, tmp_path):
    clip = film(tmp_path / "clip.mp4", [read_image(photo)] * 4)
    sources = [*expand(photo), *expand(clip)]
    predictions = list(detector.predictions(sources))

    def save(_):
        kinds = ["drawn", "crops", "csv"]
        with OutputFolder(tmp_path / "out", kinds, sources, detector.names) as folder:
            for prediction in predictions:
                folder.add(prediction)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(save, range(4)))
    for pattern in ("photo*.jpg", "detections*.csv", "crops/photo*", "clip*.mp4"):
        assert len(list(tmp_path.glob(f"out/{pattern}"))) == 4
    for path in tmp_path.glob("out/clip*.mp4"):
        assert len(list(detector.stream(path))) == 4


def test_each_page_is_saved(predict, photo):
    Image.open(photo).save("a.tif", save_all=True, append_images=[Image.open(photo)])
    assert predict("a.tif --out out --save drawn coco") == 0
    assert files_in("out/a.tif-pages") == ["000000.jpg", "000001.jpg"]
    assert image_ids("out/detections.json") == {"a.tif-pages/000000", "a.tif-pages/000001"}


def test_a_strip_too_long_for_jpeg_is_saved_as_png(predict):
    Image.new("RGB", (70_000, 20), (10, 20, 30)).save("strip.tif")
    assert predict("strip.tif --out out --conf 1") == 0
    assert np.array_equal(read_image(Path("out/strip.png")), read_image(Path("strip.tif")))


def test_hostile_class_names_stay_text(tmp_path):
    names = ("=1+1", "../../up")
    pixels = np.zeros((100, 200, 3), np.uint8)
    found = detections(
        [[0, 0, 9, 9]] * 2, [0.9, 0.8], [0, 1], names, source="@a.jpg", pixels=pixels
    )
    source = Source("image", Path("@a.jpg"), "@a.jpg", Path("@a.jpg"))
    with OutputFolder(tmp_path / "out", ["csv", "crops"], [source], names) as folder:
        folder.add(Prediction(Origin(source), found))
    lines = (tmp_path / "out/detections.csv").read_text("utf-8-sig").splitlines()
    first_row = next(csv.DictReader(lines))
    assert (first_row["name"], first_row["source"]) == ("'=1+1", "'@a.jpg")
    assert {path.parent for path in tmp_path.rglob("*.jpg")} == {tmp_path / "out/crops/@a"}


@pytest.mark.parametrize(
    ("name", "sound"), [("a.mp4", "aac"), ("a.mov", "pcm_s16le"), ("a.mkv", None)]
)
def test_drawn_video_keeps_timing_and_sound(predict, photo, tmp_path, name, sound):
    pixels, times = (
        read_image(photo)[:241, :321].copy(),
        [0, 40, 80, 200, 240, 300, 340, 380, 420, 460],
    )
    film(tmp_path / name, [pixels] * 10, Fraction(20), sound, times)
    assert predict(f"{name} --out out --conf 1") == 0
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
