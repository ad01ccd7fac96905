"""How much a model's predictions depend on each of its channels: their Fisher information."""

import math
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor, nn

from onelook.models.head import HeadOutput
from onelook.models.yolov8 import YOLOv8

PIXELS_AT_ONCE = 400_000  # this bounds the backward pass's memory
LEAST_AMOUNT = 10.0  # about two objects' scores; it keeps an absent class's weight finite


@torch.enable_grad()
def sensitivities(
    model: YOLOv8, layers: Mapping[str, nn.Module], images: Tensor, class_weights: Tensor
) -> dict[str, Tensor]:
    """Give each layer a (channels,) tensor: the harm that noise of variance 1 in a channel does.

    To second order, that is the mean square of the gradient of a random sum of the predictions.
    """
    outputs: dict[str, Tensor] = {}

    def remember(name: str, _layer: nn.Module, _inputs: object, output: Tensor) -> None:
        outputs[name] = output

    generator = torch.Generator().manual_seed(0)
    sums = dict.fromkeys(layers, torch.zeros(()))
    with ExitStack() as hooks:
        for name, layer in layers.items():
            hooks.enter_context(layer.register_forward_hook(partial(remember, name)))
        for batch in images.split(math.ceil(PIXELS_AT_ONCE / images.shape[2:].numel())):
            output = model(batch.detach().requires_grad_())
            total = _random_sum(output, class_weights, generator)
            gradients = torch.autograd.grad(total, list(outputs.values()))
            for name, gradient in zip(outputs, gradients, strict=True):
                sums[name] = sums[name] + gradient.square().sum(dim=(0, 2, 3))
    return {name: total / len(images) for name, total in sums.items()}


def equal_class_weights(scores: Tensor) -> Tensor:
    """Weigh each class by its rarity in scores (B, A, C), since all count the same in AP."""
    amounts = scores.sum(dim=(0, 1)) + LEAST_AMOUNT
    return amounts.mean() / amounts


def _random_sum(output: HeadOutput, class_weights: Tensor, generator: torch.Generator) -> Tensor:
    """Add up all outputs, each with a random factor whose variance says how much it matters."""

    def term(values: Tensor, variance: Tensor) -> Tensor:
        return (values * variance.sqrt() * torch.randn(values.shape, generator=generator)).sum()

    # A score matters where it is in doubt, and all else where there is an object.
    scores = output.scores().detach()
    objectness = (class_weights * scores).amax(dim=2, keepdim=True)  # (B, A, 1)
    total = term(output.class_logits, class_weights * scores * (1 - scores))

    log_bins = output.log_bins()  # (B, A, 4, R)
    total += term(log_bins, objectness[..., None] * log_bins.detach().exp())

    # These are no probabilities. Each kind counts about as much as one side of a box.
    if output.extras is not None:
        total += term(_standardised(output.extras), objectness / output.extras.shape[2])
    if output.prototypes is not None:
        share = objectness.sum() / output.prototypes.numel()
        total += term(_standardised(output.prototypes), share)
    return total


def _standardised(values: Tensor) -> Tensor:
    return values / (values.detach().std() + 1e-6)
