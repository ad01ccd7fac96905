import json
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, repeat

import numpy as np
import pytest
from helpers import assert_alike, picture, write
from PIL import Image

from onelook import Detector, InputError
from onelook.io.images import read_image


@pytest.mark.parametrize("engine", ["torch", "openvino", "onnxruntime"])
def test_every_engine_gives_the_reference_detections(shared, checkpoint, engine):
    detector = Detector(checkpoint, device="cpu", engine=engine, precision="float32")
    for name, wanted in json.loads((shared / "reference/detections.json").read_text()).items():
        found = detector.predict(shared / "datasets/bccd/JPEGImages" / name)
        assert found.class_ids.tolist() == [entry["class_id"] for entry in wanted]
        assert np.allclose(found.xyxy, [entry["xyxy"] for entry in wanted], atol=0.05)
        assert np.allclose(found.scores, [entry["score"] for entry in wanted], atol=1e-4)
        assert found.xyxy.dtype == found.scores.dtype == np.float32


def test_paths_bytes_pillow_images_and_arrays_agree(detector, photo):
    pixels = read_image(photo)
    wanted = detector.predict(pixels)
    strided = pixels[..., ::-1].copy()[..., ::-1]
    content = photo.read_bytes()
    for image in (content, bytearray(content), Image.open(photo), pixels, pixels / 255, strided):
        (streamed,) = detector.stream(image)
        for found in (detector.predict(image), streamed):
            assert_alike(found, wanted, overlap=0.97)  # a JPEG is decoded at half its size
            assert np.array_equal(found.image, pixels)


def test_a_large_photo_gets_boxes_in_its_own_pixels(detector, photo, tmp_path):
    large = Image.open(photo).resize((4000, 3000))
    large.save(tmp_path / "a.jpg", quality=95)
    assert_alike(detector.predict(tmp_path / "a.jpg"), detector.predict(large), overlap=0.8)


@pytest.mark.parametrize("engine", ["torch", "openvino"])
def test_neighbours_and_threads_do_not_change_a_result(weights, photo, engine):
    detector = Detector(weights, device="cpu", engine=engine)
    wide = read_image(photo)
    images = [wide, wide[::-1], wide.transpose(1, 0, 2), wide[:300], wide] * 3
    alone = [detector.predict(image) for image in images]
    with ThreadPoolExecutor(5) as threads:
        for results in (detector.stream(images), threads.map(detector.predict, images)):
            for found, wanted in zip(results, alone, strict=True):
                assert np.allclose(found.xyxy, wanted.xyxy, atol=0.5)


def test_a_generator_is_not_read_ahead(detector, photo):
    source = repeat(read_image(photo), 10)
    assert len(list(islice(detector.stream(source), 3))) == 3
    assert len(list(source)) == 7


def test_an_unreadable_file_raises_or_is_skipped(detector, photo, tmp_path):
    for name in ("a.jpg", "c/d.jpg"):
        write(tmp_path / name, photo.read_bytes())
    write(tmp_path / "b.jpg", "404")
    errors = []
    sources = [found.source for found in detector.stream(tmp_path, on_error=errors.append)]
    assert sources == [str(tmp_path / "a.jpg"), str(tmp_path / "c/d.jpg")] and "b.jpg" in str(
        *errors
    )
    with pytest.raises(InputError, match=r"b\.jpg"):
        list(detector.stream(tmp_path))


def test_patterns(detector, photo, tmp_path):
    names = ["a.jpg", "may/b.jpg", "may/first/c.jpg"]
    for name in names:
        write(tmp_path / name, photo.read_bytes())
    for pattern, wanted in (("**/*.jpg", names), ("**", names), ("*/*.jpg", names[1:2])):
        sources = [found.source for found in detector.stream(f"{tmp_path}/{pattern}")]
        assert sources == [str(tmp_path / name) for name in wanted]


@pytest.mark.parametrize("name", ["stack.tif", "moving.webp", "moving.png"])
def test_every_page_gets_a_result(detector, photo, tmp_path, name):
    first = Image.open(photo)
    pages = [first, first.rotate(180), first.transpose(Image.Transpose.FLIP_LEFT_RIGHT)]
    first.save(tmp_path / name, save_all=True, append_images=pages[1:], lossless=True)
    *in_a_list, last = detector.stream([tmp_path / name, photo])
    assert last.source == str(photo)
    for results in (in_a_list, list(detector.stream((tmp_path / name).read_bytes()))):
        assert [found.frame for found in results] == [0, 1, 2]
        for found, page in zip(results, pages, strict=True):
            assert np.array_equal(found.image, page)
            assert_alike(found, detector.predict(page))
    with pytest.raises(InputError, match="several pages"):
        detector.predict(tmp_path / name)


def test_a_result_keeps_its_picture_when_the_input_changes(detector, photo, tmp_path):
    pixels = read_image(photo)
    buffer = pixels.copy()
    content = bytearray(photo.read_bytes())
    path = write(tmp_path / "latest.jpg", photo.read_bytes())
    images = [buffer, content, path]
    results = [*map(detector.predict, images), *detector.stream(images)]
    crops = results[0].crops()
    buffer[:] = 0
    content.clear()
    picture(path)
    for found in results:
        assert np.array_equal(found.image, pixels)
    assert all(map(np.array_equal, results[0].crops(), crops))


def test_old_results_let_their_files_go_and_never_show_another(
    detector, photo, tmp_path, monkeypatch
):
    monkeypatch.setattr("onelook.inference.frames.KEPT_BYTES", 6 * photo.stat().st_size)
    paths = [write(tmp_path / f"{number:02}.jpg", photo.read_bytes()) for number in range(20)]
    results = list(map(detector.predict, paths))
    assert sum(found.pixels.content is not None for found in results) <= 6
    picture(paths[0])
    picture(paths[-1])
    with pytest.raises(InputError, match="has changed"):
        results[0].draw()
    for found in (results[1], results[-1]):
        assert np.array_equal(found.image, read_image(photo))


def test_an_evaluation_keeps_no_pictures_but_can_draw(detector, shapes):
    evaluation = detector.evaluate(shapes)
    found = evaluation.detections[0]
    assert found.pixels.content is None
    assert np.array_equal(found.image, read_image(evaluation.samples[0].path))


def test_the_class_filter(weights, photo, shapes):
    detector = Detector(model=weights, classes=["Triangle", 0])
    assert set(detector.predict(photo).class_names) == {"circle", "triangle"}
    assert detector.evaluate(shapes).per_class.keys() == {"circle", "triangle"}


def test_an_empty_result(weights, photo):
    assert Detector(weights, conf=1).predict(photo).xyxy.shape == (0, 4)


@pytest.mark.parametrize(
    "options", [{"conf": 25}, {"cnof": 0.5}, {"classes": ["cat"]}, {"device": "tpu"}, {"imgsz": 0}]
)
def test_bad_options(weights, options):
    with pytest.raises(InputError):
        Detector(weights, **options)
