import numpy as np
import pytest
import torch

from onelook.models.head import decode_boxes, make_anchors
from onelook.models.spec import SCALES, Architecture
from onelook.models.yolov8 import YOLOv8
from onelook.weights.files import load_model

PARAMETERS = {"n": 3_157_184, "s": 11_166_544, "m": 25_902_624, "l": 43_691_504, "x": 68_229_632}


@pytest.mark.parametrize("scale", SCALES)
def test_parameter_counts(scale):
    with torch.device("meta"):
        network = YOLOv8(Architecture.scaled(*SCALES[scale], classes=80))
    assert sum(value.numel() for value in network.parameters()) == PARAMETERS[scale]


@torch.no_grad()
def test_forward_matches_the_reference(shared, checkpoint):
    reference = np.load(shared / "reference/forward.npz")
    images = torch.from_numpy(reference["images"]).permute(0, 3, 1, 2) / 255
    network = load_model(checkpoint).network
    for form in (network, network.folded()):
        box_logits, class_logits = form(images)
        xyxy = decode_boxes(box_logits, make_anchors(256, 320))
        outputs = {
            "box_logits": box_logits,
            "class_logits": class_logits,
            "xyxy": xyxy,
            "scores": class_logits.sigmoid(),
        }
        for name, output in outputs.items():
            assert np.abs(output.numpy() - reference[name]).max() < 1e-3, name


@pytest.mark.parametrize("block", ["c2f", "c3", "elan"])
def test_every_block_uses_all_its_weights(block):
    network = YOLOv8(Architecture.scaled(0.1, 0.5, 1.3, classes=5, block=block))
    box_logits, class_logits = network(torch.rand(2, 3, 64, 96))
    assert (box_logits.shape, class_logits.shape) == ((2, 126, 64), (2, 126, 5))
    (box_logits.square().sum() + class_logits.square().sum()).backward()
    assert all(value.grad.any() for value in network.parameters())
