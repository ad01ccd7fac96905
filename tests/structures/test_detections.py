import numpy as np
import pytest
from helpers import detections

from onelook.structures.drawing import render_text
from onelook.structures.fonts import font_for

IMAGE = np.zeros((100, 200, 3), np.uint8)
FOUND = detections([[20, 30, 60, 50], [100, 40, 180, 90]], [0.9, 0.4], [0, 1], pixels=IMAGE)


def test_indexing():
    assert FOUND[FOUND.scores > 0.5].class_names == ["cat"]
    assert FOUND[-1].xyxy.shape == (1, 4)
    assert [len(one) for one in FOUND] == [1, 1]
    assert FOUND[:0].to_dict()["detections"] == []
    with pytest.raises(ValueError, match="xyxy"):
        detections([[0, 0, 1, 1]], [], [])


def test_forms_for_other_tools():
    assert FOUND[0].to_yolo() == "0 0.200000 0.400000 0.200000 0.200000\n"
    assert FOUND[1].to_coco(7, [5, 90]) == [
        {"image_id": 7, "category_id": 90, "bbox": [100, 40, 80, 50], "score": pytest.approx(0.4)}
    ]
    assert [crop.shape for crop in FOUND.crops()] == [(20, 40, 3), (50, 80, 3)]
    assert FOUND._repr_jpeg_().startswith(b"\xff\xd8")
    converted = FOUND.to_supervision()
    assert np.array_equal(converted.xyxy, FOUND.xyxy)
    assert converted.data["class_name"].tolist() == ["cat", "dog"]


def test_drawing_leaves_the_image_alone():
    drawn = FOUND.draw()
    assert drawn[90, 140].any() and not drawn[70, 140].any() and not IMAGE.any()


def test_captions_fit_a_tiny_image():
    tiny = detections([[0, 0, 1, 1]], [0.5], [0], size=(1, 1), pixels=np.zeros((1, 1, 3), np.uint8))
    assert tiny.draw().shape == (1, 1, 3)


@pytest.mark.parametrize("words", [("кот", "пёс"), ("猫", "狗")])
def test_other_scripts_get_their_own_glyphs(words):
    if not font_for(words[0], 20):
        pytest.skip("no installed font covers this script")
    assert not np.array_equal(*(render_text(word, 20, 0) for word in words))


def test_a_box_on_a_long_strip_leaves_its_inside_visible():
    strip = np.zeros((40, 70_000, 3), np.uint8)
    found = detections([[500, 0, 900, 40]], [0.5], [0], size=(70_000, 40), pixels=strip)
    drawn = found.draw()
    assert drawn[20, 900].any() and not drawn[20, 800].any()
