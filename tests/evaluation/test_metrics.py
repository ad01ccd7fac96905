import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import detections, random_boxes, seeds
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from onelook import Dataset, Detector, InputError, Sample, load_dataset
from onelook.evaluation import coco
from onelook.evaluation.evaluator import Evaluator
from onelook.evaluation.mistakes import find_mistakes
from onelook.structures.boxes import sides, to_xywh


def assert_equals_pycocotools(evaluation, document):
    truth = COCO()
    truth.dataset = {"info": {}, **document}
    truth.createIndex()
    oracle = COCOeval(truth, truth.loadRes(evaluation.to_coco()), "bbox")
    oracle.evaluate()
    oracle.accumulate()
    oracle.summarize()
    assert np.abs(oracle.stats - list(evaluation.figures.values())).max() < 1e-6


def test_the_reference_model_on_bccd(checkpoint, detector, bccd):
    exact = Detector(checkpoint, device="cpu", precision="float32").evaluate(bccd)
    assert (exact.ap, exact.ap50) == pytest.approx((0.5906, 0.8839), abs=3e-4)
    assert detector.evaluate(bccd).ap == pytest.approx(exact.ap, abs=0.003)
    objects = [
        {
            "image_id": sample.path.name,
            "category_id": class_id,
            "bbox": box,
            "area": box[2] * box[3],
            "iscrowd": 0,
        }
        for sample in exact.samples
        for class_id, box in zip(
            sample.class_ids.tolist(), to_xywh(sample.xyxy).tolist(), strict=True
        )
    ]
    document = {
        "images": [{"id": sample.path.name} for sample in exact.samples],
        "categories": [{"id": index} for index in range(3)],
        "annotations": [{"id": number, **entry} for number, entry in enumerate(objects, start=1)],
    }
    assert_equals_pycocotools(exact, document)


def test_coco128_with_its_crowds_and_areas(shared):
    dataset, rng = load_dataset(shared / "datasets/coco128"), np.random.default_rng(0)
    benchmark, results = Evaluator(dataset, "all", dataset.names), []
    assert sum(len(sample.crowd_xyxy) for sample in benchmark.samples)
    for sample in benchmark.samples:
        xyxy = np.tile(np.r_[sample.xyxy, sample.crowd_xyxy], (3, 1))
        xyxy += rng.normal(0, 0.06, xyxy.shape) * np.tile(to_xywh(xyxy)[:, 2:], 2)
        class_ids = np.tile(np.r_[sample.class_ids, sample.crowd_class_ids], 3)
        results.append(detections(xyxy, rng.random(len(xyxy)).round(2), class_ids, dataset.names))
    document = json.loads(
        (shared / "datasets/coco128/annotations/instances_train2017.json").read_text()
    )
    assert_equals_pycocotools(benchmark.score(results), document)


@given(seeds, st.sampled_from([12, 100]))
def test_a_crowded_image_in_parts_equals_it_whole(monkeypatch, seed, most):
    rng, samples, found = np.random.default_rng(seed), [], []
    for count in (60, 0, 25):
        xyxy, class_ids = random_boxes(rng, count + 1, 200, 110), rng.integers(0, 2, count + 1)
        samples.append(
            Sample(Path(), 200, 200, xyxy[1:], class_ids[1:], (), None, xyxy[:1], class_ids[:1])
        )
        guesses = np.tile(xyxy, (3, 1)) + rng.normal(0, 0.08, (3 * count + 3, 4)) * np.tile(
            sides(xyxy), (3, 2)
        )
        found.append(detections(guesses, rng.random(len(guesses)).round(1), np.tile(class_ids, 3)))
    whole = coco.coco_metrics(samples, found, 2, most)
    with monkeypatch.context() as patch:
        patch.setattr(coco, "PART", 4)
        in_parts = coco.coco_metrics(samples, found, 2, most)
    assert whole[0]["AP"] > 0 and in_parts[0] == whole[0] and np.array_equal(in_parts[1], whole[1])


def test_classes_are_matched_by_name(detector, bccd):
    def two_classes(sample):
        kept = sample.class_ids != 1
        return replace(sample, xyxy=sample.xyxy[kept], class_ids=1 - sample.class_ids[kept] // 2)

    subset = replace(
        bccd, names=["wbc", "platelets"], splits={"val": list(map(two_classes, bccd.splits["val"]))}
    )
    full = detector.evaluate(bccd).per_class
    assert detector.evaluate(subset).per_class == pytest.approx(
        {"wbc": full["WBC"], "platelets": full["Platelets"]}
    )
    with pytest.raises(InputError, match="share no name"):
        detector.evaluate(replace(subset, names=["cat", "dog"]))


def three_objects():
    xyxy = np.array([[0, 0, 20, 20], [50, 0, 70, 20], [100, 0, 120, 20]], np.float32)
    dataset = Dataset(
        Path(),
        "YOLO",
        ["cat", "dog"],
        {"val": [Sample(Path(), 200, 100, xyxy, np.array([0, 0, 1]))]},
        [],
    )
    return xyxy, Evaluator(dataset, "val", dataset.names)


def test_the_confusion_matrix_is_at_the_best_threshold():
    xyxy, benchmark = three_objects()
    found = detections([xyxy[1], xyxy[0], [150, 50, 190, 90]], [0.9, 0.8, 0.3], [1, 0, 0])
    mistakes = find_mistakes(benchmark.score([found]))
    assert 0.3 < mistakes.threshold <= 0.8 and mistakes.f1 == pytest.approx(0.4)
    assert mistakes.confusion.tolist() == [[1, 1, 0], [0, 0, 1], [0, 0, 0]]


def test_no_detections_score_zero():
    evaluation = three_objects()[1].score([detections([], [], [])])
    assert evaluation.ap == 0 and find_mistakes(evaluation).confusion[:, -1].sum() == 3
