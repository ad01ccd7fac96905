"""A model's numbers as two flat tensors.

Gradient clipping, the optimizer and the EMA are then a few large operations, in place of a few
for each of some two hundred tensors.
"""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import torch
from torch import Tensor, nn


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


class FlatState:
    """Make the parameters views into `weights`, and batch norm's buffers into `statistics`.

    `weights` holds the groups in their order, with the hidden convolutions sorted by shape.
    """

    def __init__(self, model: nn.Module) -> None:
        groups = group_parameters(model)
        hidden = sorted(groups.hidden, key=_matrix_shape)
        self._parameters = hidden + groups.outputs + groups.scales + groups.biases
        self.weights = _flatten(self._parameters)
        self.statistics = _flatten(
            [value for value in model.buffers() if value.is_floating_point()]
        )

        self.hidden = slice(0, _count(hidden))
        self.not_hidden = slice(_count(hidden), None)
        self.convolutions = slice(0, _count(hidden + groups.outputs))
        self.biases = slice(len(self.weights) - _count(groups.biases), None)
        self._stack_shapes = [
            torch.Size([len(list(alike)), *shape])
            for shape, alike in groupby(hidden, _matrix_shape)
        ]

    def matrices(self, flat: Tensor) -> list[Tensor]:
        """View the hidden part of a tensor like `weights` as stacks of (count, outputs, inputs)."""
        parts = flat[self.hidden].split([shape.numel() for shape in self._stack_shapes])
        return [part.view(shape) for part, shape in zip(parts, self._stack_shapes, strict=True)]

    def gradient(self) -> Tensor:
        """Gather the parameters' gradients in the layout of `weights`."""
        parts = []
        for parameter in self._parameters:
            assert parameter.grad is not None, "every parameter takes part in the loss"
            parts.append(_in_memory_order(parameter.grad).flatten())
        return torch.cat(parts)


def _matrix_shape(weight: Tensor) -> tuple[int, int]:
    return len(weight), weight[0].numel()


def _count(parameters: Sequence[nn.Parameter]) -> int:
    return sum(parameter.numel() for parameter in parameters)


def _in_memory_order(tensor: Tensor) -> Tensor:
    """Convolution weights are kept channels-last, which is the faster layout."""
    return tensor.permute(0, 2, 3, 1) if tensor.ndim == 4 else tensor


def _flatten(tensors: Sequence[Tensor]) -> Tensor:
    """Copy the tensors into one, and make each a view into it."""
    flat = torch.cat([_in_memory_order(tensor.detach()).flatten() for tensor in tensors])
    parts = flat.split([tensor.numel() for tensor in tensors])
    for tensor, part in zip(tensors, parts, strict=True):
        view = part.view(_in_memory_order(tensor).shape)
        tensor.data = view.permute(0, 3, 1, 2) if view.ndim == 4 else view
    return flat
