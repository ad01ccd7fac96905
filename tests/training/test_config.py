"""What a run takes from a config: the user's choices, and the right data."""

import shutil
from dataclasses import replace

import pytest
import torch
import yaml
from helpers import FIXTURES, train_tiny, write

import onelook
from onelook import InputError
from onelook.datasets.shapes import write_shapes
from onelook.options import build
from onelook.training.capacity import largest_batch
from onelook.training.config import read_config
from onelook.training.prepare import Hardware, new_start
from onelook.training.recipe import Job, fill_in
from onelook.training.settings import TrainSettings

JOB = Job(train_images=118_000, val_images=5000, devices=1, largest_batch=500, memory_gb=80)


def settings_of(run):
    return read_config(run.config).settings


@pytest.fixture(scope="module")
def earlier(shapes, tmp_path_factory):
    out = tmp_path_factory.mktemp("earlier")
    return onelook.train(shapes, out=out, model="n", imgsz=64, epochs=1, hsv_s=0.1, device="cpu")


def test_the_recipe_obeys_the_user_and_the_memory():
    def completed(chosen, job=JOB):
        return build(TrainSettings, chosen | fill_in(chosen, job)).to_dict()

    chosen = {"lr": 0.123, "batch": 7, "focus": 0.0, "reach": False, "optimizer": "sgd"}
    assert completed(chosen).items() >= chosen.items()
    assert completed({})["batch"] == 64
    assert completed({}, JOB._replace(largest_batch=11))["batch"] == 11
    published = {"optimizer": "sgd", "lr": 0.01, "momentum": 0.937, "cls": 0.5, "focus": 0.0}
    assert completed({"recipe": "reference"}).items() >= published.items()


@pytest.mark.parametrize("change", ["recipe", "model"])
def test_what_the_recipe_filled_in_is_worked_out_anew(shapes, weights, earlier, tmp_path, change):
    change = {"recipe": {"recipe": "reference"}, "model": {"model": weights}}[change]
    again = onelook.train(config=earlier.config, out=tmp_path / "again", **change)
    choices = {"model": "n", "imgsz": 64, "epochs": 1, "hsv_s": 0.1, "device": "cpu", **change}
    fresh = onelook.train(shapes, out=tmp_path / "fresh", **choices)
    assert settings_of(again) == settings_of(fresh)
    assert settings_of(again)["lr"] != settings_of(earlier)["lr"]


def test_a_value_edited_in_the_file_is_a_choice(earlier, tmp_path):
    document = yaml.safe_load(earlier.config.read_text()) | {"lr": 0.0123}
    chosen = read_config(write(tmp_path / "mine.yaml", yaml.safe_dump(document))).chosen()
    assert (chosen["lr"], chosen["hsv_s"]) == (0.0123, 0.1) and "optimizer" not in chosen


def test_format_1_tells_choices_from_the_recipe_by_their_values(tmp_path):
    document = yaml.safe_load((FIXTURES / "run-v1/config.yaml").read_text())
    chosen = read_config(FIXTURES / "run-v1/config.yaml").chosen()
    assert (chosen["lr"], chosen["batch"]) == (0.01, 4)
    assert not {"optimizer", "momentum", "focus", "hsv_s", "weight_decay"} & chosen.keys()

    # What that format wrote for 448 images and 10 epochs, with nothing else chosen.
    document |= {"epochs": 10, "batch": 8, "lr": 0.00955, "warmup_epochs": 0.536}
    chosen = read_config(write(tmp_path / "default.yaml", yaml.safe_dump(document))).chosen()
    assert not {"lr", "batch", "warmup_epochs"} & chosen.keys()


def test_a_copied_project_reads_its_own_data_and_a_moved_run_says_where(shapes, tmp_path, capsys):
    train_tiny(shutil.copytree(shapes, tmp_path / "old/data"), tmp_path / "old/runs/a", epochs=1)
    shutil.copytree(tmp_path / "old", tmp_path / "new")
    run = onelook.train(resume=tmp_path / "new/runs/a", epochs=2)
    assert read_config(run.config).data == str(tmp_path / "new/data")

    capsys.readouterr()
    onelook.train(resume=shutil.copytree(tmp_path / "old/runs/a", tmp_path / "alone"))
    assert f"still read from {tmp_path / 'old/data'}" in capsys.readouterr().err


def test_an_unknown_setting_in_a_file_is_named(shapes, tmp_path):
    with pytest.raises(InputError, match="Did you mean 'epochs'"):
        onelook.train(shapes, config=write(tmp_path / "mine.yaml", "epoch: 3"))


def test_the_learning_rate_follows_the_size_of_trained_weights():
    small, large = (fill_in({}, JOB._replace(weight_rms=rms)) for rms in (0.015, 0.06))
    assert large["lr"] == pytest.approx(4 * small["lr"], rel=0.01)
    assert large["adam_lr"] == small["adam_lr"]
    assert large["lr"] < fill_in({}, JOB)["lr"]


def test_only_a_short_run_from_scratch_holds_its_learning_rate_longer():
    few = JOB._replace(train_images=448)
    assert fill_in({"epochs": 5}, few)["hold"] > fill_in({"epochs": 15}, few)["hold"] > 0.5
    for epochs, job in ((30, few), (5, JOB), (5, few._replace(weight_rms=0.05))):
        assert fill_in({"epochs": epochs}, job)["hold"] == 0.5


def test_fine_tuning_keeps_thirty_epochs_at_the_full_size():
    def growth(epochs, weight_rms):
        job = JOB._replace(is_cpu=True, weight_rms=weight_rms)
        return fill_in({"epochs": epochs}, job)["growth_epochs"]

    assert [growth(epochs, 0.05) for epochs in (10, 30, 40, 100)] == [0, 0, 10, 50]
    assert growth(10, None) == 5


def test_only_long_fine_tuning_of_boxes_on_few_images_gets_mixup():
    few = JOB._replace(train_images=200, weight_rms=0.09)

    def mixup(epochs=100, **changes):
        return fill_in({"epochs": epochs}, few._replace(**changes))["mixup"]

    assert 0 == mixup(30) < mixup(60) < mixup(100) == 0.5
    assert mixup(train_images=118_000) == mixup(weight_rms=None) == mixup(task="segment") == 0


def test_only_short_runs_from_scratch_get_even_mosaics():
    def spread(epochs, weight_rms=None, **chosen):
        job = JOB._replace(weight_rms=weight_rms)
        return fill_in({"epochs": epochs, **chosen}, job)["mosaic_spread"]

    assert 0.25 == spread(10) == spread(30) < spread(100) < spread(300) == 0.5
    assert spread(10, weight_rms=0.09) == spread(10, recipe="reference") == 0.5


@pytest.mark.parametrize(("length", "spread"), [(0.4, 0.25), (0.6, 0.5)])
def test_large_objects_get_no_even_mosaics(shapes, length, spread):
    dataset = onelook.load_dataset(shapes)
    samples = [
        replace(sample, xyxy=sample.xyxy * 0 + (0, 0, length * max(sample.width, sample.height), 9))
        for sample in dataset.split("train")
    ]
    dataset = replace(dataset, splits={**dataset.splits, "train": samples})
    start = new_start({"model": "n", "epochs": 10}, dataset, Hardware(torch.device("cpu"), 1, 1))
    assert start.settings.mosaic_spread == spread


def test_thin_rotated_boxes_get_a_milder_zoom(tmp_path):
    dataset = onelook.load_dataset(write_shapes(tmp_path / "shapes", 8, 2, task="obb"))

    def zoom(**chosen):
        hardware = Hardware(torch.device("cpu"), 1, 1)
        chosen = {"model": "n", "task": "obb", "imgsz": 64, "epochs": 30, **chosen}
        return new_start(chosen, dataset, hardware).settings.scale

    assert zoom() < zoom(imgsz=640) == zoom(task="detect")
    assert zoom(epochs=300) == zoom(recipe="reference") == 0.5


def test_a_time_budget_gets_the_recipe_of_the_run_that_it_allows():
    job = JOB._replace(train_images=448, val_images=127)
    short = fill_in({"epochs": 5}, job)
    timed = fill_in({"minutes": 1}, job._replace(affordable_images=5 * 448))
    assert timed.pop("warmup_epochs") == pytest.approx(20 * short.pop("warmup_epochs"), rel=0.01)
    assert timed == short != fill_in({}, job)


@pytest.mark.parametrize(
    ("options", "model"),
    [
        ({}, "starter"),
        ({"width": 0.06}, "n"),
        ({"block": "c3"}, "n"),
        ({"recipe": "reference"}, "n"),
    ],
)
def test_the_default_model(shapes, options, model):
    start = new_start(options, onelook.load_dataset(shapes), Hardware(torch.device("cpu"), 1, 1))
    assert (start.settings.model, start.settings.imgsz) == (model, 640)
    stem = onelook.load_model("starter").backbone.stem.conv.weight
    assert torch.equal(start.model.backbone.stem.conv.weight, stem) == (model == "starter")


def test_crowded_images_get_a_smaller_batch():
    model = onelook.load_model("starter")
    usual, crowded = (
        largest_batch(model, 640, torch.bfloat16, boxes, 6e9) for boxes in (10, 20_000)
    )
    assert usual >= 32 and 4 <= crowded <= 8  # eight such images take 5.9 GiB, with PyTorch itself
