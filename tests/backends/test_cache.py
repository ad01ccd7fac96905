"""The cache of compiled models, and that a model is read once."""

import hashlib
import os
import shutil
import subprocess
import sys
import zlib

import numpy as np
import pytest
from helpers import COMMAND, write
from PIL import Image

from onelook import Detector, InputError, export_model
from onelook.io import cache
from onelook.weights.files import load_model, save_model


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ONELOOK_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="module")
def models(weights, tmp_path_factory):
    """Two folders with a model in every form. The good one finds shapes, the blind one nothing."""
    folders = {name: tmp_path_factory.mktemp(name) for name in ("good", "blind")}
    model = load_model(weights)
    for folder in folders.values():
        save_model(model, folder / "a.safetensors")
        export_model(folder / "a.safetensors", folder / "a.onnx")
        export_model(folder / "a.safetensors", folder / "openvino", format="openvino")
        for branch in model.head.cls:
            branch.logits.bias.data -= 30
    return folders


@pytest.mark.parametrize("is_cached", [False, True])
@pytest.mark.parametrize("name", ["a.safetensors", "a.onnx", "openvino", "openvino/model.xml"])
def test_a_detector_keeps_its_model(models, photo, tmp_path, empty_cache, name, is_cached):
    image = Image.open(photo)
    folder = shutil.copytree(models["good"], tmp_path / "models")
    if is_cached:
        Detector(folder / name)
    detector = Detector(folder / name)

    shutil.copytree(models["blind"], folder, dirs_exist_ok=True)
    shutil.rmtree(empty_cache, ignore_errors=True)
    assert len(detector.predict(image)) == 5
    assert len(Detector(folder / name).predict(image)) == 0
    assert len(Detector(models["good"] / name).predict(image)) == 5

    shutil.rmtree(folder)
    shutil.rmtree(empty_cache)
    assert len(detector.predict(image.transpose(Image.ROTATE_90))) >= 4  # a new shape to compile


def test_changed_weights_are_noticed_whatever_their_date(models, photo, tmp_path):
    path = shutil.copy(models["good"] / "a.safetensors", tmp_path / "a.safetensors")
    status = path.stat()
    assert len(Detector(path).predict(photo)) == 5
    shutil.copy(models["blind"] / "a.safetensors", path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert len(Detector(path).predict(photo)) == 0


def test_damaged_weights_are_reported_under_their_own_name(tmp_path):
    path = write(tmp_path / "a.safetensors", "damaged")
    with pytest.raises(InputError) as raised:
        Detector(path, device="cpu")
    assert str(raised.value).startswith(f"{path}: cannot read it")


def test_entries_from_before_version_2_are_not_served(empty_cache):
    old_name = hashlib.sha256(b"key").hexdigest()[:32]
    write(empty_cache / f"{old_name}.engine", zlib.crc32(b"wrong").to_bytes(4) + b"wrong")
    assert cache.load("key") is None


def test_a_second_start_needs_no_pytorch(weights, photo):
    found = Detector(weights, device="cpu").predict(photo)
    script = """
import sys, onelook
print(onelook.Detector(sys.argv[1], device="cpu").predict(sys.argv[2]).xyxy.sum(), *sys.modules)
"""
    output = subprocess.check_output([sys.executable, "-c", script, weights, photo], text=True)
    total, *modules = output.split()
    assert np.isclose(float(total), found.xyxy.sum())
    assert not {"torch", "onnx", "av", "openvino_telemetry"} & set(modules)


def test_two_processes_fill_one_cache(weights, photo, empty_cache):
    command = [*COMMAND, "predict", photo, "--model", weights, "--json"]
    rivals = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
    outputs = {rival.communicate()[0] for rival in rivals}
    assert outputs == {subprocess.check_output(command)}
    assert b"xyxy" in outputs.pop()


def test_a_damaged_or_unwritable_cache_only_costs_time(empty_cache, monkeypatch):
    cache.store("key", b"content")
    assert cache.load("key") == b"content"
    (entry,) = empty_cache.iterdir()
    write(entry, entry.read_bytes()[:-1])
    assert cache.load("key") is None

    monkeypatch.setenv("ONELOOK_CACHE", str(entry / "below a file"))
    cache.store("key", b"content")
    assert cache.load("key") is None


def test_the_cache_is_bounded(empty_cache, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 250)
    for key in "abcde":
        cache.store(key, bytes(100))
    assert len(list(empty_cache.iterdir())) == 2
