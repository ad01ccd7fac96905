"""Masks, rotated boxes and keypoints, each against a slow and obvious twin."""

import cv2
import numpy as np
import pytest
from helpers import seeds
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask as coco_mask

from onelook.structures import masks, polygons, rotated_boxes, suppression
from onelook.structures.letterbox import Letterbox
from onelook.structures.masks import Masks
from onelook.structures.skeleton import COCO, Skeleton, flip_idx_from_names
from onelook.tasks.segmentation import MaskDecoder


def blotches(rng):
    """A mask with parts, holes, islands in holes and single pixels."""
    height, width = rng.integers(1, 40, 2)
    coarse = rng.random(rng.integers(1, 30, 2))
    return cv2.resize(coarse, (int(width), int(height))) > rng.random()


@given(seeds)
def test_runs_equal_pycocotools_and_paint_the_same_pixels(seed):
    pixels = blotches(np.random.default_rng(seed))
    height, width = pixels.shape
    found = Masks([masks.from_pixels(pixels)])
    wanted = coco_mask.encode(np.asfortranarray(pixels, np.uint8))
    assert found.to_coco(width, height)[0]["segmentation"]["counts"] == wanted["counts"].decode()
    assert np.array_equal(found.to_array(width, height)[0], pixels)
    assert masks.area(found.masks[0]) == pixels.sum()
    moved = found.moved(300, 2).to_array(width + 300, height + 2)[0]
    assert np.array_equal(moved[2:, 300:], pixels)


@given(seeds)
def test_filling_the_polygons_gives_the_mask_again(seed):
    pixels = blotches(np.random.default_rng(seed))
    height, width = pixels.shape
    parts = masks.to_polygons(masks.from_pixels(pixels))
    for outline in (parts, [polygons.join(parts)] if parts else []):
        filled = Masks([masks.from_polygons(outline, width, height)])
        assert np.array_equal(filled.to_array(width, height)[0], pixels)


@given(seeds, st.integers(5, 300), st.integers(5, 300))
def test_decoding_by_crossings_equals_visiting_every_pixel(seed, width, height):
    rng = np.random.default_rng(seed)
    letterbox = Letterbox.plan(width, height, 64, 32)
    prototypes = rng.normal(size=(3, letterbox.padded[1] // 4, letterbox.padded[0] // 4))
    coefficients = rng.normal(size=3)
    x1, x2 = np.sort(rng.uniform(-0.3, 1.3, 2).clip(0, 1)) * width
    y1, y2 = np.sort(rng.uniform(-0.3, 1.3, 2).clip(0, 1)) * height

    def interpolation(axis, cells):
        centres = (np.arange((width, height)[axis]) + 0.5) / letterbox.zoom[axis]
        at = (centres + letterbox.offset[axis]) / 4 - 0.5
        return np.array([np.interp(at, np.arange(cells), unit) for unit in np.eye(cells)])

    by_cell = np.tensordot(coefficients, prototypes, 1)
    logits = interpolation(1, by_cell.shape[0]).T @ by_cell @ interpolation(0, by_cell.shape[1])
    y, x = np.mgrid[:height, :width]
    wanted = (logits > 0) & (x >= x1) & (x < x2) & (y >= y1) & (y < y2)
    mask = MaskDecoder(prototypes, letterbox).decode(coefficients, [x1, y1, x2, y2])
    found = Masks([mask]).to_array(width, height)[0]
    assert np.array_equal(found[np.abs(logits) > 1e-4], wanted[np.abs(logits) > 1e-4])


def test_a_hundred_masks_on_a_4k_frame_take_little_memory():
    rng = np.random.default_rng(0)
    smooth = [cv2.resize(rng.normal(size=(6, 10)), (160, 96)) for _ in range(32)]
    decoder = MaskDecoder(np.float32(smooth), Letterbox.plan(3840, 2160, 640, 32))
    found = [decoder.decode(row, [0, 0, 3840, 2160]) for row in rng.normal(size=(100, 32))]
    assert sum(map(masks.area, found)) > 300e6 and sum(mask.nbytes for mask in found) < 10e6


def random_rotated(rng, count):
    sizes = rng.uniform(3, 40, (count, 2))
    return np.c_[rng.uniform(0, 40, (count, 2)), sizes, rng.uniform(-4, 4, count)]


@given(seeds)
def test_exact_iou_equals_opencvs(seed):
    first, second = np.split(random_rotated(np.random.default_rng(seed), 40), 2)
    corners = [rotated_boxes.corners(side).astype(np.float32) for side in (first, second)]
    shared = np.array([cv2.intersectConvexConvex(*pair)[0] for pair in zip(*corners, strict=True)])
    wanted = shared / (first[:, 2:4].prod(axis=1) + second[:, 2:4].prod(axis=1) - shared)
    assert np.allclose(rotated_boxes.paired_iou(first, second), wanted, atol=1e-4)
    assert np.allclose(rotated_boxes.paired_iou(first, first), 1)


def test_exact_iou_sees_a_squares_angle_and_probiou_does_not():
    upright, turned = np.array([[[0, 0, 9, 9, 0]], [[0, 0, 9, 9, np.pi / 4]]])
    assert rotated_boxes.paired_iou(upright, turned) == pytest.approx(2**-0.5)
    assert rotated_boxes.probiou(np, upright, turned) > 0.99


@given(seeds)
def test_fitting_finds_the_box_again_with_its_longer_side_first(seed):
    xywhr = random_rotated(np.random.default_rng(seed), 1)
    fitted = rotated_boxes.fit(rotated_boxes.corners(xywhr)[0])
    assert rotated_boxes.paired_iou(xywhr, fitted[None]) > 0.999
    assert fitted[2] >= fitted[3] and -np.pi / 4 - 1e-6 <= fitted[4] <= 3 * np.pi / 4 + 1e-6


@given(seeds, st.floats(0.3, 0.9))
def test_rotated_nms_in_blocks_equals_one_matrix(monkeypatch, seed, threshold):
    monkeypatch.setattr(suppression, "BLOCK_SIZE", 7)
    xywhr = random_rotated(np.random.default_rng(seed), 40)
    overlaps = np.triu(rotated_boxes.probiou(np, xywhr[:, None], xywhr), 1)
    wanted = np.flatnonzero(overlaps.max(axis=0) <= threshold)
    assert np.array_equal(suppression.rotated_nms(xywhr, threshold, None), wanted)
    assert np.array_equal(suppression.rotated_nms(xywhr, threshold, 3), wanted[:3])


@pytest.mark.parametrize(
    ("names", "wanted"),
    [
        ("nose left_eye right_eye", (0, 2, 1)),
        ("r_foot tail l_foot", (2, 1, 0)),
        ("LeftEar RightEar", (1, 0)),
        ("earL earR LHip RHip", (1, 0, 3, 2)),
        ("leftear rightear", (1, 0)),
        ("top-left top-right bottom-right bottom-left", (1, 0, 3, 2)),
        ("左眼 右眼 鼻子", (1, 0, 2)),
        ("head leg rear", ()),
        ("left_eye nose", ()),
        ("0 1 2", ()),
    ],
)
def test_mirror_pairs_come_from_names(names, wanted):
    assert flip_idx_from_names(names.split()) == wanted


def test_cocos_sigmas_and_limbs_follow_the_names():
    backwards = Skeleton(COCO.names[::-1])
    assert backwards.oks_sigmas() == COCO.oks_sigmas()[::-1] and COCO.oks_sigmas()[0] == 0.026
    assert (16, 15) in backwards.drawn_edges()
    assert Skeleton.from_yolo([17, 3]).oks_sigmas() == COCO.oks_sigmas()
    assert set(Skeleton.from_yolo([20, 3]).oks_sigmas()) == {0.05}
    assert set(Skeleton.from_yolo([2, 3]).oks_sigmas()) == {0.1}
