"""A network's numbers as two flat tensors, so that clipping, the optimiser and the EMA are a few large operations."""

from collections.abc import Sequence
from itertools import groupby

import torch
from torch import Tensor, nn

from onelook.models.yolov8 import YOLOv8


class FlatState:
    """After this, every trainable parameter is a view into `weights`, and batch norm's statistics into `statistics`.

    `weights` holds the hidden convolutions, grouped by shape; then the head's last convolutions and batch
    norm's scales; then all biases.
    """

    def __init__(self, network: YOLOv8) -> None:
        named = {name: value for name, value in network.named_parameters() if value.requires_grad}
        hidden = sorted(
            (value for name, value in named.items() if name.endswith("conv.weight")),
            key=_matrix_shape,
        )
        logits = [value for name, value in named.items() if name.endswith("logits.weight")]
        scales = [value for name, value in named.items() if name.endswith("norm.weight")]
        biases = [value for name, value in named.items() if name.endswith("bias")]
        self.parameters = hidden + logits + scales + biases
        self.weights = _flatten(self.parameters)
        self.statistics = _flatten(
            [value for value in network.buffers() if value.is_floating_point()]
        )

        self.hidden = slice(0, _count(hidden))
        self.convolutions = slice(0, _count(hidden + logits))
        self.biases = slice(len(self.weights) - _count(biases), None)
        self._stacks = [
            (len(list(group)), *shape) for shape, group in groupby(hidden, key=_matrix_shape)
        ]

    def matrices(self, flat: Tensor) -> list[Tensor]:
        """The hidden part of a tensor laid out like `weights`, as (count, outputs, inputs) stacks of views."""
        parts = flat[self.hidden].split(
            [count * outputs * inputs for count, outputs, inputs in self._stacks]
        )
        return [part.view(shape) for part, shape in zip(parts, self._stacks, strict=True)]

    def gradient(self) -> Tensor:
        """Laid out like `weights`."""
        return torch.cat(
            [
                _in_memory_order(value.grad).flatten()
                for value in self.parameters
                if value.grad is not None
            ]
        )


def _matrix_shape(weight: Tensor) -> tuple[int, int]:
    return len(weight), weight[0].numel()


def _count(parameters: Sequence[nn.Parameter]) -> int:
    return sum(value.numel() for value in parameters)


def _in_memory_order(tensor: Tensor) -> Tensor:
    """Convolution weights are kept channels-last."""
    return tensor.permute(0, 2, 3, 1) if tensor.ndim == 4 else tensor


def _flatten(tensors: Sequence[Tensor]) -> Tensor:
    flat = torch.cat([_in_memory_order(tensor.detach()).flatten() for tensor in tensors])
    for tensor, part in zip(
        tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True
    ):
        view = part.view(_in_memory_order(tensor).shape)
        tensor.data = view.permute(0, 3, 1, 2) if view.ndim == 4 else view
    return flat
