"""Muon, and the published SGD. Nothing branches on a tensor's value, so a step can be replayed."""

from functools import reduce

import torch
from torch import Tensor

from onelook.training.flat_state import ONE_NUMBER, FlatState
from onelook.training.schedule import Rates

MAX_GRADIENT_NORM = 10.0
ADAM_BETA2 = 0.99
# A wider layer is orthogonalised in blocks of its outputs. That is as accurate, and far less work.
MAX_BLOCK_ROWS = 128

# Each step turns a singular value s into a s + b s^3 + c s^5. These (a, b, c) are the minimax fits
# to 1, one step after the other, that bring all values from 0.015 up to within 0.17 of it.
NEWTON_SCHULZ_STEPS = (
    (7.8251, -22.1987, 16.0329),
    (3.3874, -2.4923, 0.4948),
    (2.3835, -1.7173, 0.4118),
)


class Muon:
    """Muon (Jordan et al., 2024) for the hidden convolutions, and Adam for the rest.

    A convolution's gradient is dominated by a few directions. Muon sets all its singular values to
    about 1, so that the rare directions are learned as fast as the common ones.
    """

    def __init__(self, flat: FlatState, weight_decay: float, dtype: torch.dtype) -> None:
        self._flat = flat
        self._weight_decay = weight_decay
        self._dtype = torch.bfloat16 if dtype == torch.bfloat16 else torch.float32
        self.state = {
            "momentum": torch.zeros_like(flat.weights),
            "variance": torch.zeros_like(flat.weights[flat.not_hidden]),
            "steps": flat.weights.new_zeros(()),
        }
        self.layouts = {"momentum": flat.layout, "variance": flat.adam_layout, "steps": ONE_NUMBER}

    def step(self, gradient: Tensor, rates: Rates) -> None:
        gradient.mul_(clip_factor(gradient))
        self.state["momentum"].lerp_(gradient, 1 - rates.momentum)
        self._muon_step(gradient[self._flat.hidden], rates)
        self._adam_step(gradient[self._flat.not_hidden], rates)

    def _muon_step(self, gradient: Tensor, rates: Rates) -> None:
        weights = self._flat.weights[self._flat.hidden]
        momentum = self.state["momentum"][self._flat.hidden]
        update = gradient.lerp_(momentum, rates.momentum)  # Nesterov
        for matrices in self._flat.matrices(update):
            _, rows, columns = matrices.shape
            blocks = matrices.to(self._dtype).reshape(-1, block_rows(rows, columns), columns)
            matrices.copy_(orthogonalise(blocks).reshape(matrices.shape))
            # An RMS of 0.2 is about what Adam's updates have, so both can share a learning rate.
            matrices.mul_(0.2 * max(rows, columns) ** 0.5)
        update.add_(weights, alpha=self._weight_decay)
        weights.addcmul_(update, -rates.lr)

    def _adam_step(self, gradient: Tensor, rates: Rates) -> None:
        weights = self._flat.weights[self._flat.not_hidden]
        steps = self.state["steps"].add_(1)
        self.state["variance"].lerp_(gradient.square(), 1 - ADAM_BETA2)
        # Both averages started at 0, and are corrected for that.
        momentum = self.state["momentum"][self._flat.not_hidden] / (1 - rates.momentum**steps)
        variance = self.state["variance"] / (1 - ADAM_BETA2**steps)
        weights.addcmul_(momentum / (variance.sqrt() + 1e-8), -rates.bias_lr)


def block_rows(rows: int, columns: int) -> int:
    """Choose the height of a matrix's equal blocks. A tall one stays whole, to keep its RMS."""
    if rows <= MAX_BLOCK_ROWS or rows > columns:
        return rows
    heights = range(MAX_BLOCK_ROWS, MAX_BLOCK_ROWS // 2, -1)
    return next((height for height in heights if rows % height == 0), rows)


def orthogonalise(matrices: Tensor) -> Tensor:
    """Bring the singular values of (N, rows, columns) matrices near 1, by Newton-Schulz steps."""
    _, rows, columns = matrices.shape
    if rows > columns:
        return orthogonalise(matrices.mT).mT  # the smaller Gram matrix is cheaper
    # The Gram matrix's norm bounds the square of the largest singular value, which has to be 1.
    # The added term takes over where a gradient is so small that the norm underflows.
    gram = matrices @ matrices.mT
    bound = 1.01 * torch.linalg.matrix_norm(gram.float(), keepdim=True) + 1e-14
    x = matrices * bound.rsqrt().to(matrices.dtype)
    gram = gram * bound.reciprocal().to(matrices.dtype)
    if matrices.dtype == torch.float32 and columns >= 2 * rows:
        return _all_steps_in_one(gram) @ x
    for step, (a, b, c) in enumerate(NEWTON_SCHULZ_STEPS):
        if step:
            gram = x @ x.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        x = torch.baddbmm(x, polynomial, x, beta=a)
    return x


def _all_steps_in_one(gram: Tensor) -> Tensor:
    """Multiply the steps' (N, rows, rows) factors together, which needs only the Gram matrix.

    For wide matrices that halves the work. It squares their singular values, though, and bfloat16
    would lose the small ones.
    """
    factors: list[Tensor] = []
    for a, b, c in NEWTON_SCHULZ_STEPS:
        if factors:
            gram = factors[-1] @ gram @ factors[-1]
        factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal(dim1=1, dim2=2).add_(a)
        factors.append(factor)
    return reduce(torch.matmul, factors)  # they commute


class Sgd:
    """SGD with Nesterov momentum, on gradients that are summed over several batches' images."""

    def __init__(self, flat: FlatState, weight_decay: float, batch_size: int) -> None:
        self._flat = flat
        self._weight_decay = weight_decay
        self._batch_size = batch_size
        self.state = {
            "momentum": torch.zeros_like(flat.weights),
            "sum": torch.zeros_like(flat.weights),
        }
        self.layouts = dict.fromkeys(self.state, flat.layout)

    def step(self, gradient: Tensor, rates: Rates) -> None:
        flat = self._flat
        accumulated = self.state["sum"].add_(gradient, alpha=self._batch_size)
        gradient = accumulated * clip_factor(accumulated)
        gradient[flat.convolutions].add_(flat.weights[flat.convolutions], alpha=self._weight_decay)

        # While gradients only accumulate, `rates.update` is 0 and the rest changes nothing.
        momentum = self.state["momentum"]
        momentum.lerp_(momentum * rates.momentum + gradient, rates.update)
        update = (gradient + momentum * rates.momentum) * rates.update
        update[: flat.biases.start] *= rates.lr
        update[flat.biases] *= rates.bias_lr
        flat.weights.sub_(update)
        accumulated.mul_(1 - rates.update)


def clip_factor(gradient: Tensor) -> Tensor:
    """Return the number by which to multiply a gradient, so that its norm is within the limit."""
    return (MAX_GRADIENT_NORM / torch.linalg.vector_norm(gradient)).clamp(max=1)
