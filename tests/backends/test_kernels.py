"""On a GPU these run the kernels. Elsewhere they run Triton's interpreter."""

import copy
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import seeds
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

pytest.importorskip("triton")

from onelook import Detector, load_dataset, load_model
from onelook.backends.kernels.convolution import convolve
from onelook.backends.kernels.fusion import fuse_for_prediction, fuse_for_training
from onelook.backends.pytorch import AllAnchors, TorchBackend, select_candidates
from onelook.backends.triton import TritonBackend, suppress
from onelook.inference.nms import NmsSettings, non_max_suppression
from onelook.models.blocks import Conv
from onelook.models.spec import ModelSpec, Scale
from onelook.models.yolov8 import YOLOv8

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CLOSE = {"atol": 1e-3, "rtol": 1e-3}


@pytest.fixture(autouse=True, scope="module")
def exact_convolutions():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def channels_last(*shape):
    return torch.randn(shape, device=DEVICE).contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize(
    ("inputs", "outputs", "kernel", "stride"), [(3, 16, 3, 2), (24, 24, 3, 1), (48, 80, 1, 1)]
)
@torch.no_grad()
def test_convolution(inputs, outputs, kernel, stride):
    torch.manual_seed(0)
    x = channels_last(2, 2 * inputs, 7, 10)[:, inputs:]  # half of a wider tensor, as in C2f
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, device=DEVICE)
    shortcut = x if inputs == outputs else None
    expected = F.silu(conv(x)) + (0 if shortcut is None else shortcut)
    torch.testing.assert_close(convolve(x, conv, True, shortcut), expected, **CLOSE)


@pytest.mark.parametrize("block", ["c2f", "c3", "elan"])
@torch.no_grad()
def test_a_fused_network_predicts_the_same(block):
    torch.manual_seed(0)
    spec = replace(ModelSpec.scaled(Scale(0.06, 0.3, 1), "abc", imgsz=32), block=block)
    model = YOLOv8(replace(spec, box_width=16)).to(DEVICE)
    images = channels_last(4, 3, 32, 64)
    for _ in range(200):  # fits batch norm's statistics, without which the signal dies away
        model(images)
    model = model.fused()
    expected = model(images[:1])
    fuse_for_training(model)  # as a model is that validates during a run
    fuse_for_prediction(model)
    torch.testing.assert_close(model(images[:1])[:3], expected[:3], **CLOSE)


@given(seeds, st.sampled_from([1, 5, 100]), st.sampled_from([None, [0, 2]]))
@settings(max_examples=10)
def test_nms_on_the_device_keeps_what_the_host_keeps(seed, limit, classes):
    generator = torch.Generator().manual_seed(seed)
    corners = torch.randint(0, 12, (3, 30, 2), generator=generator).float()
    sides = torch.randint(4, 12, (3, 30, 2), generator=generator)
    scores = torch.randint(0, 8, (3, 30, 3), generator=generator) / 8  # with ties
    scores[1] = 0
    columns = (torch.cat([corners, corners + sides], dim=2), scores, corners)
    anchors = AllAnchors(*(column.to(DEVICE) for column in columns), None)
    nms = NmsSettings(0.3, 0.4321, classes and np.array(classes), max_per_class=limit)

    def detections(candidates, kept):
        rows = kept.anchors
        return np.c_[candidates.xyxy[rows], candidates.extras[rows], kept.class_ids, kept.scores]

    results = suppress(anchors, nms.conf, nms.iou, nms.classes, limit)
    for result, candidates in zip(results, select_candidates(anchors, nms.conf), strict=True):
        expected = detections(candidates, non_max_suppression(candidates, nms))
        assert np.array_equal(detections(*result), expected)


def test_the_triton_engine_evaluates_as_the_torch_engine(weights, shapes):
    dataset = load_dataset(shapes)
    dataset = replace(dataset, splits={"val": dataset.split("val")[:2]})
    results = []
    for backend in (TorchBackend, TritonBackend):
        network = backend(load_model(weights), torch.device(DEVICE), torch.float32)
        results.append(Detector(network, imgsz=64).evaluate(dataset))
    plain, fused = results
    assert plain.ap > 0.1 and fused.ap == pytest.approx(plain.ap, abs=0.002)


@pytest.mark.parametrize(("channels", "activation"), [(40, True), (64, True), (8, False)])
def test_norm_and_silu_forward_backward_and_statistics(channels, activation, monkeypatch):
    monkeypatch.setattr("onelook.backends.kernels.norm.MAX_PROGRAMS", 4)  # so that each loops
    torch.manual_seed(0)
    plain = Conv(5, channels, 3, activation=activation).to(DEVICE)
    for parameter in plain.norm.parameters():
        parameter.data.normal_()
    fused = copy.deepcopy(plain)
    fuse_for_training(fused)

    x = channels_last(3, 5, 9, 7)
    grad_output = channels_last(3, 2 * channels, 9, 7)[:, channels:]
    results = []
    for block in (plain, fused):
        output = block(x)
        output.backward(grad_output)
        gradients = [parameter.grad for parameter in block.parameters()]
        results.append([output, block.norm.running_mean, block.norm.running_var, *gradients])
    torch.testing.assert_close(*results, **CLOSE)


def test_the_kernels_compile_for_sm_90(tmp_path):
    script = """
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from onelook.augment.render_triton import render_kernel
from onelook.backends.kernels import convolution, norm, suppression

def build(kernel, constants, **types):
    names = [name for name in kernel.arg_names if name.isupper()]
    signature = dict.fromkeys(kernel.arg_names, "i32") | dict.fromkeys(names, "constexpr")
    for kind, arguments in types.items():
        kind = "fp32" if kind == "number" else f"*{kind}"
        signature |= {name: kind for name in arguments.split() if name in signature}
    source = ASTSource(kernel, signature, dict(zip(names, constants, strict=True)))
    print(len(triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["cubin"]))

build(convolution.convolution_kernel, (3, 32, 32, 32), fp16="x weight bias shortcut out")
build(suppression.nms_kernel, (128,), fp32="xyxy", i64="group_ends group_sizes", i1="is_kept",
      number="max_iou")
build(render_kernel, (True, True, 256), u8="pixels", i64="images", i1="pasted", bf16="out",
      fp32="origins mosaic_centres to_canvas blend hsv pixel_centres")
types = {"bf16": "x out grad_output grad_x", "number": "momentum eps", "fp32":
         "moments statistics running_mean running_var weights biases shares parameter_gradients"}
build(norm.statistics_kernel, (1024,), **types)
for name in ("moments", "forward", "parameter_gradients", "input_gradient"):
    build(getattr(norm, f"{name}_kernel"), (32, 32), **types)
"""
    env = {**os.environ, "TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    sizes = subprocess.check_output([sys.executable, "-c", script], env=env).split()
    assert len(sizes) == 8 and min(map(int, sizes)) > 1000


@pytest.mark.skipif(DEVICE != "cuda", reason="needs an NVIDIA GPU")
@pytest.mark.parametrize("engine", ["torch", "cuda", "triton"])
def test_gpu_engines_keep_the_reference_ap(checkpoint, bccd, engine):
    assert Detector(checkpoint, device="cuda", engine=engine).evaluate(bccd).ap == pytest.approx(
        0.5906, abs=0.003
    )
