import copy

import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from onelook.models.blocks import C2f
from onelook.training import winograd
from onelook.training.winograd import Convolution, WinogradConv2d, use_winograd


def assert_near(found, wanted):
    assert found.shape == wanted.shape
    assert (found - wanted).abs().max() <= 1e-4 * wanted.abs().max() + 1e-5


@given(*[st.integers(1, 5)] * 3, *[st.integers(1, 33)] * 2)
def test_outputs_and_gradients_are_those_of_a_direct_convolution(batch, inputs, outputs, h, w):
    torch.manual_seed(0)
    x = torch.randn(batch, inputs, h, w, requires_grad=True)
    weight = torch.randn(outputs, inputs, 3, 3, requires_grad=True)
    dy = torch.randn(batch, outputs, h, w)

    wanted = F.conv2d(x, weight, padding=1)
    found = Convolution.apply(x.permute(0, 2, 3, 1), weight).permute(0, 3, 1, 2)
    assert_near(found, wanted)
    gradients = [torch.autograd.grad(y, (x, weight), dy) for y in (found, wanted)]
    for pair in zip(*gradients, strict=True):
        assert_near(*pair)


def test_a_stage_learns_the_same_with_it(monkeypatch):
    monkeypatch.setattr(winograd, "TILES_PER_THREAD", 1)  # an image at a time
    torch.manual_seed(0)
    plain = C2f(16, 128, 2, shortcut=True).to(memory_format=torch.channels_last)
    fast = copy.deepcopy(plain)
    use_winograd(fast)
    assert sum(isinstance(layer, WinogradConv2d) for layer in fast.modules()) == 4

    x = torch.randn(3, 16, 30, 28).contiguous(memory_format=torch.channels_last)
    dy = torch.randn(3, 128, 30, 28)
    outputs = [stage(x) for stage in (fast, plain)]
    assert_near(*outputs)
    assert not torch.equal(*outputs)  # so the other algorithm did run
    for y in outputs:
        y.backward(dy)
    for ours, theirs in zip(fast.parameters(), plain.parameters(), strict=True):
        assert_near(ours.grad, theirs.grad)
