"""On a GPU these run the kernels. Elsewhere they run Triton's interpreter."""

import copy
import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn

pytest.importorskip("triton")

from onelook import Detector
from onelook.backends.kernels.convolution import conv_silu
from onelook.backends.kernels.fusion import fuse_for_prediction, fuse_for_training
from onelook.models.blocks import SPPF, C2f, Conv

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
TOLERANCE = 1e-2 if DEVICE == "cuda" else 1e-4  # a GPU multiplies in TF32
CLOSE = {"atol": TOLERANCE, "rtol": TOLERANCE}


def channels_last(*shape):
    return torch.randn(shape, device=DEVICE).contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize(
    ("inputs", "outputs", "kernel", "stride"), [(3, 16, 3, 2), (24, 24, 3, 1), (40, 80, 1, 1)]
)
def test_convolution(inputs, outputs, kernel, stride):
    torch.manual_seed(0)
    x = channels_last(2, 2 * inputs, 7, 10)[:, inputs:]  # half of a wider tensor, as in C2f
    weight = channels_last(outputs, inputs, kernel, kernel) / 8
    bias = torch.randn(outputs, device=DEVICE)
    expected = F.silu(F.conv2d(x, weight, bias, stride, kernel // 2))
    shortcut = None
    if inputs == outputs:
        shortcut = x
        expected += x
    torch.testing.assert_close(conv_silu(x, weight, bias, stride, shortcut), expected, **CLOSE)


@torch.no_grad()
def test_fused_blocks_predict_the_same():
    blocks = nn.Sequential(C2f(8, 16, 2, shortcut=True), SPPF(16, activation=False))
    blocks = blocks.to(DEVICE).eval()
    x = channels_last(1, 8, 6, 6)
    expected = blocks(x)
    for module in list(blocks.modules()):
        if isinstance(module, Conv):
            module.fuse()
    fuse_for_prediction(blocks)
    torch.testing.assert_close(blocks(x), expected, **CLOSE)


@pytest.mark.parametrize("activation", [True, False])
def test_norm_and_silu_forward_backward_and_statistics(activation):
    torch.manual_seed(0)
    plain = Conv(5, 40, 3, activation=activation).to(DEVICE)
    for parameter in plain.norm.parameters():
        parameter.data.normal_()
    fused = copy.deepcopy(plain)
    fuse_for_training(fused)

    x = channels_last(3, 5, 9, 7)
    grad_output = channels_last(3, 40, 9, 7)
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
from onelook.backends.kernels.convolution import conv_silu_kernel
from onelook.backends.kernels.norm import norm_silu_kernel

def build(kernel, pointers, constants):
    names = [name for name in kernel.arg_names if name.isupper()]
    signature = dict.fromkeys(kernel.arg_names, "i32") | dict.fromkeys(names, "constexpr")
    source = ASTSource(kernel, signature | pointers, dict(zip(names, constants, strict=True)))
    print(len(triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["cubin"]))

halves = dict.fromkeys("x weight bias shortcut out".split(), "*fp16")
build(conv_silu_kernel, halves, (64, 64, 3, 1, True, 64, 64, 32))
halves = dict.fromkeys("x grad_output out".split(), "*bf16")
floats = dict.fromkeys("sums means inverse_stds weights biases".split(), "*fp32")
for mode in range(3):
    build(norm_silu_kernel, halves | floats, (64, mode, 128, 32))
"""
    env = {**os.environ, "TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    sizes = subprocess.check_output([sys.executable, "-c", script], env=env).split()
    assert len(sizes) == 4 and min(map(int, sizes)) > 1000


@pytest.mark.skipif(DEVICE != "cuda", reason="needs an NVIDIA GPU")
@pytest.mark.parametrize("engine", ["torch", "cuda", "triton"])
def test_gpu_engines_keep_the_reference_ap(checkpoint, bccd, engine):
    assert Detector(checkpoint, device="cuda", engine=engine).evaluate(bccd).ap == pytest.approx(
        0.5906, abs=0.003
    )
