"""Each further task, from augmentation and training to saved predictions and exports."""

import csv
import json
import shutil

import cv2
import numpy as np
import pytest
import torch
from helpers import assert_same_run, seeds, stop_after, train_tiny
from hypothesis import given
from hypothesis import strategies as st

import onelook
from onelook.augment.settings import AugmentSettings
from onelook.cli.main import main
from onelook.datasets.shapes import write_shapes
from onelook.io.images import read_image
from onelook.models.spec import SCALES, ModelSpec
from onelook.structures import polygons
from onelook.tasks import task_named
from onelook.training.data import TrainingData, make_loader
from onelook.training.distributed import World
from onelook.training.settings import TrainSettings

TASKS = ("segment", "pose", "obb")
REFERENCES = {
    "segment": ("potholes-n-seg.pt", "potholes/images/val/pic-123.jpg"),
    "pose": ("cattle-n-pose.pt", "cattle/val/A_left_100.jpg"),
    "obb": ("ssdd-n-obb.pt", "ssdd/images/val/000179.jpg"),
}
each_task = pytest.mark.parametrize("task", TASKS)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("tasks")
    return {task: write_shapes(root / task, 8, 4, size=96, task=task) for task in TASKS}


def values_of(found):
    """A result's masks, keypoints or corners."""
    return next(each for each in (found.masks, found.keypoints, found.corners) if each is not None)


def assert_same_objects(found, wanted):
    assert len(found) == len(wanted) > 0 and np.allclose(found.xyxy, wanted.xyxy, atol=0.05)
    errors = np.abs(values_of(found).astype(float) - values_of(wanted))
    assert errors.mean() < (1e-4 if wanted.masks is not None else 0.02)


# Training


@pytest.fixture(scope="module")
def solid_data(data, tmp_path_factory):
    """Like `data`, but the rotated boxes are white, so that any piece of one can be recognised."""
    folder = shutil.copytree(data["obb"], tmp_path_factory.mktemp("solid") / "obb")
    for sample in onelook.load_dataset(folder).splits["train"]:
        image = np.zeros((sample.height, sample.width, 3), np.uint8)
        for (corners,) in sample.outlines:
            cv2.fillPoly(image, [corners.round().astype(np.int32)], (255, 255, 255))
        cv2.imwrite(str(sample.path), image)
    return {**data, "obb": folder}


@each_task
@given(seed=seeds, paste=st.sampled_from([0.0, 1.0]))
def test_targets_lie_on_the_augmented_pixels(solid_data, task, seed, paste):
    dataset = onelook.load_dataset(solid_data[task])
    own = task_named(task).of_dataset(dataset)
    spec = own.with_head(ModelSpec.scaled(SCALES["n"], dataset.names, imgsz=128))
    settings = TrainSettings(batch=2, pool_gb=1, seed=seed, min_imgsz=96)
    loader = make_loader(TrainingData(dataset), spec, settings, World(torch.device("cpu")))
    augment = AugmentSettings(degrees=180, flipud=0.5, copy_paste=paste, scale=0.2, hsv_v=0)
    batch = next(loader.epoch(0, augment))
    is_bright = (loader.render_images(batch).amax(dim=1) > 0.68).numpy()
    loader.close()

    for row in np.flatnonzero(batch.targets.is_valid):
        first, *others = (values[row].numpy() for values in batch.targets.geometry)
        image = is_bright[batch.targets.image_index[row]]
        if task == "segment":
            x, y = first[others[0] > 0].astype(int).clip(max=len(image) - 1).T
            assert image[y, x].sum() >= 0.7 * len(x) or len(set(zip(x, y, strict=True))) < 40
        elif task == "obb":
            x, y, width, height, angle = first.tolist()
            inside = np.zeros(image.shape, np.uint8)
            corners = cv2.boxPoints(((x, y), (width, height), np.degrees(angle)))
            cv2.fillPoly(inside, [corners.astype(np.int32)], 1)
            assert width >= height
            # A convex piece fills half of its box or more, but for the pixels on the edge.
            assert image[inside > 0].mean() > 0.35 or height < 8
        elif others[0].all():  # left and right have swapped, so the points still run the same way
            assert polygons.signed_area(first) < 0
            assert image[tuple(((first[0] + first[2]) / 2).astype(int)[::-1])]


@each_task
def test_a_resumed_run_with_a_teacher_equals_an_unbroken_one(data, task, weights, tmp_path):
    options = {"task": task, "teacher": weights, "mixup": 0.5}
    whole = train_tiny(data[task], tmp_path / "whole", **options)
    with pytest.raises(KeyboardInterrupt):
        train_tiny(data[task], tmp_path / "broken", on_epoch=stop_after(1), **options)
    assert_same_run(onelook.train(resume=tmp_path / "broken"), whole)
    wanted = task_named(task).loss_names[3:]
    assert all(whole.history[0].extra_losses[f"{name}_loss"] > 0 for name in wanted)
    assert {"segment": '"mask"', "pose": "<circle cx", "obb": '"frame"'}[
        task
    ] in whole.report.read_text()


def test_a_model_knows_its_task_and_passes_on_all_but_its_third_branch(data, weights, tmp_path):
    options = {"epochs": 1, "imgsz": 64, "lr": 0, "device": "cpu"}
    first = onelook.train(data["pose"], model=weights, task="pose", out=tmp_path / "a", **options)
    again = onelook.train(data["pose"], model=first.last, out=tmp_path / "b", **options)
    boxes = onelook.train(
        data["pose"], model=first.last, task="detect", out=tmp_path / "c", **options
    )
    original, first, again, boxes = map(
        onelook.load_model, (weights, first.last, again.last, boxes.last)
    )
    assert [model.spec.task for model in (first, again, boxes)] == ["pose", "pose", "detect"]
    name = "head.box.0.first.conv.weight"
    assert torch.equal(original.get_parameter(name), boxes.get_parameter(name))
    name = "head.extra.0.logits.weight"
    assert torch.equal(first.get_parameter(name), again.get_parameter(name))


def test_without_mirror_pairs_nothing_is_flipped(data, tmp_path, capsys):
    config = shutil.copytree(data["pose"], tmp_path / "data") / "data.yaml"
    config.write_text(config.read_text().partition("kpt_names")[0])
    run = train_tiny(config, tmp_path / "run", task="pose", epochs=1, fliplr=0.5)
    assert "fliplr: 0.0" in run.config.read_text() and "not flipped" in capsys.readouterr().err


# Prediction


@pytest.fixture
def reference(shared, task):
    checkpoint, photo = REFERENCES[task]
    return shared / "reference" / checkpoint, shared / "datasets" / photo


@each_task
def test_saved_predictions_read_back_to_the_same_objects(reference, task, tmp_path, capsys):
    checkpoint, photo = reference
    (tmp_path / "images").mkdir()
    photo = shutil.copy(photo, tmp_path / "images")
    arguments = ["predict", photo, f"--model={checkpoint}", f"--out={tmp_path}", "--json"]
    assert main([*arguments, "--save", "labels", "csv", "coco", "drawn"]) == 0
    found = onelook.Detector(checkpoint).predict(photo)
    key = found.geometry.name
    printed = [entry[key] for entry in json.loads(capsys.readouterr().out)["detections"]]
    with (tmp_path / "detections.csv").open(encoding="utf-8-sig") as file:
        assert [json.loads(row[key]) for row in csv.DictReader(file)] == printed
    assert len(printed) == len(found) > 0

    evaluation = onelook.Detector(checkpoint).evaluate(tmp_path, "all")
    assert evaluation.ap == pytest.approx(1)
    results = json.loads((tmp_path / "detections.json").read_text())
    assert {"segment": "segmentation", "pose": "keypoints", "obb": "obb"}[task] in results[0]


@each_task
def test_results_index_draw_track_and_convert(reference, task):
    checkpoint, photo = reference
    detector = onelook.Detector(checkpoint)
    found, _ = detector.stream([read_image(photo)] * 2, track=True)
    assert np.array_equal(values_of(found[[0]]), values_of(found)[:1]) and found.track_ids.all()
    assert (found.draw() != found.image).any() and detector.task == task
    converted = found.to_supervision()
    kept = {"segment": converted.mask, "pose": converted["keypoints"], "obb": converted["xyxyxyxy"]}
    assert np.array_equal(kept[task], values_of(found))

    nothing = onelook.Detector(checkpoint, conf=1).predict(photo)
    assert len(values_of(nothing)) == 0 and nothing.to_yolo() == "" and nothing.to_coco(1) == []
    assert np.array_equal(nothing.draw(), found.image) and len(nothing.to_supervision()) == 0


@each_task
def test_tiles_move_the_geometry_with_the_boxes(reference, task):
    checkpoint, photo = reference
    image = read_image(photo)
    found = onelook.Detector(checkpoint, tile=image.shape[1]).predict(np.hstack([image] * 3))
    assert found.xyxy[:, 0].max() > image.shape[1]
    outlines = found.polygons or values_of(found)[:, None, :, :2]
    for parts, box in zip(outlines, found.xyxy, strict=True):
        centre = np.concatenate(parts).mean(axis=0)
        assert (box[:2] < centre).all() and (centre < box[2:]).all()


@pytest.mark.parametrize(
    ("task", "options"),
    [
        *((task, {}) for task in TASKS),
        ("segment", {"nms": True}),
        ("pose", {"nms": True}),
        ("segment", {"format": "openvino"}),
        ("pose", {"format": "openvino"}),
    ],
)
def test_exports_find_what_their_source_finds(reference, task, options, tmp_path):
    checkpoint, photo = reference
    out = tmp_path / ("model" if "format" in options else "model.onnx")
    onelook.export_model(checkpoint, out, **options)
    source = onelook.Detector(checkpoint, engine="torch")
    engine = "openvino" if "format" in options else "onnxruntime"
    export = onelook.Detector(out, precision="float32", engine=engine)
    assert_same_objects(export.predict(photo), source.predict(photo))
    assert export.keypoint_names == source.keypoint_names
