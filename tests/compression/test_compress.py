import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import seeds
from hypothesis import given

import onelook
from onelook.cli.main import main
from onelook.compression import compress as compressing
from onelook.compression.pruning import Pruner, most_telling
from onelook.compression.widths import first_fast_enough, narrower_specs
from onelook.datasets.editing import rename_classes
from onelook.export.int8 import read_calibration_images
from onelook.models.spec import SCALES, ModelSpec, Scale
from onelook.models.yolov8 import YOLOv8
from onelook.tasks import task_named


def as_batch(images):
    return torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2) / 255


@given(seeds)
def test_each_channel_is_the_one_that_a_search_by_regression_picks(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(50, 6)) @ rng.normal(size=(6, 6))

    def unexplained(chosen):
        return np.linalg.lstsq(x[:, chosen], x)[1].sum()

    chosen = []
    for _ in range(3):
        others = set(range(6)) - set(chosen)
        chosen.append(min(others, key=lambda channel: unexplained([*chosen, channel])))
    assert most_telling(torch.tensor(x.T @ x), 3).tolist() == sorted(chosen)


def test_half_the_channels_keep_most_of_the_accuracy_without_training(checkpoint, bccd, tmp_path):
    model = onelook.load_model(checkpoint)
    images = as_batch(read_calibration_images(bccd, 320, 32, None, count=40))
    half = replace(model.spec, channels=(8, 16, 32, 64, 128), box_width=32, class_width=32)
    onelook.save_model(Pruner(model, images).narrow(half), tmp_path / "half.safetensors")
    assert onelook.Detector(tmp_path / "half.safetensors").evaluate(bccd).ap > 0.4


@pytest.mark.parametrize(("block", "task"), [("c2f", "segment"), ("c3", "obb"), ("elan", "detect")])
@torch.no_grad()
def test_every_block_and_head_is_fitted(shapes, block, task):
    torch.manual_seed(0)
    spec = ModelSpec.scaled(Scale(0.125, 0.34, 1), "abc", 96, block)
    model = YOLOv8(task_named(task)().with_head(spec))
    images = as_batch(read_calibration_images(onelook.load_dataset(shapes), 96, 32, (96, 96)))
    for layer in model.modules():
        layer.momentum = 1.0
    model.train()(images)
    pruner = Pruner(model, images)

    wanted = model(images)
    same = pruner.narrow(model.spec)(images)
    for name in ("box_logits", "class_logits", "extras", "prototypes"):
        if (values := getattr(wanted, name)) is not None:
            assert (getattr(same, name) - values).std() < 0.5 * values.std(), name
    narrowest = pruner.narrow(narrower_specs(model.spec)[-1])(images)
    assert narrowest.box_logits.shape == wanted.box_logits.shape


@pytest.mark.parametrize("scale", SCALES)
def test_the_candidates_shrink_and_the_search_finds_the_first_that_will_do(scale):
    original = ModelSpec.scaled(SCALES[scale], "abc")
    specs = narrower_specs(original)
    for wider, narrower in itertools.pairwise([original, *specs]):
        assert np.less_equal(
            narrower.channels + narrower.depths, wider.channels + wider.depths
        ).all()
    for index, spec in enumerate(specs):
        assert first_fast_enough(specs, lambda other, i=index: specs.index(other) >= i) == spec
    assert first_fast_enough(specs, lambda _: False) == specs[-1]


def test_the_command_writes_ordinary_weights_and_says_what_it_missed(
    weights, shapes, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(compressing, "narrower_specs", lambda spec: narrower_specs(spec)[3:5])
    monkeypatch.setattr(compressing, "MAX_AP_LOSS", -1)
    out = tmp_path / "small"
    options = ["--data", str(shapes), "--out", str(out), "--epochs=2", "--speedup=50"]
    assert main(["compress", str(weights), *options]) == 0
    printed = capsys.readouterr().out
    assert "short of 50" in printed and "could not be held" in printed

    original = onelook.load_model(weights).spec
    pruned = onelook.load_model(out).spec
    assert pruned.names == original.names and sum(pruned.channels) < sum(original.channels)
    assert onelook.Detector(out / "openvino").evaluate(shapes).ap > 0.3
    with pytest.raises(onelook.InputError, match="not an empty folder"):
        onelook.compress(weights, shapes, out=out)


def test_data_of_other_classes_is_refused(weights, shapes, tmp_path):
    other = rename_classes(onelook.load_dataset(shapes), {"circle": "ring"})
    with pytest.raises(onelook.InputError, match="lacks the model's classes circle"):
        onelook.compress(weights, other, out=tmp_path / "small")
