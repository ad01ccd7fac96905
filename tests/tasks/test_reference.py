"""The three further heads, against the numbers that their reference checkpoints must give."""

import json

import hotcoco
import numpy as np
import pytest
import torch

import onelook
from onelook.losses.assigner import Targets
from onelook.losses.rotated_boxes import decode_rotated
from onelook.losses.settings import LossSettings
from onelook.models.head import HeadOutput, make_anchors
from onelook.models.spec import SCALES, ModelSpec
from onelook.models.yolov8 import YOLOv8
from onelook.structures import rotated_boxes
from onelook.structures.skeleton import Skeleton
from onelook.tasks import task_of
from onelook.tasks.pose import PoseTask
from onelook.tasks.rotated import RotatedTask
from onelook.tasks.segmentation import SegmentationTask

# the checkpoint -> its third branch's name in the reference, AP and AP50
CASES = {
    "potholes-n-seg": ("coefficients", 0.2024, 0.4470),
    "cattle-n-pose": ("keypoint_outputs", 0.5118, 0.9550),
    "ssdd-n-obb": ("angle_logits", 0.3936, 0.8501),
}
each_head = pytest.mark.parametrize("name", CASES)


@pytest.mark.parametrize(
    ("task", "classes", "parameters"),
    [
        (SegmentationTask(), 80, 3_409_952),
        (PoseTask(Skeleton.from_yolo([17, 3])), 1, 3_295_454),
        (RotatedTask(), 15, 3_085_424),
    ],
)
def test_parameter_counts(task, classes, parameters):
    spec = task.with_head(ModelSpec.scaled(SCALES["n"], [str(i) for i in range(classes)]))
    with torch.device("meta"):
        assert sum(value.numel() for value in YOLOv8(spec).parameters()) == parameters


@each_head
@torch.no_grad()
def test_outputs(shared, name):
    reference = np.load(shared / f"reference/{name}.npz")
    model = onelook.load_model(shared / f"reference/{name}.pt")
    output = model(torch.from_numpy(reference["images"]).permute(0, 3, 1, 2) / 255)
    _, decoded = task_of(model.spec).decode_anchors(
        torch, output.boxes(), output.extras, *output.anchors
    )
    found = {
        "box_logits": lambda: output.box_logits,
        "class_logits": lambda: output.class_logits,
        CASES[name][0]: lambda: output.extras,
        "prototypes": lambda: output.prototypes,
        "xyxy": output.boxes,
        "keypoints": lambda: decoded[:1],
        "xywhr": lambda: decode_rotated(output.box_logits, output.extras, output.anchors),
    }
    for key in found.keys() & reference.keys():
        assert np.abs(found[key]().numpy() - reference[key]).max() < 2e-3, key


def geometry_of(reference):
    """The loss's targets. A mask's points are the cells in its box, as the reference has them."""
    if "gt_xywhr" in reference:
        return (reference["gt_xywhr"],)
    if "gt_keypoints" in reference:
        points = reference["gt_keypoints"]
        return points[..., :2], points[..., 2] > 0, np.full(points.shape[:2], 1 / 18)
    count, rows, columns = reference["gt_masks"].shape
    cells = np.stack(np.meshgrid(np.arange(columns), np.arange(rows)), axis=-1).reshape(-1, 2)
    low, high = np.split(reference["gt_xyxy"][:, None] / 4, 2, axis=2)
    weights = ((cells >= low) & (cells < high)).all(axis=2) / (high - low).prod(axis=2)
    points = np.tile((cells + 0.5) * 4, (count, 1, 1))
    return points, reference["gt_masks"].reshape(count, -1), weights


@each_head
def test_loss_terms_and_gradients(shared, name):
    reference = dict(np.load(shared / f"reference/{name}.npz"))
    spec = onelook.load_model(shared / f"reference/{name}.pt").spec
    keys = ("box_logits", "class_logits", CASES[name][0])
    box, cls, extras = (torch.tensor(reference[key], requires_grad=True) for key in keys)
    prototypes = torch.tensor(reference["prototypes"]) if "prototypes" in reference else None
    anchors = make_anchors(*reference["images"].shape[1:3], spec.strides)

    def padded(values, dtype=torch.float32):
        values = torch.tensor(values).to(dtype)
        return torch.cat([values, values.new_zeros(5, *values.shape[1:])])

    count = len(reference["gt_image"])
    targets = Targets(
        padded(reference["gt_image"], torch.int64),
        padded(reference["gt_class"], torch.int64),
        padded(reference.get("gt_xyxy", np.zeros((count, 4)))),
        padded(np.ones(count), torch.bool),
        tuple(map(padded, geometry_of(reference))),
    )
    loss = task_of(spec).make_loss(spec, LossSettings())
    terms = torch.stack(loss(HeadOutput(box, cls, anchors, extras, prototypes), targets))
    terms.sum().backward()
    assert terms.tolist() == pytest.approx(reference["terms"].tolist(), abs=2e-4)
    for key, values in zip(keys, (box, cls, extras), strict=True):
        assert np.abs(values.grad.numpy() - reference[f"{key}_grad"]).max() < 1e-4, key


@each_head
@pytest.mark.parametrize("engine", ["openvino", "torch"])
def test_detections(shared, name, engine):
    wanted_by_image = json.loads((shared / f"reference/{name}.json").read_text())
    detector = onelook.Detector(shared / f"reference/{name}.pt", engine=engine, precision="float32")
    for file, wanted in wanted_by_image.items():
        found = detector.predict(next((shared / "datasets" / name.split("-")[0]).rglob(file)))
        assert found.scores.tolist() == pytest.approx([w["score"] for w in wanted], abs=2e-3)
        for row, entry in enumerate(wanted):
            if "mask" in entry:
                mask = hotcoco.mask.decode(entry["mask"]).astype(bool)
                assert (mask & found.masks[row]).sum() / (mask | found.masks[row]).sum() > 0.98
            elif "keypoints" in entry:
                assert np.abs(found.keypoints[row] - entry["keypoints"]).max() < 0.3
            else:
                corners = rotated_boxes.corners(np.array([entry["xywhr"]]))[0]
                assert np.abs(found.corners[row] - corners).max() < 0.7


@each_head
def test_ap(shared, name):
    detector = onelook.Detector(shared / f"reference/{name}.pt", precision="float32")
    evaluation = detector.evaluate(shared / "datasets" / name.split("-")[0])
    assert [evaluation.ap, evaluation.ap50] == pytest.approx(CASES[name][1:], abs=0.002)
