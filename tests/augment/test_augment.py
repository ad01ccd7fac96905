import colorsys
from pathlib import Path

import cv2
import numpy as np
import torch
from helpers import seeds
from hypothesis import given
from hypothesis import strategies as st

from onelook.augment.catalogue import Catalogue
from onelook.augment.pixels import DevicePlan, jitter_colour, render
from onelook.augment.plan import draw_plan, views_per_sample
from onelook.augment.settings import Augmentation
from onelook.datasets.dataset import Sample
from onelook.structures.letterbox import GREY

SIZE = 128
PLAIN = {"hsv_h": 0.0, "hsv_s": 0.0, "hsv_v": 0.0}


def painted(rng, polygons):
    """Three black images. Image i has one object of class i, painted in channel i: a box, or a diamond."""
    samples, pool = [], np.full((3, 3, SIZE + 2, SIZE + 2), GREY, np.uint8)
    for index in range(3):
        width, height = rng.permutation([SIZE, rng.integers(80, SIZE)])
        half = rng.integers(10, 20, 2)
        centre = rng.integers(half, (width, height) - half)
        y, x = np.mgrid[:height, :width] + 0.5
        across, down = abs(x - centre[0]) / half[0], abs(y - centre[1]) / half[1]
        pool[:, index, 1 : height + 1, 1 : width + 1] = 0
        pool[index, index, 1 : height + 1, 1 : width + 1] = 255 * (
            (across + down if polygons else np.maximum(across, down)) <= 1
        )
        outline = (
            ((centre + half * np.array([[1, 0], [0, 1], [-1, 0], [0, -1]]),),) if polygons else ()
        )
        xyxy = np.array([[*(centre - half), *(centre + half)]], np.float32)
        samples.append(Sample(Path(), width, height, xyxy, np.array([index]), outline))
    return Catalogue(samples, SIZE, balance=0.5), torch.from_numpy(pool)


def draw(rng, batch, catalogue, settings):
    return draw_plan(
        rng, rng.integers(0, 3, (batch * views_per_sample(settings), 4)), catalogue, settings
    )


def rendered(pool, plan):
    tensors = [torch.from_numpy(array) for array in plan]
    return render(
        pool,
        DevicePlan(
            *(tensor.float() if tensor.is_floating_point() else tensor for tensor in tensors)
        ),
    )


@given(
    seeds,
    st.booleans(),
    st.builds(
        Augmentation,
        mosaic=st.sampled_from([0.0, 1.0]),
        focus=st.sampled_from([0.0, 1.0]),
        copy_paste=st.sampled_from([0.0, 1.0]),
        mixup=st.sampled_from([0.0, 0.7]),
        degrees=st.sampled_from([0.0, 180.0]),
        shear=st.sampled_from([0.0, 10.0]),
        perspective=st.sampled_from([0.0, 0.001]),
        flipud=st.just(0.5),
        **{name: st.just(value) for name, value in PLAIN.items()},
    ),
)
def test_the_paint_is_where_the_boxes_say(seed, polygons, settings):
    rng = np.random.default_rng(seed)
    catalogue, pool = painted(rng, polygons)
    plan, labels = draw(rng, 3, catalogue, settings)
    images = rendered(pool, plan).numpy()
    # Grey is the same in all channels, so what stands above the lowest is paint. Two views can paint two channels.
    paint = images - images.min(axis=1, keepdims=True) > 0.1
    unexplained = paint.copy()
    is_upright = not (settings.degrees or settings.shear or settings.perspective)
    for sample, class_id, box in zip(*labels, strict=True):
        x1, y1, x2, y2 = np.maximum(box.round().astype(int) + np.array([-2, -2, 2, 2]), 0)
        unexplained[sample, class_id, y1:y2, x1:x2] = False
        if min(box[2:] - box[:2]) > 6 and (polygons or is_upright):  # then the box is tight, too
            x1, y1, x2, y2 = box.round().astype(int)
            own = (
                paint[sample].any(axis=0) if settings.copy_paste else paint[sample, class_id]
            )  # a copy may cover it
            rows, columns = np.nonzero(own[y1:y2, x1:x2])
            extent = np.array(
                [columns.min() + x1, rows.min() + y1, columns.max() + x1 + 1, rows.max() + y1 + 1]
            )
            assert np.abs(extent - box).max() <= (
                4 if polygons else 2
            )  # a diamond's tips are thinner than a pixel
    # All that may go without a box is a sliver: under a tenth of an object.
    for mask in unexplained.reshape(-1, SIZE, SIZE):
        areas = cv2.connectedComponentsWithStats(mask.astype(np.uint8))[2][1:, cv2.CC_STAT_AREA]
        assert areas.max(initial=0) < 0.1 * (40 * 1.5) ** 2 * (1 if is_upright else 2)


@given(seeds)
def test_the_lookup_equals_pasting_and_warping_with_opencv(seed):
    rng = np.random.default_rng(seed)
    catalogue, pool = painted(rng, polygons=False)
    settings = Augmentation(degrees=30.0, shear=5.0, perspective=0.001, **PLAIN)
    plan, _ = draw(rng, 1, catalogue, settings)
    canvas = np.full((4 * SIZE, 4 * SIZE, 3), GREY, np.uint8)
    for image, (x, y) in zip(plan.images[0], plan.origins[0].astype(int) + 2 * SIZE, strict=True):
        width, height = catalogue.sizes[image]
        canvas[y : y + height, x : x + width] = pool[
            :, image, 1 : height + 1, 1 : width + 1
        ].permute(1, 2, 0)

    def shift(by):
        return np.array([[1, 0, by], [0, 1, by], [0, 0, 1]])

    matrix, flags = (
        shift(SIZE - 0.5) @ plan.to_canvas[0] @ shift(0.5),
        cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR,
    )
    wanted = cv2.warpPerspective(
        canvas[SIZE:-SIZE, SIZE:-SIZE], matrix, (SIZE, SIZE), flags=flags, borderValue=(GREY,) * 3
    )
    different = (
        np.abs(rendered(pool, plan)[0].permute(1, 2, 0).numpy() * 255 - wanted).max(axis=2) > 6
    )
    assert different.mean() < 0.05  # the seams between tiles


@given(seeds)
def test_colour_jitter_equals_colorsys(seed):
    rng = np.random.default_rng(seed)
    pixels, (shift, saturation, value) = (
        rng.integers(0, 5, (30, 3)) / 4,
        rng.uniform((-0.5, 0, 0), (0.5, 2, 2)),
    )
    hsv = [colorsys.rgb_to_hsv(*pixel) for pixel in pixels]
    wanted = [
        colorsys.hsv_to_rgb((h + shift) % 1, min(1, s * saturation), min(1, v * value))
        for h, s, v in hsv
    ]
    found = jitter_colour(
        torch.tensor(pixels.T).float()[:, None, None],
        torch.tensor([[shift, saturation, value]]).float(),
    )
    assert np.allclose(found[:, 0, 0].T, wanted, atol=1e-4)


def test_copy_paste_and_mixup_add_objects():
    catalogue, _ = painted(np.random.default_rng(0), polygons=True)

    def count(**settings):
        return len(draw(np.random.default_rng(0), 60, catalogue, Augmentation(**settings))[1].xyxy)

    assert (
        count(copy_paste=1.0) > 1.3 * count()
        and count(mixup=1.0) > 1.5 * count()
        and count(focus=1.0) > count()
    )
