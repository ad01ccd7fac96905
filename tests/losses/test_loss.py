import math
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import random_boxes, seeds
from hypothesis import given
from hypothesis import strategies as st

from onelook.losses import assigner
from onelook.losses.assigner import Targets, TaskAlignedAssigner
from onelook.losses.detection import DetectionLoss, classification_loss
from onelook.losses.iou import complete_iou
from onelook.losses.settings import LossSettings
from onelook.models.head import HeadOutput, decode_boxes, make_anchors
from onelook.models.spec import SCALES, ModelSpec

SPEC = ModelSpec.scaled(SCALES["n"], "abc")


def assign(scores, predicted, anchors, targets, settings):
    return TaskAlignedAssigner(SPEC, settings)(scores, predicted, anchors, targets)


def targets_of(image, class_id, xyxy, padding=0):
    columns = [
        torch.as_tensor(column) for column in (image, class_id, xyxy, np.ones(len(xyxy), bool))
    ]
    return Targets(
        *(torch.cat([column, column.new_zeros(padding, *column.shape[1:])]) for column in columns)
    )


@pytest.mark.parametrize(
    ("name", "settings"), [("k10", LossSettings()), ("k13", LossSettings(topk=13, alpha=1.0))]
)
def test_targets_terms_and_gradients_match_the_reference(shared, name, settings):
    forward, reference = (np.load(shared / f"reference/{file}.npz") for file in ("forward", "loss"))
    box, cls = (
        torch.tensor(forward[key], requires_grad=True) for key in ("box_logits", "class_logits")
    )
    anchors = make_anchors(256, 320, SPEC.strides)
    targets = targets_of(
        reference["gt_image"], reference["gt_class"], reference["gt_xyxy"], padding=11
    )
    terms = DetectionLoss(SPEC, settings)(HeadOutput(box, cls, anchors), targets)
    terms.total.backward()
    scores = assign(
        cls.sigmoid(), decode_boxes(box, anchors), anchors, targets, settings
    ).target_scores
    found = {
        "target_scores": scores,
        "box_class_dfl": torch.stack(terms),
        "box_logits_grad": box.grad,
        "class_logits_grad": cls.grad,
    }
    for key, value in found.items():
        assert np.abs(value.detach().numpy() - reference[f"{name}_{key}"]).max() < 1e-4, key


def plain_assignment(scores, predicted, points, class_ids, boxes, settings):
    """The specification's five steps for one image, an anchor at a time."""
    overlap, alignment, claims = {}, {}, {}
    for g, box in enumerate(boxes):
        centre, half = (box[:2] + box[2:]) / 2, ((box[2:] - box[:2]) / 2).clamp(min=8)
        overlaps = complete_iou(box, predicted).clamp(min=0)
        candidates = ((points - centre).abs() < half).all(dim=1).nonzero()[:, 0].tolist()
        for a in candidates:
            overlap[g, a] = float(overlaps[a])
            alignment[g, a] = (
                float(scores[a, class_ids[g]]) ** settings.alpha * overlap[g, a] ** settings.beta
            )
        for a in sorted(candidates, key=lambda a: -alignment[g, a])[: settings.topk]:
            if alignment[g, a] > 0:
                claims.setdefault(a, []).append(g)
    owner = {
        a: claimants[0]
        if len(claimants) == 1
        else max(range(len(boxes)), key=lambda g: overlap.get((g, a), -1))
        for a, claimants in claims.items()
    }
    target = torch.zeros_like(scores)
    for a, g in owner.items():
        own = [(g, other) for other in owner if owner[other] == g]
        scale = max(overlap[pair] for pair in own) / (max(alignment[pair] for pair in own) + 1e-9)
        target[a, class_ids[g]] = alignment[g, a] * scale
    return target


@given(seeds, st.integers(0, 14), st.integers(1, 13))
def test_assignment_equals_its_plain_twin(monkeypatch, seed, count, topk):
    monkeypatch.setattr(assigner, "MAX_PAIRS", 84 * 5)  # several groups
    rng, anchors, settings = (
        np.random.default_rng(seed),
        make_anchors(64, 64, SPEC.strides),
        LossSettings(topk=topk, beta=2.0),
    )
    scores = torch.tensor(rng.random((2, 84, 3), np.float32))
    predicted = (
        anchors.points.repeat(1, 2)
        + torch.tensor(rng.uniform(1, 20, (2, 84, 4)) * (-1, -1, 1, 1)).float()
    )
    targets = targets_of(
        rng.integers(0, 2, count), rng.integers(0, 3, count), random_boxes(rng, count, 64, 40), 3
    )
    assigned = assign(scores, predicted, anchors, targets, settings)
    for image in range(2):
        own = targets.is_valid & (targets.image_index == image)
        wanted = plain_assignment(
            scores[image],
            predicted[image],
            anchors.points,
            targets.class_ids[own],
            targets.xyxy[own],
            settings,
        )
        torch.testing.assert_close(assigned.target_scores[image], wanted, atol=1e-5, rtol=1e-4)
    rows = assigned.weight > 0  # each names the box whose class its anchor learns
    learned = assigned.target_scores.flatten(0, 1)[assigned.anchor_index[rows]].argmax(dim=1)
    assert torch.equal(learned, targets.class_ids[assigned.gt_index[rows]])
    assert torch.equal(
        assigned.anchor_index[rows] // 84, targets.image_index[assigned.gt_index[rows]]
    )
    torch.testing.assert_close(assigned.weight.sum(), assigned.target_scores.sum())


@given(seeds, st.booleans())
def test_searching_around_neighbours_equals_searching_everywhere(monkeypatch, seed, reach):
    rng, anchors, settings = (
        np.random.default_rng(seed),
        make_anchors(512, 512, SPEC.strides),
        LossSettings(reach=reach, tiny=8),
    )
    scores = torch.tensor(rng.random((2, 5376, 3), np.float32))
    predicted = (
        anchors.points.repeat(1, 2)
        + torch.tensor(rng.uniform(1, 40, (2, 5376, 4)) * (-1, -1, 1, 1)).float()
    )
    xyxy = np.r_[
        random_boxes(rng, 40, 512, 30),
        random_boxes(rng, 10, 512, 500),
        np.float32([[5, 100, 505, 103]]),
    ]
    xyxy = xyxy[rng.integers(0, len(xyxy), 80)]  # with repeats, which tie
    targets, results = targets_of(rng.integers(0, 2, 80), rng.integers(0, 3, 80), xyxy, 3), []
    for neighbours in (3, 1000):
        monkeypatch.setattr(assigner, "GROUP_SIZE", neighbours)
        results.append(assign(scores, predicted, anchors, targets, settings).target_scores)
    assert results[0].any()
    torch.testing.assert_close(*results)


@given(st.floats(20, 620), st.floats(4, 20))
def test_a_long_thin_bar_gets_only_anchors_that_reach_its_ends(y, thickness):
    anchors, bar = (
        make_anchors(640, 640, SPEC.strides),
        torch.tensor([[10, y - thickness / 2, 630, y + thickness / 2]]),
    )
    assigned = assign(
        torch.full((1, 8400, 1), 0.5),
        bar.expand(1, 8400, 4),
        anchors,
        targets_of([0], [0], bar),
        LossSettings(reach=True),
    )
    assert set(anchors.strides[assigned.anchor_index[assigned.weight > 0], 0].tolist()) == {32}


@given(st.floats(20, 44), st.floats(20, 44))
def test_an_object_of_4_px_gets_weight_from_the_first_step(x, y):
    anchors, dot = make_anchors(64, 64, SPEC.strides), torch.tensor([[x - 2, y - 2, x + 2, y + 2]])
    first_boxes = decode_boxes(-0.5 * torch.arange(16).repeat(1, 84, 4), anchors)
    assigned = assign(
        torch.full((1, 84, 1), 1e-3),
        first_boxes,
        anchors,
        targets_of([0], [0], dot),
        LossSettings(tiny=8),
    )
    assert assigned.weight.sum() > 0.05 and not assigned.gt_index.any()


@pytest.mark.parametrize("padding", [0, 32])
def test_a_batch_without_objects_only_pushes_scores_down(padding):
    box, cls = torch.randn(2, 84, 64, requires_grad=True), torch.randn(2, 84, 3, requires_grad=True)
    nothing = targets_of(np.zeros(0, int), np.zeros(0, int), np.zeros((0, 4), np.float32), padding)
    DetectionLoss(SPEC)(
        HeadOutput(box, cls, make_anchors(64, 64, SPEC.strides)), nothing
    ).total.backward()
    assert not box.grad.any() and (cls.grad > 0).all()


def test_varifocal_weights():
    loss = classification_loss(torch.zeros(2), torch.tensor([0.8, 0.0]), varifocal=True)
    assert float(loss) == pytest.approx(math.log(2) * (0.8 + 0.75 * 0.5**2))


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory as Linux counts it")
def test_5000_boxes_in_one_image_all_learn_within_a_gigabyte():
    script = """
import resource, torch
from onelook.losses.assigner import Targets, TaskAlignedAssigner
from onelook.models.spec import SCALES, ModelSpec
from onelook.losses.settings import LossSettings
from onelook.models.head import make_anchors
SPEC = ModelSpec.scaled(SCALES["n"], "abc")
anchors = make_anchors(640, 640, SPEC.strides)
predicted = (anchors.points.repeat(1, 2) + torch.tensor([-3, -3, 3, 3])).expand(16, -1, -1)
zeros = torch.zeros(5000).long()
targets = Targets(zeros + 3, zeros, predicted[0, :5000], zeros == 0)
scores = torch.full((16, 8400, 80), 0.5)
before = resource.getrusage(0).ru_maxrss
assigned = TaskAlignedAssigner(SPEC, LossSettings())(scores, predicted, anchors, targets)
owners = assigned.gt_index[assigned.weight > 0].unique()
print(len(owners), resource.getrusage(0).ru_maxrss - before)
"""
    owners, kilobytes = map(int, subprocess.check_output([sys.executable, "-c", script]).split())
    assert owners == 5000 and kilobytes < 1e6
