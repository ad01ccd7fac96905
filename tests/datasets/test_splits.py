import hashlib
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import seeds, write
from hypothesis import given
from PIL import Image, ImageEnhance, ImageOps

from onelook import check_dataset, load_dataset
from onelook.datasets import duplicates, overlap
from onelook.datasets.duplicates import Signatures, have_near_duplicates
from onelook.datasets.hold_out import hold_out_by_name
from onelook.datasets.overlap import overlap_notes

ROW = "0 0.5 0.5 0.2 0.2"


def shot(path, scene, shift=0, noise=0):
    """Save a labelled view of a scene. `shift` pans the camera by that many pixels."""
    colours = np.random.default_rng(scene).integers(20, 230, (8, 24, 3), np.uint8)
    view = np.asarray(Image.fromarray(colours).resize((480, 96)))[:, shift : shift + 160]
    grain = np.random.default_rng([scene, shift, noise]).integers(-3, 4, view.shape)
    write(path.with_suffix(".txt"), ROW)
    Image.fromarray((view + grain).clip(0, 255).astype(np.uint8)).save(path)
    return path


def paths_in(dataset, split):
    return [sample.path for sample in dataset.splits[split]]


@pytest.mark.parametrize(
    "names",
    [
        ("training_set", "eval", "Testing"),
        ("TrainData", "ValData", "testset"),
        ("trainset", "dev", "holdout"),
        ("myTrainImages", "EVALUATION", "test-2024"),
        ("train_val", "validation set", "latest_tests"),
        ("training/train", "training/val", "testing"),
        ("train/train", "val/train", "test/train"),
    ],
)
def test_split_folders_under_ordinary_names(tmp_path, names):
    images = [shot(tmp_path / name / "a.jpg", scene) for scene, name in enumerate(names)]
    dataset = load_dataset(tmp_path)
    assert [paths_in(dataset, split) for split in dataset.splits] == [[image] for image in images]
    assert not dataset.is_held_out


def test_a_word_that_contains_a_splits_name_is_no_split(tmp_path):
    for scene, name in enumerate(("latest", "contest", "interval", "terrain")):
        shot(tmp_path / name / f"{name}.jpg", scene)
    dataset = load_dataset(tmp_path)
    assert dataset.is_held_out and list(dataset.splits) == ["train", "val"]


def test_images_without_a_near_duplicate_are_held_out_by_the_hash_of_their_name(tmp_path):
    images = [shot(tmp_path / f"{scene:02}.jpg", scene) for scene in range(40)]
    wanted = [hashlib.sha256(image.stem.encode()).digest()[0] < 0.2 * 256 for image in images]
    for moment in range(30):
        shot(tmp_path / f"clip{moment}.jpg", 99, moment)
    dataset = load_dataset(tmp_path)
    assert [image in paths_in(dataset, "val") for image in images] == wanted
    samples = {sample.path: sample for sample in dataset.split("all")}
    assert hold_out_by_name([samples[image] for image in images]) == wanted


@pytest.mark.parametrize("clips", [2, 3, 8])
def test_the_frames_of_a_panning_camera_stay_together(tmp_path, clips):
    groups = [
        {shot(tmp_path / f"{10 * clip + frame}.jpg", clip, 3 * frame) for frame in range(10)}
        for clip in range(clips)
    ]
    val = set(paths_in(load_dataset(tmp_path), "val"))
    assert all(group <= val or group.isdisjoint(val) for group in groups)
    assert len(val) in ((10, 20) if clips == 8 else (10,))


def test_resized_copies_under_other_names_stay_together(tmp_path):
    for scene in range(20):
        with Image.open(shot(tmp_path / f"a{scene}.jpg", scene)) as image:
            image.resize((100, 60)).save(tmp_path / f"b{scene}.webp", quality=50)
        write(tmp_path / f"b{scene}.txt", ROW)
    val = [path.stem for path in paths_in(load_dataset(tmp_path), "val")]
    assert sorted(val) == sorted({letter + stem[1:] for stem in val for letter in "ab"})


def test_one_long_clip_is_cut_near_its_end(tmp_path):
    frames = [shot(tmp_path / f"frame{number}.jpg", 0, number) for number in range(20)]
    dataset = load_dataset(tmp_path)
    assert paths_in(dataset, "val") == frames[16:]
    assert "flatters" in dataset.notes[-1]


def test_a_caller_may_choose_the_held_out_images(tmp_path):
    images = [shot(tmp_path / f"{scene}.jpg", scene) for scene in range(4)]
    dataset = load_dataset(tmp_path, hold_out=lambda samples: [True, False, True, False])
    assert (paths_in(dataset, "train"), paths_in(dataset, "val")) == (images[1::2], images[::2])
    assert dataset.is_held_out


def test_near_duplicates_are_found_across_size_format_and_brightness(tmp_path):
    originals = [shot(tmp_path / f"{scene}.jpg", scene) for scene in range(5)]
    with Image.open(originals[0]) as first, Image.open(originals[1]) as second:
        first.resize((640, 640)).save(tmp_path / "large.jpg", quality=30)
        ImageEnhance.Brightness(second).enhance(0.8).save(tmp_path / "dark.png")
    Image.new("L", (50, 50), 0).save(tmp_path / "black.png")
    Image.new("L", (50, 50), 255).save(tmp_path / "white.png")
    broken = write(tmp_path / "broken.jpg", "<html>")
    queries = [*originals[:3], tmp_path / "black.png", broken]
    known = [*(tmp_path / name for name in ("large.jpg", "dark.png", "white.png")), broken]
    assert have_near_duplicates(queries, known) == [True, True, False, False, False]
    assert have_near_duplicates(queries[:1], []) == [False]


def test_black_bars_do_not_make_images_alike(tmp_path):
    images = [shot(tmp_path / f"{scene}.jpg", scene) for scene in range(6)]
    for path in images:
        with Image.open(path) as image:
            ImageOps.pad(image.point(lambda level: 200 + level // 6), (160, 160)).save(path)
    assert have_near_duplicates(images[:4], images[3:]) == [False, False, False, True]


@given(seeds)
def test_the_sorted_search_finds_what_comparing_every_pair_finds(seed):
    rng = np.random.default_rng(seed)
    scenes = rng.integers(0, 150, (12, 24, 24)) + rng.integers(0, 4, (12, 1, 1)) * np.c_[:24]
    thumbnails = scenes[rng.integers(12, size=40)] + rng.integers(0, 9, (40, 24, 24))
    signatures = Signatures.of(list(thumbnails))
    products = signatures.vectors @ signatures.vectors.T
    is_similar = products >= duplicates.SIMILAR * duplicates.LENGTH**2
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(duplicates, "BLOCK", 3)
        matches = duplicates.best_matches(signatures.take(np.s_[:25]), signatures.take(np.s_[25:]))
        groups = duplicates.group_near_duplicates(signatures, [Path(str(n)) for n in range(40)])
    assert np.array_equal(matches != duplicates.NO_MATCH, is_similar[:25, 25:].any(axis=1))
    are_neighbours = np.abs(np.arange(40)[:, None] - np.arange(40)) == 1
    are_frames = are_neighbours & (products >= duplicates.SIMILAR_NEIGHBOURS * duplicates.LENGTH**2)
    is_chained = np.linalg.matrix_power(is_similar | are_frames, 40)
    assert np.array_equal(groups.group_of[:, None] == groups.group_of, is_chained)


@pytest.fixture
def two_splits(tmp_path):
    for scene in range(8):
        shot(tmp_path / ("train" if scene < 5 else "val") / f"{scene}.jpg", scene)
    return tmp_path


def test_an_overlap_of_val_and_train_is_told(two_splits):
    assert overlap_notes(load_dataset(two_splits)) == []
    shutil.copy(two_splits / "train/0.jpg", two_splits / "val/5.jpg")
    shot(two_splits / "val/6.jpg", scene=1, shift=1)
    assert overlap_notes(load_dataset(two_splits))[0].startswith("2 of the 3 val images")
    copy, near_copy = map(str, check_dataset(two_splits).problems)
    assert "5.jpg: this val image is a duplicate of" in copy and "0.jpg in train" in copy
    assert "6.jpg: this val image is a near-duplicate of" in near_copy
    write(two_splits / "data.yaml", "train: train\nval: train\nnames: [a]")
    assert overlap_notes(load_dataset(two_splits))[0].startswith("5 of the 5 val images")


def test_a_large_set_is_searched_in_full_for_exact_copies(two_splits, monkeypatch):
    monkeypatch.setattr(overlap, "QUICK_BYTES", 100)
    shutil.copy(two_splits / "train/4.jpg", two_splits / "val/7.jpg")
    found, in_part = overlap_notes(load_dataset(two_splits))
    assert found.startswith("1 of the 3") and "Only a part" in in_part
