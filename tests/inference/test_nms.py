import numpy as np
from helpers import random_boxes, seeds
from hypothesis import given
from hypothesis import strategies as st

from onelook.backends.protocol import Candidates
from onelook.inference.nms import NmsSettings, grouped_nms, suppress
from onelook.structures.boxes import iou


def plain_nms(xyxy, scores, groups, threshold, most):
    kept, overlap = [], iou(xyxy.astype(float), xyxy.astype(float))
    for index in np.argsort(-scores, kind="stable"):
        rivals = [other for other in kept if groups[other] == groups[index]]
        if (overlap[index, rivals] <= threshold).all() and len(rivals) != most:
            kept.append(index)
    return kept


@given(seeds, st.integers(0, 150), st.sampled_from([0.0, 0.3, 0.7]), st.sampled_from([None, 1, 5]))
def test_nms_equals_its_plain_twin(monkeypatch, seed, count, threshold, most):
    monkeypatch.setattr("onelook.inference.nms.BLOCK", 1 + seed % 60)
    rng = np.random.default_rng(seed)
    arguments = (
        random_boxes(rng, count),
        rng.integers(1, 20, count) / 20,
        rng.integers(0, 3, count),
        threshold,
        most,
    )
    assert grouped_nms(*arguments).tolist() == plain_nms(*arguments)


def test_2000_objects_give_2000_detections():
    corners = np.stack(np.divmod(np.arange(2000), 50), axis=1) * 20.0
    xyxy = (
        np.tile(np.c_[corners, corners + 16], (5, 1)) + np.repeat(np.arange(5) / 5, 2000)[:, None]
    ).astype("f")
    scores = np.random.default_rng(0).uniform(0.3, 1, (10_000, 1)).astype("f")
    assert len(suppress(Candidates(xyxy, scores), NmsSettings(0.25, 0.7))[0]) == 2000


def test_which_classes_an_anchor_offers():
    both = Candidates(
        np.array([[0, 0, 9, 9], [0, 0, 9, 10]], "f"), np.array([[0.9, 0.5, 0], [0, 0.1, 0.8]], "f")
    )

    def classes(**rules):
        return suppress(both, NmsSettings(0.25, 0.7, **rules))[2].tolist()

    assert classes() == [0, 2]
    assert classes(per_class=100) == [0, 2, 1]
    assert classes(agnostic=True) == [0]
    assert classes(classes=np.array([1, 2])) == [2]
