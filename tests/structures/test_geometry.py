import numpy as np
import pytest
from helpers import random_boxes, seeds
from hypothesis import given
from hypothesis import strategies as st

from onelook.structures import boxes, matching
from onelook.structures.letterbox import GREY, Letterbox


@given(seeds)
def test_iou_equals_counting_pixels(seed):
    pair = random_boxes(np.random.default_rng(seed), 2, size=40).round().astype(int)
    masks = np.zeros((2, 41, 41), bool)
    for mask, (x1, y1, x2, y2) in zip(masks, pair, strict=True):
        mask[y1:y2, x1:x2] = True
    assert boxes.iou(pair[:1], pair[1:])[0, 0] == pytest.approx(
        masks.all(0).sum() / masks.any(0).sum()
    )


@given(seeds, st.integers(0, 60), st.integers(0, 60), st.sampled_from([0, 0.1, 0.5, 0.7, 1]))
def test_overlapping_equals_comparing_all_pairs(
    monkeypatch, seed, row_count, column_count, min_iou
):
    monkeypatch.setattr(matching, "ROWS_AT_ONCE", 1 + seed % 70)
    rng = np.random.default_rng(seed)
    first = random_boxes(rng, row_count, size=12, largest=9).round()
    second = random_boxes(rng, column_count, size=12, largest=9).round()
    overlaps = matching.overlapping(first, second, min_iou)
    found = np.zeros((row_count, column_count), np.float32)
    np.add.at(found, (overlaps.rows, overlaps.columns), overlaps.ious)
    wanted = boxes.iou(first, second)
    assert np.array_equal(found, np.where(wanted >= min_iou, wanted, 0))


def test_greedy_pairs_use_no_member_twice():
    left = np.array([0, 0, 1, 1])
    right = np.array([5, 6, 5, 6])
    assert matching.greedy_pairs(left, right, order=np.array([1, 3, 0, 2])) == [1, 2]


def test_connected_components_take_their_lowest_index():
    links = np.array([[4, 5], [3, 4], [1, 3]])
    assert matching.connected(6, links).tolist() == [0, 1, 2, 1, 1, 1]


@given(seeds)
def test_box_forms_round_trip(seed):
    xyxy = random_boxes(np.random.default_rng(seed), 5)
    assert np.allclose(boxes.from_centres(boxes.to_centres(xyxy)), xyxy, atol=1e-4)
    assert np.array_equal(boxes.enclosing(boxes.corners(xyxy)), xyxy)


@given(
    st.integers(1, 900),
    st.integers(1, 900),
    st.sampled_from([64, 100, 320]),
    st.sampled_from([None, (160, 96)]),
)
def test_the_letterboxed_image_maps_back_onto_itself(width, height, imgsz, fixed):
    letterbox = Letterbox.plan(width, height, imgsz, 32, fixed)
    padded = letterbox.apply(np.zeros((height, width, 3), np.uint8))
    assert padded.shape[0] % 32 == padded.shape[1] % 32 == 0
    if fixed:
        assert padded.shape[1::-1] == fixed
    else:
        assert max(letterbox.fitted) == imgsz
    rows, columns = np.nonzero(padded[..., 0] != GREY)
    content = np.array([[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]], np.float32)
    assert np.allclose(letterbox.restore(content), [[0, 0, width, height]], atol=1e-2)


def test_the_odd_pixel_of_padding_goes_to_the_bottom():
    assert Letterbox.plan(64, 29, 64, 32).offset == (0, 1)
