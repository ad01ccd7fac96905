"""Muon, and the published SGD. Rates arrive as tensors and nothing branches on them, so a step can be replayed."""

from typing import NamedTuple

import torch
from torch import Tensor

from onelook.training.state import FlatState

MAX_GRADIENT_NORM = 10.0


class Rates(NamedTuple):
    """What the schedule says for one step; each is a 0-dimensional tensor."""

    lr: Tensor
    bias_lr: Tensor
    momentum: Tensor
    update: Tensor  # 1 when the weights move in this step, 0 while gradients only accumulate
    ema: Tensor  # the share of the new weights in their moving average


class Muon:
    """Muon (Jordan et al., 2024) for the hidden convolutions, and Adam for the rest.

    A convolution's gradient is dominated by a few directions. Muon sets all its singular values to about 1,
    so that the rare directions are learned as fast as the common ones.
    """

    def __init__(self, state: FlatState, weight_decay: float, dtype: torch.dtype) -> None:
        self._state, self._weight_decay = state, weight_decay
        self._dtype = torch.bfloat16 if dtype == torch.bfloat16 else torch.float32
        self.memory = {
            "momentum": torch.zeros_like(state.weights),
            "variance": torch.zeros_like(state.weights[state.hidden.stop :]),
            "steps": state.weights.new_zeros(()),
        }

    def step(self, gradient: Tensor, rates: Rates) -> None:
        state, hidden, rest = self._state, self._state.hidden, slice(self._state.hidden.stop, None)
        gradient = _clipped(gradient)
        momentum = self.memory["momentum"].lerp_(gradient, 1 - rates.momentum)

        update = gradient[hidden].lerp_(momentum[hidden], rates.momentum)  # Nesterov
        for stack in state.matrices(update):
            # An RMS of 0.2 is about what Adam's updates have, so that both can share one rate.
            stack.copy_(orthogonalise(stack.to(self._dtype))).mul_(
                0.2 * max(stack.shape[1:]) ** 0.5
            )
        state.weights[hidden].addcmul_(
            update.add_(state.weights[hidden], alpha=self._weight_decay), -rates.lr
        )

        steps = self.memory["steps"].add_(1)
        variance = self.memory["variance"].lerp_(gradient[rest].square(), 0.01) / (1 - 0.99**steps)
        adam = momentum[rest] / (1 - rates.momentum**steps) / (variance.sqrt() + 1e-8)
        state.weights[rest].addcmul_(adam, -rates.lr)


def orthogonalise(matrices: Tensor) -> Tensor:
    """(N, rows, columns) with every singular value brought near 1, by five Newton-Schulz steps."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT  # the smaller Gram matrix is cheaper
    x = matrices / (torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(
            x, torch.baddbmm(gram, gram, gram, beta=-4.7750, alpha=2.0315), x, beta=3.4445
        )
    return x


class Sgd:
    """Nesterov momentum on gradients that are summed over the images of several batches."""

    def __init__(self, state: FlatState, weight_decay: float, batch: int) -> None:
        self._state, self._weight_decay, self._batch = state, weight_decay, batch
        self.memory = {
            "momentum": torch.zeros_like(state.weights),
            "sum": torch.zeros_like(state.weights),
        }

    def step(self, gradient: Tensor, rates: Rates) -> None:
        state, total, momentum = self._state, self.memory["sum"], self.memory["momentum"]
        gradient = _clipped(total.add_(gradient, alpha=self._batch))
        gradient[state.convolutions].add_(
            state.weights[state.convolutions], alpha=self._weight_decay
        )
        momentum.lerp_(momentum * rates.momentum + gradient, rates.update)
        update = (gradient + momentum * rates.momentum) * rates.update
        update[: state.biases.start] *= rates.lr
        update[state.biases] *= rates.bias_lr
        state.weights.sub_(update)
        total.mul_(1 - rates.update)


def _clipped(gradient: Tensor) -> Tensor:
    return gradient * (MAX_GRADIENT_NORM / torch.linalg.vector_norm(gradient)).clamp(max=1)
