"""The translation from PyTorch to ONNX gives PyTorch's answer, or refuses."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from onelook.backends.runtimes import import_onnxruntime
from onelook.backends.to_onnx.graph import Graph
from onelook.backends.to_onnx.tracing import trace

HANDLED = {
    "groups": nn.Conv2d(4, 6, 3, groups=2),
    "dilation": nn.Conv2d(4, 4, 3, padding=2, dilation=(2, 3)),
    "uneven convolution": nn.Conv2d(4, 4, (1, 3), stride=(2, 1), padding=(0, 2)),
    "no bias": nn.Conv2d(4, 4, 1, bias=False),
    "pool with its default stride": nn.MaxPool2d(2),
    "uneven pool": nn.MaxPool2d((3, 2), stride=(1, 3), padding=(1, 0), dilation=2),
    "upsampling factors": nn.Upsample(scale_factor=(3, 2)),
    "cat on the default dimension": lambda x: torch.cat([x, x + 1]),
    "cat on another dimension": lambda x: torch.cat((x, x * 2), 3),
    "chunk on the default dimension": lambda x: x.chunk(2)[1],
    "chunk by keywords": lambda x: x.chunk(chunks=3, dim=-1)[2],
    "a number on the left": lambda x: 1 - F.silu(x),
    "slices": lambda x: x[..., 1:-2] + x[..., 3:],
    "expectation": lambda x: (x.unflatten(-1, (-1, 3)).softmax(-1) * 2).softmax(dim=2).sum(dim=-1),
}

REFUSED = {
    "padding mode": nn.Conv2d(4, 4, 3, padding=1, padding_mode="reflect"),
    "padding by name": nn.Conv2d(4, 4, 3, padding="same"),
    "ceil mode": nn.MaxPool2d(3, ceil_mode=True),
    "pool indices": nn.MaxPool2d(2, return_indices=True),
    "bilinear upsampling": nn.Upsample(scale_factor=2, mode="bilinear"),
    "fractional upsampling": nn.Upsample(scale_factor=1.5),
    "upsampling to a size": nn.Upsample(size=8),
    "unfused batch norm": nn.BatchNorm2d(4),
    "unknown function": lambda x: x.tanh(),
    "unknown keyword": lambda x: x.sum(dim=1, keepdim=True),
    "in place": lambda x: F.silu(x, inplace=True),
    "slice with a step": lambda x: x[..., ::2],
    "slice of another dimension": lambda x: x[:, 1:],
    "size that varies": lambda x: x * x.shape[2],
    "unflatten of another dimension": lambda x: x.unflatten(1, (2, 2)),
}


def to_onnx(code, output_rank=4):
    graph = Graph()
    x = graph.input("x", np.float32, ("batch", 4, "height", 12))
    result = trace(graph, nn.Sequential(code) if isinstance(code, nn.Module) else code, x)
    graph.output("y", result, np.float32, [f"size{index}" for index in range(output_rank)])
    return graph.serialise({})


@pytest.mark.parametrize("name", HANDLED)
def test_handled(name):
    x = torch.randn(2, 4, 9, 12, generator=torch.Generator().manual_seed(0))
    expected = HANDLED[name](x).detach()
    session = import_onnxruntime().InferenceSession(to_onnx(HANDLED[name], expected.ndim))
    (found,) = session.run(None, {"x": x.numpy()})
    torch.testing.assert_close(torch.from_numpy(found), expected)


@pytest.mark.parametrize("name", REFUSED)
def test_refused(name):
    with pytest.raises(NotImplementedError, match="no ONNX translation"):
        to_onnx(REFUSED[name])
