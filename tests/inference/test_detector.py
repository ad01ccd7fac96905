import json
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, repeat

import numpy as np
import pytest
from helpers import assert_alike, write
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


def test_paths_pillow_images_and_arrays_agree(detector, photo):
    wanted, pixels = detector.predict(photo), read_image(photo)
    for image in (Image.open(photo), pixels, pixels / 255, pixels[..., ::-1].copy()[..., ::-1]):
        assert np.array_equal(detector.predict(image).xyxy, wanted.xyxy)


def test_a_large_photo_gets_boxes_in_its_own_pixels(detector, photo, tmp_path):
    large = Image.open(photo).resize((4000, 3000))
    large.save(tmp_path / "a.jpg", quality=95)
    assert_alike(detector.predict(tmp_path / "a.jpg"), detector.predict(large), overlap=0.8)


@pytest.mark.parametrize("engine", ["torch", "openvino"])
def test_neighbours_and_threads_do_not_change_a_result(checkpoint, photo, engine):
    detector, wide = Detector(checkpoint, device="cpu", engine=engine), read_image(photo)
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


def test_the_class_filter(checkpoint, photo):
    assert set(Detector(checkpoint, classes=["wbc", 0]).predict(photo).class_names) == {
        "WBC",
        "Platelets",
    }


def test_an_empty_result(checkpoint, photo):
    assert Detector(checkpoint, conf=1).predict(photo).xyxy.shape == (0, 4)


@pytest.mark.parametrize(
    "options", [{"conf": 25}, {"cnof": 0.5}, {"classes": ["cat"]}, {"device": "tpu"}, {"imgsz": 0}]
)
def test_bad_options(checkpoint, options):
    with pytest.raises(InputError):
        Detector(checkpoint, **options)
