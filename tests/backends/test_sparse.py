"""The default CPU backend against its twin in PyTorch."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from helpers import seeds
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from onelook.backends import sparse
from onelook.backends.choose import open_backend
from onelook.backends.pytorch import TorchBackend
from onelook.backends.to_onnx.sparse_graph import build_sparse_graph
from onelook.models.head import decode_boxes, make_anchors
from onelook.models.yolov8 import YOLOv8
from onelook.weights.files import load_model, save_model


@pytest.fixture(scope="module")
def images(photo):
    return np.array(Image.open(photo).resize((160, 96)))[None]


def assert_same_as_pytorch(path, images, engine, conf):
    (expected,) = TorchBackend(load_model(path), torch.device("cpu"))(images, conf)
    (found,) = open_backend(path, "cpu", engine, True)(images, conf)
    passes = found.scores.max(axis=1) > conf
    np.testing.assert_allclose(found.xyxy[passes], expected.xyxy, atol=0.01)
    np.testing.assert_allclose(found.scores[passes], expected.scores, atol=1e-4)
    return expected


@pytest.mark.parametrize("engine", ["openvino", "onnxruntime"])
@pytest.mark.parametrize("conf", [0.0, 0.02, 1.0])
def test_the_sparse_box_branch_equals_the_dense_one(weights, images, engine, conf):
    expected = assert_same_as_pytorch(weights, images, engine, conf)
    assert (len(expected.xyxy) > 0) == (conf < 1)


def test_the_spec_decides_reg_max_and_the_activation_in_sppf(weights, images, tmp_path):
    trained = load_model(weights)
    model = YOLOv8(replace(trained.spec, reg_max=5, sppf_activation=False))
    tensors = trained.state_dict()
    fitting = {name: tensors[name][: len(new)] for name, new in model.named_parameters()}
    model.load_state_dict(tensors | fitting)
    save_model(model, tmp_path / "a.safetensors")
    assert_same_as_pytorch(tmp_path / "a.safetensors", images, "onnxruntime", 0.0)


@given(seeds, st.sampled_from([1, 100, 1e4, 1e9]), st.sampled_from([2, 16]))
def test_numpy_decodes_boxes_as_the_model_does(seed, scale, reg_max):
    anchors = make_anchors(32, 64, (8, 16, 32))
    generator = torch.Generator().manual_seed(seed)
    logits = scale * torch.randn(len(anchors.points), 4 * reg_max, generator=generator)
    columns, rows = (anchors.points / anchors.strides).long().numpy().T
    strides = anchors.strides[:, 0].long().numpy()
    found = sparse.decode_boxes(logits.numpy(), columns, rows, strides)
    np.testing.assert_allclose(found, decode_boxes(logits, anchors), atol=1e-3)


def test_version_1_of_the_graph_keeps_its_inputs_and_outputs(weights):
    """Users' OpenVINO folders hold this graph."""
    graph = onnx.load_model_from_string(build_sparse_graph(load_model(weights))).graph
    assert sparse.EXPORTED_GRAPH.as_posix() == "onelook-1/model.xml"
    assert [entry.name for entry in graph.input] == ["image", "threshold"]
    expected = [f"{kind}{stride}" for stride in (8, 16, 32) for kind in ("anchors", "box", "class")]
    assert [entry.name for entry in graph.output] == expected


def test_a_convolution_that_it_cannot_rewrite_is_refused(weights):
    model = load_model(weights)
    model.head.box[1].second.conv.dilation = (2, 2)
    with pytest.raises(NotImplementedError, match="dilation"):
        build_sparse_graph(model)
