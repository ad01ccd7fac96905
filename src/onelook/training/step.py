"""One training step: augment, forward, loss, backward, optimiser, EMA.

Its shapes depend only on those of its inputs, and it reads no value back to the host.
"""

import copy
from collections.abc import Callable
from contextlib import nullcontext

import torch
from torch import Tensor

from onelook.augment.pixels import DevicePlan, render
from onelook.losses.assigner import Targets
from onelook.losses.detection import DetectionLoss
from onelook.models.head import HeadOutput
from onelook.models.yolov8 import YOLOv8
from onelook.training.optimisers import Muon, Rates, Sgd
from onelook.training.settings import Settings
from onelook.training.state import FlatState


class Step:
    def __init__(
        self, network: YOLOv8, pool: Tensor, settings: Settings, dtype: torch.dtype
    ) -> None:
        self.network, self.average = network, copy.deepcopy(network).eval()
        self.forward: Callable[[Tensor], HeadOutput] = network  # several ranks put DDP here
        self._live, self._averaged = FlatState(self.network), FlatState(self.average)
        self._pool, self._dtype, self._loss_settings = pool, dtype, settings.loss
        self._loss = DetectionLoss(network.spec, settings.loss)
        decay = settings.optimisation.weight_decay
        self._optimiser = (
            Muon(self._live, decay, dtype)
            if settings.optimisation.optimizer == "muon"
            else Sgd(self._live, decay, settings.run.batch or 1)
        )
        self._loss_scale = torch.tensor(
            1024.0 if dtype == torch.float16 else 1.0, device=pool.device
        )
        # The box, class and DFL losses of the steps that were taken, and their number.
        self.totals = torch.zeros(4, device=pool.device)

    def __call__(self, rates: Tensor, *batch: Tensor) -> None:
        plan, targets = (
            DevicePlan(*batch[: len(DevicePlan._fields)]),
            Targets(*batch[len(DevicePlan._fields) :]),
        )
        statistics = self._live.statistics.clone()
        images = render(self._pool, plan).to(self._dtype, memory_format=torch.channels_last)
        is_mixed = self._dtype != torch.float32
        with (
            torch.autocast(images.device.type, self._dtype, cache_enabled=False)
            if is_mixed
            else nullcontext()
        ):
            output = self.forward(images)
        terms = torch.stack(self._loss(output, targets))
        self.network.zero_grad()
        (terms.sum() * self._loss_scale).backward()
        self._update(
            self._live.gradient().div_(self._loss_scale), Rates(*rates), terms.detach(), statistics
        )

    @torch.no_grad()
    def _update(
        self, gradient: Tensor, rates: Rates, terms: Tensor, statistics_before: Tensor
    ) -> None:
        # A step with a non-finite number changes no weight. Multiplying by 0 does that without asking the host.
        finite = torch.linalg.vector_norm(gradient).isfinite()
        rates = rates._replace(lr=rates.lr * finite, bias_lr=rates.bias_lr * finite)
        self._optimiser.step(gradient.nan_to_num_(0, 0, 0).mul_(finite), rates)
        statistics = self._live.statistics
        statistics.copy_(torch.where(finite & statistics.isfinite(), statistics, statistics_before))
        self.totals += torch.cat([terms.nan_to_num(0, 0, 0), terms.new_ones(1)]) * finite
        if (
            self._dtype == torch.float16
        ):  # halve the scale on overflow; double it over 1,000 good steps
            self._loss_scale.mul_(torch.where(finite, 2 ** (1 / 1000), 0.5)).clamp_(1, 2**16)

        self._averaged.weights.lerp_(self._live.weights, rates.ema)
        self._averaged.statistics.lerp_(statistics, rates.ema)

    def is_finite(self) -> bool:
        return all(bool(tensor.isfinite().all()) for tensor in self.tensors().values())

    def tensors(self) -> dict[str, Tensor]:
        """All that changes from step to step. Copying into these restores a run."""
        return {
            "weights": self._live.weights,
            "statistics": self._live.statistics,
            "average.weights": self._averaged.weights,
            "average.statistics": self._averaged.statistics,
            "loss_scale": self._loss_scale,
            **{f"optimiser.{name}": tensor for name, tensor in self._optimiser.memory.items()},
        }
