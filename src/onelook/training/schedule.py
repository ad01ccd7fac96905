"""The rates at each step. They depend only on how far the run has come, which makes resuming exact."""

import math

from onelook.training.settings import Optimisation

SGD_IMAGES_PER_UPDATE = 64


def rates_at(
    settings: Optimisation, step: int, progress: float, epochs: int, steps: int, batch: int
) -> list[float]:
    """The fields of `Rates`, in a run of `epochs` epochs of `steps` steps each.

    `progress` runs from 0 to 1. Under a time budget it runs ahead of `step`, and the whole schedule shrinks.
    """
    warm = min(1.0, (progress * epochs * steps + 1) / max(settings.warmup_epochs * steps, 1))
    fallen = max(0.0, progress - settings.hold) / (1 - settings.hold)
    lr = settings.lr * (1 - fallen * (1 - settings.final_lr))
    bias_lr, momentum, batches = warm * lr, settings.momentum, 1
    if settings.optimizer == "sgd":  # as published: biases start fast, and momentum starts low
        bias_lr, momentum = 0.1 + warm * (lr - 0.1), 0.8 + warm * (momentum - 0.8)
        batches = max(1, round(SGD_IMAGES_PER_UPDATE / batch))
    update = (step + 1) % batches == 0
    updates = (step + 1) / batches
    if settings.ema_window:
        decay = 1 - 1 / (1 + settings.ema_window * updates)
    else:
        decay = 0.9999 * (1 - math.exp(-updates / 2000))
    return [warm * lr, bias_lr, momentum, update, update * (1 - decay)]
