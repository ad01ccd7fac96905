import colorsys
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import seeds
from hypothesis import given
from hypothesis import strategies as st

from onelook.augment.labels import LabelTable
from onelook.augment.plan import Plan, draw_plan, views_per_image
from onelook.augment.render import FeatureMaps, jitter_colour, render_features, render_images
from onelook.augment.render_cpu import render_images_on_cpu
from onelook.augment.settings import AugmentSettings
from onelook.datasets.dataset import Sample
from onelook.structures.letterbox import GREY

SIZE = 128
PLAIN = {"hsv_h": 0.0, "hsv_s": 0.0, "hsv_v": 0.0}


def painted(rng, polygons):
    """Three black images. Image i has a box or a diamond of class i, painted in channel i."""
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
    return LabelTable(samples, SIZE, balance=0.5), torch.from_numpy(
        pool.transpose(1, 2, 3, 0).copy()
    )


def draw(rng, batch, table, settings):
    return draw_plan(
        rng, rng.integers(0, 3, (batch * views_per_image(settings), 4)), table, settings
    )


def any_settings(**fixed):
    return st.builds(
        AugmentSettings,
        mosaic=st.sampled_from([0.0, 1.0]),
        mosaic_spread=st.sampled_from([0.0, 0.25, 0.5]),
        focus=st.sampled_from([0.0, 1.0]),
        copy_paste=st.sampled_from([0.0, 1.0]),
        mixup=st.sampled_from([0.0, 0.7]),
        degrees=st.sampled_from([0.0, 180.0]),
        shear=st.sampled_from([0.0, 10.0]),
        perspective=st.sampled_from([0.0, 0.001]),
        flipud=st.just(0.5),
        **{name: st.just(value) for name, value in fixed.items()},
    )


@given(seeds, any_settings(hsv_h=0.5), st.sampled_from([SIZE, 96]))
def test_opencv_renders_what_the_lookup_renders(seed, settings, size):
    rng = np.random.default_rng(seed)
    table, pool = painted(rng, polygons=True)
    for image, (width, height) in zip(pool, table.image_sizes.tolist(), strict=True):
        colours = rng.integers(0, 256, (6, 6, 3), np.uint8)
        image[1 : height + 1, 1 : width + 1] = torch.tensor(cv2.resize(colours, (width, height)))
    tiles = rng.integers(0, 3, (2 * views_per_image(settings), 4))
    plan, _ = draw_plan(rng, tiles, table, settings, size)
    levels = 255 * (render_images_on_cpu(pool, plan) - render_images(pool, plan)).abs()
    assert levels.mean() < 2 and (levels > 10).float().mean() < 0.03  # the seams between tiles


@given(seeds, any_settings(hsv_h=0.5), st.sampled_from([24, 40]))
def test_the_kernel_renders_what_the_lookup_renders(seed, settings, size):
    kernel = pytest.importorskip("onelook.augment.render_triton")
    rng = np.random.default_rng(seed)
    table, pool = painted(rng, polygons=True)
    pool[:, 1:-1, 1:-1] = torch.from_numpy(rng.integers(0, 256, (3, SIZE, SIZE, 3), np.uint8))
    tiles = rng.integers(0, 3, (2 * views_per_image(settings), 4))
    plan, _ = draw_plan(rng, tiles, table, settings, size)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    on_device = Plan(*(tensor.to(device) for tensor in plan))
    images = kernel.render_images_in_triton(pool.to(device), on_device, torch.float32).cpu()
    differs = (images - render_images(pool, plan)).abs() > 0.001
    assert differs.float().mean() < 0.001  # rounding can move a pixel across a seam


@given(seeds, st.booleans(), any_settings(**PLAIN))
def test_the_paint_is_where_the_boxes_say(seed, polygons, settings):
    rng = np.random.default_rng(seed)
    table, pool = painted(rng, polygons)
    plan, labels = draw(rng, 3, table, settings)
    images = render_images(pool, plan).numpy()
    # Grey is the same in all channels, so what stands above the lowest is paint.
    paint = images - images.min(axis=1, keepdims=True) > 0.1
    unexplained = paint.copy()
    is_upright = not (settings.degrees or settings.shear or settings.perspective)
    for sample, class_id, box in zip(*labels[:3], strict=True):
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
    table, pool = painted(rng, polygons=False)
    settings = AugmentSettings(degrees=30.0, shear=5.0, perspective=0.001, **PLAIN)
    plan, _ = draw(rng, 1, table, settings)
    canvas = np.full((4 * SIZE, 4 * SIZE, 3), GREY, np.uint8)
    for image, (x, y) in zip(
        plan.images[0].tolist(), plan.origins[0].long().numpy() + 2 * SIZE, strict=True
    ):
        width, height = table.image_sizes[image]
        canvas[y : y + height, x : x + width] = pool[image, 1 : height + 1, 1 : width + 1]

    def shift(by):
        return np.array([[1, 0, by], [0, 1, by], [0, 0, 1]])

    matrix, flags = (
        shift(SIZE - 0.5) @ plan.to_canvas[0].numpy() @ shift(0.5),
        cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR,
    )
    wanted = cv2.warpPerspective(
        canvas[SIZE:-SIZE, SIZE:-SIZE], matrix, (SIZE, SIZE), flags=flags, borderValue=(GREY,) * 3
    )
    different = (
        np.abs(render_images(pool, plan)[0].permute(1, 2, 0).numpy() * 255 - wanted).max(axis=2) > 6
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


@pytest.mark.parametrize("spread", [0.0, 0.25, 0.5])
def test_a_mosaics_images_meet_within_its_spread(spread):
    rng = np.random.default_rng(0)
    table, _ = painted(rng, polygons=False)
    plan, _ = draw(rng, 200, table, AugmentSettings(mosaic_spread=spread))
    assert 0.9 * spread * SIZE <= plan.mosaic_centres.abs().max() <= spread * SIZE


def test_copy_paste_and_mixup_add_objects():
    table, _ = painted(np.random.default_rng(0), polygons=True)

    def count(**settings):
        return len(draw(np.random.default_rng(0), 60, table, AugmentSettings(**settings))[1].xyxy)

    assert (
        count(copy_paste=1.0) > 1.3 * count()
        and count(mixup=1.0) > 1.5 * count()
        and count(focus=1.0) > count()
    )


@given(seeds)
def test_a_smaller_batch_is_the_same_picture_with_the_same_boxes(seed):
    table, pool = painted(np.random.default_rng(seed), polygons=True)
    settings = AugmentSettings(copy_paste=0.5, **PLAIN)
    tiles = np.array([[0, 1, 2, 0]])
    plan, labels = draw_plan(np.random.default_rng(seed), tiles, table, settings)
    small_plan, small_labels = draw_plan(np.random.default_rng(seed), tiles, table, settings, 64)
    shrunk = F.avg_pool2d(render_images(pool, plan), 2)
    assert (render_images(pool, small_plan) - shrunk).abs().mean() < 0.01
    assert np.allclose(small_labels.xyxy, labels.xyxy / 2)


@given(seeds, st.sampled_from([0.0, 1.0]), st.sampled_from([SIZE, 96]))
def test_features_come_from_where_the_pixels_come_from(seed, mosaic, size):
    """Pixels and features both hold their own position in the image, and the image's number."""
    rng = np.random.default_rng(seed)
    table, pool = painted(rng, polygons=False)
    values, map_sizes = torch.zeros(3, 20, 20, 3), torch.tensor([[20, 14], [9, 20], [17, 17]])

    def positions(columns, rows, index):
        y, x = torch.meshgrid(
            *((torch.arange(n) + 0.5) / n for n in (rows, columns)), indexing="ij"
        )
        return torch.stack([x, y, torch.full_like(x, 1 - index / 4)])

    for index, ((width, height), (columns, rows)) in enumerate(
        zip(table.image_sizes.tolist(), map_sizes.tolist(), strict=True)
    ):
        pixels = 255 * positions(width, height, index).permute(1, 2, 0)
        pool[index, 1 : height + 1, 1 : width + 1] = pixels
        values[index, :rows, :columns] = positions(columns, rows, index).permute(1, 2, 0)
    maps = FeatureMaps(values, map_sizes.float(), torch.tensor(table.image_sizes).float())
    settings = AugmentSettings(mosaic=mosaic, degrees=30.0, flipud=0.5, **PLAIN)
    plan, _ = draw_plan(rng, rng.integers(0, 3, (4, 4)), table, settings, size)

    features = render_features(maps, plan, SIZE, stride=16)
    at_cell_centres = F.avg_pool2d(render_images(pool, plan)[..., 7:, 7:], 2, 16).permute(
        0, 2, 3, 1
    )
    wanted = torch.where(features.any(dim=3, keepdim=True), features, GREY / 255)
    assert features.any()
    assert (
        (wanted - at_cell_centres).abs().amax(dim=3) < 0.06
    ).float().mean() > 0.9  # but at seams
