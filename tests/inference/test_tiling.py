from collections import Counter
from dataclasses import replace

import numpy as np
from helpers import detections, seeds
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from onelook import Detector, Sample
from onelook.inference.tiling import merge_tiles, plan_tiles
from onelook.io.images import read_image
from onelook.structures import boxes


@given(seeds, st.integers(90, 700))
def test_a_perfect_detector_stays_perfect_across_seams(seed, tile):
    rng = np.random.default_rng(seed)
    cells = np.array([(x, y) for x in range(0, 600, 200) for y in range(0, 400, 200)])
    size = rng.uniform(10, 190, (6, 2))
    low = cells + rng.random((6, 2)) * (195 - size)
    truth, windows, found = np.c_[low, low + size].astype("f"), plan_tiles(600, 400, tile), []
    for window in windows:
        seen = boxes.clip(truth - np.tile(window[:2], 2).astype("f"), *boxes.sides(window))
        seen = seen[boxes.area(seen) > 0]
        found.append(detections(seen, rng.uniform(0.5, 1, len(seen)), np.zeros(len(seen))))
    merged = merge_tiles(windows, found).xyxy
    assert len(merged) == 6 and (boxes.iou(truth, merged).max(axis=1) > 0.95).all()


def test_tiles_find_each_object_of_a_large_image_once(weights, photo):
    large = np.tile(read_image(photo), (2, 3, 1))
    found = Detector(weights, tile=640, conf=0.6).predict(large)
    assert (found.width, found.height) == (1920, 960)
    assert Counter(found.class_names) == {"circle": 12, "square": 12, "triangle": 6}
    assert np.array_equal(found.image, large)


def test_a_6000_by_4000_mosaic_scores_like_its_images(bccd, checkpoint, tmp_path):
    samples, canvas = bccd.splits["val"][:72], np.full((4000, 6000, 3), 114, np.uint8)
    corners = [(640 * (index % 9), 480 * (index // 9)) for index in range(72)]
    for sample, (x, y) in zip(samples, corners, strict=True):
        canvas[y : y + 480, x : x + 640] = read_image(sample.path)
    Image.fromarray(canvas).save(tmp_path / "mosaic.bmp")
    xyxy = np.concatenate(
        [sample.xyxy + corner * 2 for sample, corner in zip(samples, corners, strict=True)]
    )
    mosaic = Sample(
        tmp_path / "mosaic.bmp", 6000, 4000, xyxy, np.concatenate([s.class_ids for s in samples])
    )
    tiled = Detector(checkpoint, tile=640).evaluate(replace(bccd, splits={"val": [mosaic]}))
    one_by_one = Detector(checkpoint).evaluate(replace(bccd, splits={"val": samples}))
    assert tiled.ap > one_by_one.ap - 0.03
    assert tiled.max_detections > 1000 and "raised" in tiled.notes[0]
