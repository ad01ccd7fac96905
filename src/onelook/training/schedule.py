"""The learning rate, momentum and EMA at each step.

They depend only on how far the run has come, which makes resuming exact.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from onelook.training.settings import TrainSettings

SGD_IMAGES_PER_UPDATE = 64


class Rates(NamedTuple):
    """One step's numbers. They are 0-dimensional tensors, so that a CUDA graph can read them."""

    lr: Tensor
    bias_lr: Tensor  # with Muon, of all that it leaves to Adam
    momentum: Tensor
    update: Tensor  # 1 when the weights move in this step, 0 while gradients only accumulate
    ema: Tensor  # the share of the new weights in their moving average


def rates_at(settings: TrainSettings, step: int, progress: float, steps_per_epoch: int) -> Rates:
    """Warm up, hold the peak learning rate, then let it fall in a straight line.

    `progress` runs from 0 to 1. Under a time budget it runs ahead of `step`, and the whole schedule
    shrinks.
    """
    scheduled_step = progress * settings.epochs * steps_per_epoch
    warmup_steps = max(settings.warmup_epochs * steps_per_epoch, 1)
    warmup = min(1.0, (scheduled_step + 1) / warmup_steps)
    decay = max(0.0, progress - settings.hold) / (1 - settings.hold)
    remaining = 1 - decay * (1 - settings.final_lr)
    decayed_lr = settings.lr * remaining

    lr = warmup * decayed_lr
    bias_lr = lr if settings.adam_lr is None else warmup * settings.adam_lr * remaining
    momentum = settings.momentum
    steps_per_update = 1
    if settings.optimizer == "sgd":  # as published: biases start fast, and momentum starts low
        assert settings.batch
        bias_lr = 0.1 + warmup * (decayed_lr - 0.1)
        momentum = 0.8 + warmup * (momentum - 0.8)
        steps_per_update = max(1, round(SGD_IMAGES_PER_UPDATE / settings.batch))

    is_update = (step + 1) % steps_per_update == 0
    updates = (step + 1) / steps_per_update
    if settings.ema_window:
        ema_decay = 1 - 1 / (1 + settings.ema_window * updates)
    else:
        ema_decay = 0.9999 * (1 - math.exp(-updates / 2000))
    ema = 1 - ema_decay if is_update else 0.0
    return Rates(*torch.tensor([lr, bias_lr, momentum, float(is_update), ema]))
