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
from onelook.compression.pruning import Pruner, rank
from onelook.compression.sensitivity import equal_class_weights, sensitivities
from onelook.compression.widths import Estimate, first_fast_enough, narrower_specs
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
    ranking = rank(torch.tensor(x.T @ x))
    assert ranking.channels[:3].tolist() == chosen
    assert float(ranking.unexplained[3]) == pytest.approx(unexplained(chosen))


@torch.no_grad()
def test_a_layers_sensitivity_is_the_harm_that_noise_in_it_does(checkpoint, bccd):
    model = onelook.load_model(checkpoint)
    images = as_batch(read_calibration_images(bccd, 320, 32, None, count=12))
    layers = {"early": model.backbone.down2, "late": model.neck.top_down3}
    estimates = sensitivities(model, layers, images, torch.ones(3))

    def divergence(p, q):
        return (p * (p / q).log()).sum(dim=-1)

    def distributions(output):
        scores = output.class_logits.double().sigmoid()
        bins = output.box_logits.double().unflatten(2, (4, -1)).softmax(dim=3)
        return torch.stack([scores, 1 - scores], dim=3), bins

    classes, bins = distributions(model(images))
    objectness = classes[..., 0].amax(dim=2, keepdim=True)
    torch.manual_seed(0)
    for name, layer in layers.items():
        with layer.register_forward_hook(lambda _, __, y: y + 0.01 * torch.randn_like(y)):
            noisy_classes, noisy_bins = distributions(model(images))
        harm = divergence(classes, noisy_classes).sum()
        harm += (objectness * divergence(bins, noisy_bins)).sum()
        expected = 0.5 * 0.01**2 * estimates[name].sum() * len(images)
        assert float(harm) == pytest.approx(float(expected), rel=0.25), name


def test_common_classes_weigh_less_and_an_absent_one_is_finite():
    scores = torch.zeros(2, 1000, 3)
    scores[..., 0] = 0.9
    scores[:, :100, 1] = 0.9
    common, rare, absent = equal_class_weights(scores)
    assert rare / common == pytest.approx(10, rel=0.1)
    assert rare < absent < 100


def test_the_cut_that_is_estimated_to_do_less_harm_keeps_most_ap_without_training(
    checkpoint, bccd, tmp_path
):
    model = onelook.load_model(checkpoint)
    pruner = Pruner(model, as_batch(read_calibration_images(bccd, 320, 32, None, count=24)))
    half = replace(model.spec, channels=(8, 16, 32, 64, 128), box_width=32, class_width=32)
    starved = replace(half, channels=(4, 4, 8, 128, 256))

    def ap(spec):
        path = tmp_path / f"{spec.channels[0]}.safetensors"
        onelook.save_model(pruner.narrow(spec), path)
        return onelook.Detector(path).evaluate(bccd).ap

    assert ap(half) > 0.4 > ap(starved)
    assert pruner.estimate(model.spec).harm < pruner.estimate(half).harm
    assert pruner.estimate(half).harm < pruner.estimate(starved).harm
    assert 3 < pruner.estimate(model.spec).work / pruner.estimate(half).work < 4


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
    narrowest = pruner.narrow(narrower_specs(model.spec, pruner.estimate)[-1])(images)
    assert narrowest.box_logits.shape == wanted.box_logits.shape


def only_the_stem_matters(spec):
    return Estimate(harm=-spec.channels[0], work=sum(spec.channels))


@pytest.mark.parametrize("scale", SCALES)
def test_the_candidates_shrink_and_the_search_finds_the_first_that_will_do(scale):
    original = ModelSpec.scaled(SCALES[scale], "abc")
    specs = narrower_specs(original, only_the_stem_matters)
    assert specs[-1].channels == (16,) * 5
    for spec in specs:  # what matters goes last
        assert spec.channels[0] == original.channels[0] or spec.channels[1:] == (16,) * 4
    for wider, narrower in itertools.pairwise(specs):
        assert np.less_equal(
            narrower.channels + narrower.depths, wider.channels + wider.depths
        ).all()
    for index, spec in enumerate(specs):
        assert first_fast_enough(specs, lambda other, i=index: specs.index(other) >= i) == spec
    assert first_fast_enough(specs, lambda _: False) == specs[-1]


def test_the_command_writes_ordinary_weights_and_says_what_it_missed(
    weights, shapes, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(compressing, "narrower_specs", lambda *given: narrower_specs(*given)[3:5])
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
