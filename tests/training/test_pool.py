import cv2
import numpy as np
import pytest
import torch
from helpers import seeds, write
from hypothesis import given

from onelook import load_dataset
from onelook.models.spec import ModelSpec, Scale
from onelook.training.data import TrainingData, make_loader
from onelook.training.distributed import World
from onelook.training.pool import sharpened
from onelook.training.recipe import Job, fill_in
from onelook.training.settings import TrainSettings


@given(seeds)
def test_sharpening_keeps_flat_colours_and_none_keeps_everything(seed):
    rng = np.random.default_rng(seed)
    shape = (*rng.integers(1, 9, 2), 3)
    flat = np.full(shape, rng.integers(0, 256, 3), np.uint8)
    assert np.array_equal(sharpened(flat, 0.12), flat)

    noise = rng.integers(0, 256, shape, np.uint8)
    assert np.array_equal(sharpened(noise, 0), noise)


def test_by_default_training_sees_images_as_sharp_as_prediction_does(tmp_path):
    rng = np.random.default_rng(0)
    textures = [cv2.GaussianBlur(rng.uniform(0, 255, (64, 64, 3)), (3, 3), 0.7) for _ in range(33)]
    for number, texture in enumerate(textures):
        split = "train" if number else "val"
        write(tmp_path / f"labels/{split}/{number}.txt", "0 0.5 0.5 0.5 0.5")
        (tmp_path / f"images/{split}").mkdir(parents=True, exist_ok=True)
        cv2.imwrite(tmp_path / f"images/{split}/{number}.png", texture.astype(np.uint8))
    data = TrainingData(load_dataset(tmp_path))
    spec = ModelSpec.scaled(Scale(0.06, 0.3, 1), "a", imgsz=64)

    def edge_strength(images):
        return np.diff(np.array(images, float)[:, 8:-8, 8:-8], axis=1).std()

    def in_training(sharpen):
        only_shifts = {"mosaic": 0, "scale": 0, "hsv_h": 0, "hsv_s": 0, "hsv_v": 0}
        settings = TrainSettings(batch=32, pool_gb=1, sharpen=sharpen, **only_shifts)
        loader = make_loader(data, spec, settings, World(torch.device("cpu")))
        images, _ = loader.preview(settings, 32)
        loader.close()
        return edge_strength(images) / edge_strength(textures)

    job = Job(train_images=32, val_images=1, devices=1, largest_batch=32, memory_gb=4)
    assert in_training(0) < 0.85
    assert in_training(fill_in({}, job)["sharpen"]) == pytest.approx(1, abs=0.07)
