"""Our own weight files."""

import re

import pytest
import safetensors.torch
import torch
from helpers import write

from onelook import InputError
from onelook.models.spec import ModelSpec, Scale
from onelook.models.yolov8 import YOLOv8
from onelook.weights.files import load_model, save_model


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_round_trip(tmp_path, dtype):
    model = YOLOv8(ModelSpec.scaled(Scale(0.06, 0.7, 1), ["<b>", "猫"], 96, "elan")).to(dtype)
    save_model(model, tmp_path / "a.safetensors")
    loaded = load_model(tmp_path / "a.safetensors")
    assert loaded.spec == model.spec
    torch.testing.assert_close(loaded.state_dict(), model.float().state_dict(), rtol=0, atol=0)


def test_damaged_and_foreign_files(tmp_path, weights):
    safetensors.torch.save_file({"a": torch.ones(1)}, tmp_path / "foreign.safetensors")
    write(tmp_path / "cut.safetensors", weights.read_bytes()[:-9])
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match=re.escape(path.name)):
            load_model(path)


def test_a_newer_format_asks_for_an_upgrade(weights, monkeypatch):
    monkeypatch.setattr("onelook.weights.storage.FORMAT_VERSION", 0)
    with pytest.raises(InputError, match="Upgrade"):
        load_model(weights)
