"""Choosing, renaming and joining data, and keeping that choice through a resume."""

import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
from helpers import assert_same_run, stop_after, train_tiny

import onelook
from onelook.datasets.editing import take_fraction
from onelook.datasets.shapes import write_shapes
from onelook.training.snapshot import load_snapshot, save_snapshot


def counts(dataset, split="train"):
    class_ids = np.concatenate([sample.class_ids for sample in dataset.split(split)])
    return dict(zip(dataset.names, np.bincount(class_ids).tolist(), strict=True))


def test_classes_are_renamed_merged_and_chosen(shapes):
    before = counts(onelook.load_dataset(shapes))
    merged = onelook.load_dataset(shapes, rename={"square": "angular", "Triangle": "angular"})
    assert counts(merged) == {
        "circle": before["circle"],
        "angular": before["square"] + before["triangle"],
    }
    chosen = onelook.load_dataset(shapes, rename=["triangle=delta"], classes=["delta"])
    assert counts(chosen) == {"delta": before["triangle"]} and len(chosen.split("train")) == 24
    with pytest.raises(onelook.InputError, match="no class 'cat'"):
        onelook.load_dataset(shapes, classes=["cat"])


def test_data_sets_are_joined_by_name(shapes):
    before = counts(onelook.load_dataset(shapes))
    other = onelook.load_dataset(shapes, rename={"circle": "disc", "square": "Circle"})
    joined = onelook.load_dataset([shapes, other])
    assert joined.names == ["circle", "square", "triangle", "disc"]
    assert counts(joined)["circle"] == before["circle"] + before["square"]
    assert len(joined.split("val")) == 16 and "has no class disc" in joined.notes[0]


def test_a_larger_fraction_includes_a_smaller_one(shapes):
    dataset = onelook.load_dataset(shapes)
    quarter, half = (take_fraction(dataset, share).splits for share in (0.25, 0.5))
    assert len(quarter["train"]) == 6 and set(quarter["train"]) < set(half["train"])
    assert quarter["val"] == dataset.splits["val"]


@pytest.mark.parametrize("kind", ["filtered", "options"])
def test_a_resumed_run_has_the_same_data(kind, shapes, tmp_path, capsys):
    data = shutil.copytree(shapes, tmp_path / "data")
    options = {"rename": {"square": "box"}, "classes": ["box", "circle"], "fraction": 0.2}
    if kind == "filtered":
        data = onelook.load_dataset(data)
        data.splits["train"][:] = [replace(s, xyxy=s.xyxy + 1) for s in data.splits["train"][:10]]
        options = {}
    else:
        data = [data, shapes]
    whole = train_tiny(data, tmp_path / "whole", **options)
    with pytest.raises(KeyboardInterrupt):
        train_tiny(data, tmp_path / "broken", on_epoch=stop_after(1), **options)
    assert_same_run(onelook.train(resume=tmp_path / "broken"), whole)
    onelook.train(config=whole.config, out=tmp_path / "again", epochs=1)
    assert capsys.readouterr().err.count("Training on 10 images") == 4


@pytest.mark.parametrize("name", ["coco128", "cattle"])
def test_a_snapshot_holds_every_label(shared, name, tmp_path):
    dataset = onelook.load_dataset(shared / "datasets" / name)
    save_snapshot(dataset, tmp_path / "dataset.json")
    again = load_snapshot(tmp_path / "dataset.json", dataset.source)
    assert (again.root, again.skeleton) == (dataset.root, dataset.skeleton)
    assert repr(again.split("all")[::3]) == repr(dataset.split("all")[::3])


def test_several_processes_train_masks_on_a_filtered_data_set(tmp_path, capfd, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    dataset = onelook.load_dataset(write_shapes(tmp_path / "data", 12, 2, size=96, task="segment"))
    del dataset.splits["train"][7:]
    options = {"task": "segment", "device": "cpu,cpu", "cuda_graph": True, "epochs": 1}
    run = train_tiny(dataset, tmp_path / "run", **options)
    messages = capfd.readouterr().err
    assert "Training on 7 images" in messages
    assert "OMP_NUM_THREADS" not in messages and "OMP_NUM_THREADS" not in os.environ
    assert run.history[0].extra_losses["mask_loss"] > 0


def test_a_sample_that_was_edited_in_part_is_refused(shapes, tmp_path):
    dataset = onelook.load_dataset(shapes)
    first, *others = dataset.splits["train"]
    dataset.splits["train"] = [replace(first, xyxy=first.xyxy[1:]), *others]
    with pytest.raises(onelook.InputError, match="`xyxy` and `class_ids` differ"):
        train_tiny(dataset, tmp_path)
