"""The metrics of masks and keypoints against pycocotools, and those of rotated boxes."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import detections, picture, write
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from onelook import Dataset, InputError, Sample, load_dataset
from onelook.evaluation import coco
from onelook.evaluation.evaluator import Evaluator
from onelook.structures import boxes, masks, rotated_boxes
from onelook.structures.keypoints import Keypoints
from onelook.structures.masks import Masks
from onelook.structures.rotated_boxes import RotatedBoxes
from onelook.structures.skeleton import Skeleton
from onelook.tasks.pose import PoseTask
from onelook.tasks.rotated import RotatedTask
from onelook.tasks.segmentation import SegmentationTask


def oracle(labels, evaluation, iou_type, sigmas=None):
    truth = COCO(labels)
    truth.dataset.setdefault("info", {})
    result = COCOeval(truth, truth.loadRes(evaluation.to_coco()), iou_type)
    if sigmas:
        result.params.kpt_oks_sigmas = np.array(sigmas)
    result.evaluate()
    result.accumulate()
    result.summarize()
    return result.stats


def test_masks_on_coco128_with_its_crowds(shared, monkeypatch):
    dataset = load_dataset(shared / "datasets/coco128")
    task = SegmentationTask()
    rng = np.random.default_rng(0)
    results = []
    for sample in dataset.split("all"):
        size = (sample.width, sample.height)
        outlines = [parts for parts in (*sample.polygons, *sample.crowd_polygons) if parts] * 2
        guesses = [[part + rng.normal(0, 2, 2) for part in parts] for parts in outlines]
        found = detections(
            [boxes.enclosing(np.concatenate(parts)) for parts in guesses],
            rng.random(len(guesses)),
            np.tile(np.r_[sample.class_ids, sample.crowd_class_ids], 2),
            dataset.names,
            size,
            geometry=Masks([masks.from_polygons(parts, *size) for parts in guesses]),
        )
        results.append(found[np.argsort(-found.scores)])
    labels = shared / "datasets/coco128/annotations/instances_train2017.json"
    monkeypatch.setattr(coco, "PART_OBJECTS", 20)  # so that some images are cut into parts
    evaluation = Evaluator(dataset, "all", dataset.names, task=task).score(results)
    assert list(evaluation.metrics.values()) == pytest.approx(oracle(labels, evaluation, "segm"))
    assert list(evaluation.box.values()) == pytest.approx(oracle(labels, evaluation, "bbox"))
    assert 0.2 < evaluation.ap < 0.8 and 0 < evaluation.f1 < 1


@pytest.mark.parametrize(("count", "sigmas"), [(17, None), (3, [0.02, 0.05, 0.1])])
def test_keypoints_with_crowds_and_objects_that_have_none(tmp_path, count, sigmas):
    rng = np.random.default_rng(count)
    skeleton = Skeleton.from_yolo([count, 3])
    document = {"images": [], "annotations": [], "categories": [{"id": 1, "name": "cat"}]}
    document["categories"][0] |= {"keypoints": skeleton.names, "sigmas": sigmas}
    results = []
    for image_id in range(6):
        picture(tmp_path / f"{image_id}.jpg", (400, 400))
        document["images"].append({"id": image_id, "file_name": f"{image_id}.jpg"})
        xywh = rng.integers(20, 200, (8, 4))
        points = xywh[:, None, :2] + rng.random((8, count, 2)) * xywh[:, None, 2:]
        flags = rng.integers(0, 3, (8, count, 1)) * (np.arange(8) < 6)[:, None, None]
        for row, keypoints in enumerate(np.concatenate([points.round(), flags], axis=2)):
            annotation = {"id": 8 * image_id + row + 1, "image_id": image_id, "category_id": 1}
            annotation |= {"bbox": xywh[row].tolist(), "area": xywh[row, 2:].prod() / 2}
            annotation |= {"iscrowd": int(row == 7), "keypoints": keypoints.ravel().tolist()}
            document["annotations"].append(
                annotation | {"num_keypoints": int((flags[row] > 0).sum())}
            )
        guesses = np.tile(points, (3, 1, 1)) + rng.normal(0, 5, (24, count, 2))
        geometry = Keypoints(np.pad(guesses, [(0, 0), (0, 0), (0, 1)], constant_values=1), skeleton)
        scores = np.sort(rng.random(24))[::-1]
        results.append(
            detections(boxes.enclosing(guesses), scores, [0] * 24, ["cat"], geometry=geometry)
        )
    labels = write(tmp_path / "val.json", json.dumps(document))

    evaluation = Evaluator(load_dataset(tmp_path), "val", ["cat"], task=PoseTask(skeleton)).score(
        results
    )
    names = ["AP", "AP50", "AP75", "AP_medium", "AP_large", "AR100"]
    wanted = oracle(labels, evaluation, "keypoints", sigmas)[:6]
    assert [evaluation.metrics[name] for name in names] == pytest.approx(wanted)
    assert list(evaluation.box.values()) == pytest.approx(oracle(labels, evaluation, "bbox"))
    assert 0.05 < evaluation.ap < 0.9 and evaluation.recall > 0.3


def one_object(skeleton=None, **fields):
    sample = Sample(
        Path("a.jpg"), 200, 100, np.float32([[20, 20, 60, 60]]), np.array([0]), **fields
    )
    return Dataset(Path(), "YOLO", ["cat"], {"val": [sample]}, [], skeleton=skeleton)


def test_keypoints_in_another_order_are_matched_by_name():
    points = np.float32([[[25, 25, 2], [55, 55, 2]]])
    dataset = one_object(Skeleton(("head", "tail")), keypoints=points)
    ours = Skeleton(("tail", "head"))
    found = detections(
        [20, 20, 60, 60], [0.9], [0], ["cat"], geometry=Keypoints(points[:, ::-1], ours)
    )
    evaluation = Evaluator(dataset, "val", ["cat"], task=PoseTask(ours)).score([found])
    assert evaluation.ap == pytest.approx(1)
    with pytest.raises(InputError, match="have 2 keypoints, and the model's have 5"):
        Evaluator(dataset, "val", ["cat"], task=PoseTask(Skeleton.from_yolo([5, 3])))


def test_a_square_turned_by_45_degrees_matches_up_to_its_exact_iou():
    truth = np.float32([[40, 40, 40, 40, 0]])
    dataset = one_object(polygons=(tuple(rotated_boxes.corners(truth)),))
    turned = RotatedBoxes(truth + np.float32([0, 0, 0, 0, np.pi / 4]))
    found = replace(detections([20, 20, 60, 60], [0.9], [0], ["cat"]), geometry=turned)
    evaluation = Evaluator(dataset, "val", ["cat"], task=RotatedTask()).score([found])
    assert evaluation.ap == pytest.approx(0.5)  # 0.707 passes five of the ten thresholds
    assert evaluation.f1 == 1 and evaluation.box is None


@pytest.mark.parametrize("task", [SegmentationTask(), RotatedTask(), PoseTask(Skeleton(("a",)))])
def test_boxes_alone_cannot_measure_another_task(task):
    with pytest.raises(InputError, match=f"the task {task.name} needs"):
        Evaluator(one_object(), "val", ["cat"], task=task)


@pytest.mark.parametrize(
    ("task", "nothing"),
    [
        (SegmentationTask(), Masks([])),
        (RotatedTask(), RotatedBoxes(np.zeros((0, 5), np.float32))),
        (PoseTask(Skeleton(("a",))), Keypoints(np.zeros((0, 1, 3), np.float32), Skeleton(("a",)))),
    ],
)
def test_no_detections_score_0(task, nothing):
    triangle = np.float32([[20, 20], [60, 20], [40, 60]])
    dataset = one_object(
        Skeleton(("a",)), polygons=((triangle,),), keypoints=np.float32([[[30, 30, 2]]])
    )
    found = detections([], [], [], ["cat"], geometry=nothing)
    evaluation = Evaluator(dataset, "val", ["cat"], task=task).score([found])
    assert evaluation.ap == evaluation.f1 == 0
