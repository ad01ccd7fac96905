import numpy as np
from helpers import random_boxes, seeds
from hypothesis import given
from hypothesis import strategies as st

from onelook.inference.nms import NmsSettings, non_max_suppression
from onelook.structures import suppression
from onelook.structures.boxes import iou
from onelook.structures.candidates import Candidates


def plain_nms(xyxy, scores, groups, threshold, max_per_group):
    ious = iou(xyxy.astype(float), xyxy.astype(float))
    kept = []
    for index in np.argsort(-scores, kind="stable"):
        rivals = [other for other in kept if groups[other] == groups[index]]
        if (ious[index, rivals] <= threshold).all() and len(rivals) != max_per_group:
            kept.append(index)
    return kept


@given(seeds, st.integers(0, 150), st.sampled_from([0.0, 0.3, 0.7]), st.sampled_from([None, 1, 5]))
def test_nms_equals_its_plain_twin(monkeypatch, seed, count, threshold, max_per_group):
    monkeypatch.setattr(suppression, "BLOCK_SIZE", 1 + seed % 60)
    rng = np.random.default_rng(seed)
    xyxy = random_boxes(rng, count)
    scores = (rng.integers(1, 20, count) / 20).astype(np.float32)
    groups = rng.integers(0, 3, count)
    candidates = Candidates(xyxy, np.eye(3, dtype=np.float32)[groups] * scores[:, None])
    kept = non_max_suppression(candidates, NmsSettings(0, threshold, max_per_class=max_per_group))
    assert kept.anchors.tolist() == plain_nms(xyxy, scores, groups, threshold, max_per_group)


def test_2000_objects_give_2000_detections():
    corners = np.stack(np.divmod(np.arange(2000), 50), axis=1) * 20.0
    objects = np.c_[corners, corners + 16]
    xyxy = np.concatenate([objects + shift / 5 for shift in range(5)], dtype=np.float32)
    scores = np.random.default_rng(0).uniform(0.3, 1, (10_000, 1)).astype(np.float32)
    kept = non_max_suppression(Candidates(xyxy, scores), NmsSettings(0.25, 0.7))
    assert sorted(kept.anchors % 2000) == list(range(2000))


def test_which_anchors_and_classes_are_kept():
    xyxy = np.float32([[50, 50, 60, 60], [0, 0, 9, 9], [0, 0, 9, 10]])
    scores = np.float32([[0.25, 0, 0], [0.9, 0.5, 0], [0, 0.1, 0.8]])

    def kept(**settings):
        result = non_max_suppression(Candidates(xyxy, scores), NmsSettings(0.25, 0.7, **settings))
        assert np.array_equal(result.scores, scores[result.anchors, result.class_ids])
        return list(zip(result.anchors.tolist(), result.class_ids.tolist(), strict=True))

    assert kept() == [(1, 0), (2, 2)]
    assert kept(agnostic=True) == [(1, 0)]
    assert kept(classes=np.array([1, 2])) == [(2, 2)]
    assert kept(max_per_class=100) == [(1, 0), (2, 2), (1, 1)]


def test_no_candidates_give_no_detections():
    nothing = Candidates(np.zeros((0, 4), np.float32), np.zeros((0, 3), np.float32))
    for max_per_class in (None, 100):
        kept = non_max_suppression(nothing, NmsSettings(0.25, 0.7, max_per_class=max_per_class))
        assert len(kept.anchors) == 0
