"""A run validates on the same images from its start to its end, or says what has changed."""

import json
import shutil

import pytest
import yaml
from helpers import FIXTURES, train_tiny, write

import onelook
from onelook.training.run import Run
from onelook.training.trainer import Trainer

# What format 1 held out of the names 0000 to 0023.
FORMAT_1_VAL = {"0004", "0005", "0008", "0010", "0013", "0014", "0017"}


@pytest.fixture
def unsplit(shapes, tmp_path):
    for kind in ("images", "labels"):
        shutil.copytree(shapes / kind / "train", tmp_path / "data" / kind)
    write(tmp_path / "data/classes.txt", "circle\nsquare\ntriangle\n")
    return tmp_path / "data"


@pytest.fixture
def val_names(monkeypatch):
    """Holds the names of the val images of the latest run."""
    names, fit = set(), Trainer.fit

    def spy(trainer, on_epoch):
        names.clear()
        names.update(sample.path.stem for sample in trainer._dataset.split("val"))
        fit(trainer, on_epoch)

    monkeypatch.setattr(Trainer, "fit", spy)
    return names


def test_added_images_and_a_move_do_not_change_the_hold_out(unsplit, tmp_path, val_names):
    run = train_tiny(unsplit, tmp_path / "run", epochs=1)
    before = set(val_names)
    assert json.loads(run.held_out.read_text()) == [f"{name}.jpg" for name in sorted(before)]

    moved = unsplit.rename(tmp_path / "moved")
    for kind in ("images", "labels"):
        shutil.copytree(moved / kind, tmp_path / kind)
        (tmp_path / kind).rename(moved / kind / "more")
    onelook.train(moved, resume=run.folder, epochs=2)
    assert val_names == before and not list(run.folder.glob("metrics-*"))


def test_a_format_1_run_keeps_its_split_by_name(unsplit, tmp_path, val_names):
    for number in range(1, 24, 2):  # today, each of these pairs would stay on one side
        shutil.copy(unsplit / f"images/{number - 1:04}.jpg", unsplit / f"images/{number:04}.jpg")
    assert {s.path.stem for s in onelook.load_dataset(unsplit).split("val")} != FORMAT_1_VAL

    run = Run(shutil.copytree(FIXTURES / "run-v1", tmp_path / "run"))
    for epochs in (51, 52):  # the second time, the folder is of format 2
        onelook.train(unsplit, resume=run.folder, epochs=epochs)
        assert val_names == FORMAT_1_VAL
    assert yaml.safe_load(run.config.read_text())["format_version"] == 2


def test_a_run_of_format_2_opens_and_extends(unsplit, tmp_path, val_names):
    run = Run(shutil.copytree(FIXTURES / "run-v2", tmp_path / "run"))
    before = run.history
    assert onelook.Detector(run.folder).evaluate(unsplit).ap == pytest.approx(run.ap, abs=0.03)
    assert run.ap > 0.1
    onelook.train(unsplit, resume=run.folder, epochs=len(before) + 1)
    assert [row.box_loss for row in run.history[:-1]] == [row.box_loss for row in before]
    assert {f"{name}.jpg" for name in val_names} == set(json.loads(run.held_out.read_text()))


@pytest.mark.parametrize("format_version", [1, 2])
def test_the_best_ap_is_measured_again_after_the_val_labels_change(
    shapes, weights, tmp_path, format_version
):
    data = shutil.copytree(shapes, tmp_path / "data")
    if format_version == 1:
        run = Run(shutil.copytree(FIXTURES / "run-v1", tmp_path / "run"))
    else:
        run = onelook.train(data, model=weights, epochs=1, device="cpu", out=tmp_path / "run")
    old_ap, old_metrics, epochs = run.ap, run.metrics.read_text(), len(run.history)
    for label_file in data.glob("labels/val/*.txt"):
        write(label_file, "1 0.5 0.5 0.9 0.1\n")

    onelook.train(data, resume=run.folder, epochs=epochs + 1)
    assert run.ap < 0.02 < old_ap / 5
    assert (run.folder / f"metrics-until-epoch-{epochs}.csv").read_text() == old_metrics
