"""On a GPU these run the kernels. Elsewhere they run Triton's interpreter."""

import copy
import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F

pytest.importorskip("triton")

from onelook import Detector
from onelook.backends.kernels.convolution import conv_silu
from onelook.backends.kernels.fusion import fuse_for_prediction, fuse_for_training
from onelook.models.blocks import C2f, Conv

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CLOSE = (
    {"atol": 1e-2, "rtol": 1e-2} if DEVICE == "cuda" else {"atol": 1e-4, "rtol": 1e-4}
)  # a GPU multiplies in TF32


def channels_last(*shape):
    return torch.randn(shape, device=DEVICE).contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize(
    ("inputs", "outputs", "kernel", "stride"), [(3, 16, 3, 2), (24, 24, 3, 1), (40, 80, 1, 1)]
)
def test_convolution(inputs, outputs, kernel, stride):
    torch.manual_seed(0)
    x = channels_last(2, 2 * inputs, 7, 10)[:, inputs:]  # half of a wider tensor, as in C2f
    weight, bias = (
        channels_last(outputs, inputs, kernel, kernel) / 8,
        torch.randn(outputs, device=DEVICE),
    )
    shortcut = x if inputs == outputs else None
    wanted = F.silu(F.conv2d(x, weight, bias, stride, kernel // 2)) + (
        0 if shortcut is None else shortcut
    )
    torch.testing.assert_close(conv_silu(x, weight, bias, stride, shortcut), wanted, **CLOSE)


@torch.no_grad()
def test_a_fused_stage_predicts_the_same():
    stage, x = C2f(8, 16, 2, shortcut=True).to(DEVICE).eval(), channels_last(1, 8, 6, 6)
    wanted = stage(x)
    for module in [module for module in stage.modules() if isinstance(module, Conv)]:
        module.fold()
    fuse_for_prediction(stage)
    torch.testing.assert_close(stage(x), wanted, **CLOSE)


def test_norm_and_silu_forward_backward_and_statistics():
    torch.manual_seed(0)
    plain, x, upstream = (
        Conv(5, 40, 3).to(DEVICE),
        channels_last(3, 5, 9, 7),
        channels_last(3, 40, 9, 7),
    )
    for value in plain.norm.parameters():
        value.data.normal_()
    fused = copy.deepcopy(plain)
    fuse_for_training(fused)
    results = []
    for block in (plain, fused):
        output = block(x)
        output.backward(upstream)
        results.append(
            [
                output,
                block.norm.running_mean,
                block.norm.running_var,
                *(p.grad for p in block.parameters()),
            ]
        )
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
    signature = {name: "constexpr" if name in names else pointers.get(name, "i32") for name in kernel.arg_names}
    source = ASTSource(kernel, signature, dict(zip(names, constants, strict=True)))
    print(len(triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["cubin"]))

build(conv_silu_kernel, dict.fromkeys("x weight bias shortcut out".split(), "*fp16"), (64, 64, 3, 1, True, 64, 64, 32))
for mode in range(3):
    floats = dict.fromkeys("sums mean inverse_std scale shift".split(), "*fp32")
    build(norm_silu_kernel, dict.fromkeys("x upstream out".split(), "*bf16") | floats, (64, mode, 128, 32))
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
