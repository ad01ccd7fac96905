"""The metrics against pycocotools, and the rules for classes, ignored labels and caps."""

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
from onelook.evaluation import cap, coco
from onelook.evaluation.evaluator import Evaluator
from onelook.evaluation.result import coco_image_ids
from onelook.structures.boxes import area, iou, sides, to_xywh

NAMES = ["cat", "dog"]
LEFT, MIDDLE, RIGHT = [0, 0, 40, 40], [50, 0, 90, 40], [100, 0, 140, 40]
ELSEWHERE = [150, 50, 190, 90]


def sample(xyxy, class_ids, path="a.jpg", **fields):
    xyxy = np.array(xyxy, np.float32).reshape(-1, 4)
    return Sample(Path(path), 200, 200, xyxy, np.array(class_ids, np.int64), **fields)


def evaluator_of(samples, names=NAMES, model_names=None, classes=None):
    dataset = Dataset(Path(), "YOLO", list(names), {"val": samples}, [])
    return Evaluator(dataset, "val", model_names or names, classes)


def random_images(rng, counts):
    """Each image has a crowd, and three rough detections of every label. Scores are often tied."""
    samples, results = [], []
    for index, count in enumerate(counts):
        xyxy = random_boxes(rng, count + 1, 200, 110)
        class_ids = rng.integers(0, 2, count + 1)
        crowd = {"crowd_xyxy": xyxy[:1], "crowd_class_ids": class_ids[:1]}
        samples.append(sample(xyxy[1:], class_ids[1:], f"{index}.jpg", **crowd))
        guesses = np.tile(xyxy, (3, 1))
        guesses += rng.normal(0, 0.08, guesses.shape) * np.tile(sides(guesses), 2)
        scores = rng.uniform(0.1, 1, len(guesses)).round(1)
        found = detections(guesses, scores, np.tile(class_ids, 3))
        results.append(found[np.argsort(-scores, kind="stable")])
    return samples, results


def coco_document(evaluation):
    annotations = []
    for image in evaluation.samples:
        xyxy = np.r_[image.xyxy, image.crowd_xyxy].astype(float)
        class_ids = np.r_[image.class_ids, image.crowd_class_ids].tolist()
        for row, class_id in enumerate(class_ids):
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": image.path.name,
                    "category_id": class_id,
                    "bbox": to_xywh(xyxy[row]).tolist(),
                    "area": float(area(xyxy[row])),
                    "iscrowd": row >= len(image.xyxy),
                }
            )
    return {
        "images": [{"id": image.path.name} for image in evaluation.samples],
        "categories": [{"id": index} for index in range(len(evaluation.dataset.names))],
        "annotations": annotations,
    }


def assert_equals_pycocotools(evaluation, document):
    truth = COCO()
    truth.dataset = {"info": {}, **document}
    truth.createIndex()
    oracle = COCOeval(truth, truth.loadRes(evaluation.to_coco()), "bbox")
    oracle.evaluate()
    oracle.accumulate()
    oracle.summarize()
    assert list(evaluation.metrics.values()) == pytest.approx(oracle.stats, abs=1e-6)


# COCO's metrics


def test_the_reference_model_on_bccd(checkpoint, bccd):
    exact = Detector(checkpoint, device="cpu", precision="float32").evaluate(bccd)
    assert (exact.ap, exact.ap50) == pytest.approx((0.5906, 0.8839), abs=3e-4)
    assert Detector(checkpoint, device="cpu").evaluate(bccd).ap == pytest.approx(exact.ap, abs=3e-3)
    assert_equals_pycocotools(exact, coco_document(exact))


def test_coco128_with_its_crowds_and_areas(shared):
    dataset = load_dataset(shared / "datasets/coco128")
    evaluator = Evaluator(dataset, "all", dataset.names)
    assert sum(len(image.crowd_xyxy) for image in evaluator.samples)
    rng = np.random.default_rng(0)
    results = []
    for image in evaluator.samples:
        xyxy = np.tile(np.r_[image.xyxy, image.crowd_xyxy], (3, 1))
        xyxy += rng.normal(0, 0.06, xyxy.shape) * np.tile(sides(xyxy), 2)
        class_ids = np.tile(np.r_[image.class_ids, image.crowd_class_ids], 3)
        results.append(detections(xyxy, rng.random(len(xyxy)).round(2), class_ids, dataset.names))
    labels = shared / "datasets/coco128/annotations/instances_train2017.json"
    assert_equals_pycocotools(evaluator.score(results), json.loads(labels.read_text()))


@pytest.mark.parametrize("seed", range(3))
def test_random_images_score_as_in_pycocotools(seed):
    samples, results = random_images(np.random.default_rng(seed), (90, 0, 12))
    evaluation = evaluator_of(samples).score(results)
    assert_equals_pycocotools(evaluation, coco_document(evaluation))
    assert evaluation.figures == evaluation.metrics
    assert np.mean(list(evaluation.per_class.values())) == pytest.approx(evaluation.ap)


@given(seeds, st.sampled_from([12, 100]))
def test_parts_and_batches_change_no_result(monkeypatch, seed, max_per_class):
    rng = np.random.default_rng(seed)
    samples, results = random_images(rng, (50, 0, 25))
    samples[0] = replace(samples[0], difficult=rng.random(50) < 0.2)
    evaluator = evaluator_of(samples)
    evaluator.max_per_class = max_per_class
    with monkeypatch.context() as patch:
        patch.setattr(coco, "PART_OBJECTS", 10_000)
        whole = evaluator.score(results)
        patch.setattr(coco, "PART_OBJECTS", 4)
        patch.setattr(coco, "BATCH_DETECTIONS", 1)
        in_pieces = evaluator.score(results)
    assert whole.ap > 0
    assert in_pieces.metrics == pytest.approx(whole.metrics, abs=1e-12)
    assert np.array_equal(list(in_pieces.curves.values()), list(whole.curves.values()))


def test_no_detections_score_zero():
    evaluation = evaluator_of([sample([LEFT, RIGHT], [0, 1])]).score([detections([], [], [])])
    assert (evaluation.ap, evaluation.precision, evaluation.recall, evaluation.f1) == (0, 0, 0, 0)
    assert evaluation.confusion.tolist() == [[0, 0, 1], [0, 0, 1], [0, 0, 0]]


def test_an_unreadable_image_is_left_out_with_a_note():
    evaluator = evaluator_of([sample([LEFT], [0]), sample([LEFT], [0], "b.jpg")])
    evaluation = evaluator.score([InputError("a.jpg: broken."), detections([LEFT], [0.9], [0])])
    assert evaluation.ap == pytest.approx(1)
    assert evaluation.image_ids == ["b.jpg"]
    assert evaluation.notes == ["Left out as unreadable: 1 of 2 images."]


# Precision, recall and the confusion matrix


def test_the_confusion_matrix_is_at_the_best_threshold():
    evaluator = evaluator_of([sample([LEFT, MIDDLE, RIGHT], [0, 0, 1])])
    found = detections([MIDDLE, LEFT, ELSEWHERE], [0.9, 0.8, 0.3], [1, 0, 0])
    evaluation = evaluator.score([found])
    assert "mistakes" not in vars(evaluation)  # validation in training does not pay for them
    summary = json.loads(json.dumps(evaluation.to_dict()))
    assert summary["conf"] == 0.3  # `predict` reports the scores above it
    assert [summary[key] for key in ("precision", "recall", "F1")] == pytest.approx(
        [1 / 2, 1 / 3, 0.4]
    )
    assert summary["confusion"] == [[1, 1, 0], [0, 0, 1], [0, 0, 0]]


def plain_counts(samples, results, conf):
    """True and false positives, one detection at a time."""
    true_positives = false_positives = 0
    for image, found in zip(samples, results, strict=True):
        is_free = ~image.difficult
        for row in np.flatnonzero(found.scores > conf):
            ious = iou(found.xyxy[[row]], image.xyxy)[0] * (image.class_ids == found.class_ids[row])
            if (ious * is_free).max() >= 0.5:
                is_free[(ious * is_free).argmax()] = False
                true_positives += 1
            elif (ious * image.difficult).max() < 0.5:
                false_positives += 1
    return true_positives, false_positives


@given(seeds)
def test_the_best_f1_equals_its_plain_twin(seed):
    rng = np.random.default_rng(seed)
    samples, results = random_images(rng, (9, 6))
    samples = [
        sample(image.xyxy, image.class_ids, difficult=np.arange(len(image.xyxy)) < 2)
        for image in samples
    ]
    evaluation = evaluator_of(samples).score(results)
    objects = 9 + 6 - 2 * 2
    counts = [plain_counts(samples, results, conf) for conf in np.arange(0.05, 1, 0.1)]
    assert evaluation.f1 == pytest.approx(max(2 * tp / (tp + fp + objects) for tp, fp in counts))
    tp, fp = plain_counts(samples, results, evaluation.conf)
    assert evaluation.recall == pytest.approx(tp / objects)
    assert evaluation.precision == pytest.approx(tp / (tp + fp))
    assert evaluation.confusion.trace() == tp
    assert evaluation.confusion[:-1].sum() == objects
    assert evaluation.confusion[:, :-1].sum() == tp + fp


# Difficult objects


def score_with_difficult(xyxy, class_ids):
    """An easy cat on the left is found last. The cat and the dog beside it are difficult."""
    image = sample([LEFT, MIDDLE, RIGHT], [0, 0, 1], difficult=np.array([False, True, True]))
    found = detections([*xyxy, LEFT], np.linspace(0.9, 0.5, len(xyxy) + 1), [*class_ids, 0])
    return evaluator_of([image]).score([found])


@pytest.mark.parametrize("times_found", [0, 1, 2])
def test_a_difficult_object_is_no_mistake_found_or_not(times_found):
    evaluation = score_with_difficult([MIDDLE] * times_found, [0] * times_found)
    assert evaluation.per_class == pytest.approx({"cat": 1})
    assert evaluation.objects == {"cat": 1}
    assert (evaluation.metrics["AR100"], evaluation.precision, evaluation.recall) == (1, 1, 1)
    assert evaluation.confusion.tolist() == [[1, 0, 0], [0, 0, 0], [0, 0, 0]]


@pytest.mark.parametrize("box", [[55, 5, 65, 15], RIGHT], ids=["inside it", "of another class"])
def test_a_difficult_object_excuses_no_other_detection(box):
    evaluation = score_with_difficult([box], [0])
    assert (evaluation.ap, evaluation.precision) == pytest.approx((0.5, 0.5))
    assert evaluation.confusion.tolist() == [[1, 0, 0], [0, 0, 0], [1, 0, 0]]


def test_a_crowd_excuses_what_lies_inside_it():
    crowd = {"crowd_xyxy": np.float32([MIDDLE]), "crowd_class_ids": np.array([0])}
    found = detections([[55, 5, 65, 15], LEFT], [0.9, 0.5], [0, 0])
    evaluation = evaluator_of([sample([LEFT], [0], **crowd)]).score([found])
    assert (evaluation.ap, evaluation.precision) == pytest.approx((1, 1))


def test_a_split_of_difficult_objects_alone_is_refused():
    with pytest.raises(InputError, match="difficult"):
        evaluator_of([sample([LEFT], [0], difficult=np.array([True]))])


# Classes


def test_classes_are_matched_by_name():
    image = sample([LEFT, MIDDLE, RIGHT], [0, 1, 2])
    model_names = ["bird", "Hot_Dog", "cat"]
    evaluator = evaluator_of([image], ["cat", "hot dog", "fox"], model_names)
    assert evaluator.model_classes.tolist() == [1, 2]
    found = detections([RIGHT, MIDDLE, LEFT], [0.9, 0.8, 0.7], [0, 1, 2], model_names)
    evaluation = evaluator.score([found])
    assert evaluation.per_class == pytest.approx({"cat": 1, "hot dog": 1, "fox": 0})
    assert evaluation.detections[0].class_names == ["hot dog", "cat"]
    assert evaluation.notes[0].endswith("AP 0: fox.")


def test_classes_without_names_are_matched_by_number():
    evaluator = evaluator_of([sample([LEFT], [1])], ["0", "1"], ["cat", "dog", "fox"])
    assert evaluator.model_classes.tolist() == [0, 1]
    assert evaluator.score([detections([LEFT], [0.9], [1])]).per_class == pytest.approx({"1": 1})


@pytest.mark.parametrize("model_names", [["cat", "cat"], ["Cat", "cat"], ["Cat", "CAT"]])
def test_two_model_classes_of_one_name_count_as_one(model_names):
    evaluator = evaluator_of([sample([LEFT, RIGHT], [0, 0])], ["cat"], model_names)
    found = detections([LEFT, LEFT, RIGHT], [0.9, 0.8, 0.7], [1, 0, 0], model_names)
    evaluation = evaluator.score([found])
    assert evaluator.model_classes.tolist() == [0, 1]
    assert (evaluation.ap, evaluation.f1) == pytest.approx((1, 1))
    assert "count as one: cat" in evaluation.notes[0]


def test_names_that_differ_in_case_on_both_sides_stay_apart():
    evaluator = evaluator_of([sample([LEFT, RIGHT], [0, 1])], ["a", "A"], ["A", "a"])
    found = detections([LEFT, RIGHT], [0.9, 0.8], [1, 1], ["A", "a"])
    assert evaluator.score([found]).per_class == pytest.approx({"a": 1, "A": 0})


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["fox", "owl"], "share no name"),
        (["Cat", "CAT"], "'cat' could be any of Cat, CAT"),
        (["cat", "cat"], r"same name \(cat\)"),
    ],
)
def test_classes_that_cannot_be_matched_are_refused(names, message):
    with pytest.raises(InputError, match=message):
        evaluator_of([sample([LEFT], [0])], names, NAMES)


def test_only_the_chosen_classes_are_evaluated():
    image = sample([LEFT, RIGHT], [0, 1])
    evaluator = evaluator_of([image], NAMES, ["dog", "cat"], classes=[0])
    assert evaluator.model_classes.tolist() == [0]
    evaluation = evaluator.score([detections([RIGHT], [0.9], [0], ["dog", "cat"])])
    assert evaluation.per_class == pytest.approx({"dog": 1})
    assert (evaluation.ap, evaluation.recall) == pytest.approx((1, 1))
    assert evaluation.confusion.sum() == 1
    assert evaluation.notes[0].endswith("left out of the mean: cat.")
    with pytest.raises(InputError, match=r"no objects of the chosen classes \(fox\)"):
        evaluator_of([image], NAMES, ["dog", "fox"], classes=[1])


def test_a_detector_of_chosen_classes_is_evaluated_on_those(weights, detector, shapes):
    chosen = Detector(weights, device="cpu", classes=["square"]).evaluate(shapes)
    assert chosen.per_class == {"square": detector.evaluate(shapes).per_class["square"]}
    assert chosen.ap == chosen.per_class["square"] > 0


# Image ids


@pytest.mark.parametrize(
    ("images", "wanted"),
    [
        ({"a/0.jpg": None, "b/0.jpg": None, "b/1.jpg": None}, ["a/0.jpg", "b/0.jpg", "1.jpg"]),
        ({"a/0.jpg": 7, "b/0.jpg": 8}, [7, 8]),
        ({"a/x.jpg": 0, "b/y.jpg": 0, "b/z.jpg": 1}, ["x.jpg", "y.jpg", 1]),
        ({"a/x.jpg": "y.jpg", "b/y.jpg": None}, ["x.jpg", "b/y.jpg"]),
    ],
)
def test_an_image_id_points_at_one_image(tmp_path, images, wanted):
    samples = [sample([], [], tmp_path / path, image_id=stated) for path, stated in images.items()]
    assert coco_image_ids(samples, tmp_path) == wanted


# The cap on detections


def rows_of_class(images, class_id):
    rows = []
    for found in images:
        own = found[found.class_ids == class_id]
        rows += np.column_stack([own.scores, own.xyxy]).tolist()
    return rows


@given(seeds)
def test_capping_on_the_way_equals_capping_at_the_end(seed):
    rng = np.random.default_rng(seed)
    caps = rng.integers(1, 30, 2)
    _, results = random_images(rng, rng.integers(1, 8, 12))
    capped = cap.CappedDetections(caps)
    for found in results:
        capped.add(found)
    kept = capped.finish()
    for class_id, limit in enumerate(caps):
        offered = rows_of_class(results, class_id)
        held = rows_of_class(kept, class_id)
        offered.sort(key=lambda entry: -entry[0])
        assert sorted(held) == sorted(offered[:limit])
        assert capped.cutoffs[class_id] == (offered[limit][0] if offered[limit:] else -np.inf)


def test_nothing_is_dropped_while_the_caps_together_have_room():
    capped = cap.CappedDetections(np.array([1, 2]))
    capped.add(detections([LEFT, MIDDLE, RIGHT], [0.9, 0.8, 0.7], [0, 0, 0]))
    assert len(capped.finish()[0]) == 3
    assert not capped.is_cut.any()


def test_a_flood_is_capped_and_a_rare_class_with_low_scores_keeps_its_ap():
    rng = np.random.default_rng(0)
    names = [f"kind {index}" for index in range(60)]
    samples = [sample([ELSEWHERE], [0], f"{index}.jpg") for index in range(10)]
    results = []
    for _ in samples:
        xyxy = [*random_boxes(rng, 5900), ELSEWHERE]
        scores = [*np.linspace(0.3, 0.1, 5900), 0.002]
        results.append(detections(xyxy, scores, [*np.tile(np.arange(1, 60), 100), 0], names))
    evaluation = evaluator_of(samples, names).score(results)
    assert evaluation.ap == pytest.approx(1)
    assert len(evaluation.to_coco()) == 59 * (1000 * 10 // 60) + 10
    assert "cap on detections was reached for 59 of the classes" in evaluation.notes[0]
    assert evaluation.conf > 0.26  # below it, false positives have been dropped


def test_a_crowded_image_keeps_all_of_its_detections():
    corners = np.stack(np.divmod(np.arange(3000), 60), axis=1) * 20
    xyxy = np.c_[corners, corners + 16]
    names = [f"kind {index}" for index in range(1000)]
    evaluator = evaluator_of([sample(xyxy, [0] * 3000)], names)
    evaluation = evaluator.score([detections(xyxy, np.linspace(0.9, 0.1, 3000), [0] * 3000, names)])
    assert (evaluation.ap, evaluation.recall) == pytest.approx((1, 1))
    assert evaluation.max_detections == evaluator.max_per_class == 9000
    assert len(evaluation.notes) == 1 and "raised to 9000" in evaluation.notes[0]
