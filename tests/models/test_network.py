import numpy as np
import pytest
import torch

from onelook import load_model
from onelook.models.spec import SCALES, ModelSpec, Scale
from onelook.models.yolov8 import YOLOv8

PARAMETERS = {"n": 3_157_184, "s": 11_166_544, "m": 25_902_624, "l": 43_691_504, "x": 68_229_632}


@pytest.mark.parametrize("scale", SCALES)
def test_parameter_counts(scale):
    with torch.device("meta"):
        network = YOLOv8(ModelSpec.scaled(SCALES[scale], ["thing"] * 80))
    assert sum(value.numel() for value in network.parameters()) == PARAMETERS[scale]


@torch.no_grad()
def test_forward_matches_the_reference(shared, checkpoint):
    reference = np.load(shared / "reference/forward.npz")
    images = torch.from_numpy(reference["images"]).permute(0, 3, 1, 2) / 255
    network = load_model(checkpoint)
    for form in (network, network.fused()):
        output = form(images)
        outputs = {
            "box_logits": output.box_logits,
            "class_logits": output.class_logits,
            "xyxy": output.boxes(),
            "scores": output.scores(),
        }
        for name, output in outputs.items():
            assert np.abs(output.numpy() - reference[name]).max() < 1e-3, name


@pytest.mark.parametrize("block", ["c2f", "c3", "elan"])
def test_every_block_uses_all_its_weights(block):
    network = YOLOv8(ModelSpec.scaled(Scale(0.1, 0.5, 1.3), "abcde", block=block))
    box_logits, class_logits, *_ = network(torch.rand(2, 3, 64, 96))
    assert (box_logits.shape, class_logits.shape) == ((2, 126, 64), (2, 126, 5))
    (box_logits.square().sum() + class_logits.square().sum()).backward()
    assert all(value.grad.any() for value in network.parameters())


def test_other_classes_keep_the_rows_of_known_ones(weights):
    trained = load_model(weights)
    tuned = trained.with_classes(["Triangle", "new", "square", "newer"])
    assert tuned.spec.names == ("Triangle", "new", "square", "newer")
    for old, new in zip(trained.head.cls, tuned.head.cls, strict=True):
        assert torch.equal(new.logits.weight[[0, 2]], old.logits.weight[[2, 1]])
        assert len(new.logits.bias) == 4
