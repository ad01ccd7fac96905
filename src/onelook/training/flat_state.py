"""A model's numbers as two flat tensors.

Gradient clipping, the optimizer and the EMA are then a few large operations, in place of a few
for each of some two hundred tensors.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import torch
from torch import Tensor, nn

from onelook.backends.devices import memory_format

ALIGNMENT = 64  # floats, which is 256 bytes: what cuDNN expects of a tensor's start


class ParameterGroups(NamedTuple):
    hidden: list[nn.Parameter]  # weights of the convolutions that feed batch norm
    outputs: list[nn.Parameter]  # other weight matrices, such as the head's last convolutions
    scales: list[nn.Parameter]  # of batch norm
    biases: list[nn.Parameter]


def group_parameters(model: nn.Module) -> ParameterGroups:
    """Sort every trainable parameter into one group, by its role in its layer."""
    groups = ParameterGroups([], [], [], [])
    for layer in model.modules():
        bias = getattr(layer, "bias", None)
        for parameter in layer.parameters(recurse=False):
            if not parameter.requires_grad:
                continue
            if parameter is bias:
                groups.biases.append(parameter)
            elif parameter.ndim < 2:
                groups.scales.append(parameter)
            elif isinstance(layer, nn.Conv2d) and bias is None:
                groups.hidden.append(parameter)
            else:
                groups.outputs.append(parameter)
    return groups


@dataclass(frozen=True)
class Layout:
    """Where some tensors lie in a flat one. Each starts at an aligned place; gaps hold zeros."""

    shapes: Sequence[torch.Size]

    @classmethod
    def of(cls, tensors: Sequence[Tensor]) -> "Layout":
        return cls([tensor.shape for tensor in tensors])

    @property
    def length(self) -> int:
        return sum(_aligned(shape.numel()) for shape in self.shapes)

    def views(self, flat: Tensor) -> list[Tensor]:
        """View a flat tensor as the single ones, with convolutions in the device's own layout."""
        is_channels_last = memory_format(flat.device) == torch.channels_last
        slots = flat.split([_aligned(shape.numel()) for shape in self.shapes])
        return [
            _shaped(slot[: shape.numel()], shape, is_channels_last)
            for slot, shape in zip(slots, self.shapes, strict=True)
        ]

    def pack(self, flat: Tensor) -> Tensor:
        """Copy the numbers as they are saved: without gaps, and channels-last on every device."""
        if not self.shapes:
            return flat.clone()
        return torch.cat([_channels_last(view).flatten() for view in self.views(flat)])

    def unpack(self, packed: Tensor, into: Tensor) -> None:
        if not self.shapes:
            into.copy_(packed)
            return
        parts = packed.split([shape.numel() for shape in self.shapes])
        for view, part in zip(self.views(into), parts, strict=True):
            view.copy_(_shaped(part, view.shape, is_channels_last=True))


ONE_NUMBER = Layout(())


class FlatState:
    """Make the parameters views into `weights`, and batch norm's buffers into `statistics`.

    `weights` holds the groups in their order, with the hidden convolutions sorted by shape.
    """

    def __init__(self, model: nn.Module) -> None:
        groups = group_parameters(model)
        hidden = sorted(groups.hidden, key=_matrix_shape)
        not_hidden = groups.outputs + groups.scales + groups.biases
        buffers = [value for value in model.buffers() if value.is_floating_point()]
        self._parameters = hidden + not_hidden
        self.layout = Layout.of(self._parameters)
        self.adam_layout = Layout.of(not_hidden)
        self.statistics_layout = Layout.of(buffers)
        self.weights = _flatten(self._parameters)
        self.statistics = _flatten(buffers)
        self._gradient = torch.zeros_like(self.weights)
        self._gradient_views = self.layout.views(self._gradient)

        self.hidden = slice(0, Layout.of(hidden).length)
        self.not_hidden = slice(self.hidden.stop, None)
        self.convolutions = slice(0, Layout.of(hidden + groups.outputs).length)
        self.biases = slice(len(self.weights) - Layout.of(groups.biases).length, None)
        self._stacks = [
            (len(list(alike)), shape) for shape, alike in groupby(hidden, _matrix_shape)
        ]

    def matrices(self, flat: Tensor) -> list[Tensor]:
        """View the hidden part of a tensor like `weights` as stacks of (count, outputs, inputs)."""
        lengths = [count * _aligned(shape.numel()) for count, shape in self._stacks]
        return [
            part.view(count, -1)[:, : shape.numel()].unflatten(1, shape)
            for part, (count, shape) in zip(
                flat[self.hidden].split(lengths), self._stacks, strict=True
            )
        ]

    def gradient(self) -> Tensor:
        """Gather the parameters' gradients in the layout of `weights`, until the next call."""
        gradients = []
        for parameter in self._parameters:
            assert parameter.grad is not None, "every parameter takes part in the loss"
            gradients.append(parameter.grad)
        torch._foreach_copy_(self._gradient_views, gradients)
        return self._gradient


def _matrix_shape(weight: Tensor) -> torch.Size:
    return torch.Size([len(weight), weight[0].numel()])


def _aligned(length: int) -> int:
    return -(-length // ALIGNMENT) * ALIGNMENT


def _channels_last(tensor: Tensor) -> Tensor:
    return tensor.permute(0, 2, 3, 1) if tensor.ndim == 4 else tensor


def _shaped(numbers: Tensor, shape: torch.Size, is_channels_last: bool) -> Tensor:
    if len(shape) == 4 and is_channels_last:
        outputs, inputs, height, width = shape
        return numbers.view(outputs, height, width, inputs).permute(0, 3, 1, 2)
    return numbers.view(shape)


def _flatten(tensors: Sequence[Tensor]) -> Tensor:
    """Copy the tensors into one, and make each a view into it."""
    layout = Layout.of(tensors)
    flat = tensors[0].new_zeros(layout.length)
    for tensor, view in zip(tensors, layout.views(flat), strict=True):
        tensor.data = view.copy_(tensor.detach())
    return flat
