"""One training step: augment, forward, loss, backward, optimizer, EMA.

Its shapes depend only on those of its inputs, and it reads no value back to the host. A GPU can
therefore replay it as one CUDA graph.
"""

import copy
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import torch
from torch import Tensor, nn

from onelook.backends.devices import memory_format
from onelook.losses.distillation import Adapter, distillation_loss, mimic_loss
from onelook.models.head import HeadOutput
from onelook.models.yolov8 import YOLOv8
from onelook.tasks import Task
from onelook.training.flat_state import ONE_NUMBER, FlatState, Layout
from onelook.training.loader import Batch, Loader
from onelook.training.optimizers import Muon, Sgd
from onelook.training.schedule import Rates
from onelook.training.settings import TrainSettings


class StudentOutput(NamedTuple):
    head: HeadOutput  # for the labelled images
    features: Tensor | None  # the guess at the teacher's features, for all images


class Student(nn.Module):
    """All that is trained: the model and, if there is a teacher, an adapter to its features."""

    def __init__(self, model: YOLOv8, adapter: Adapter | None = None) -> None:
        super().__init__()
        self.model = model
        self.adapter = adapter

    def forward(self, images: Tensor, num_labelled: int) -> StudentOutput:
        """Run the model. Unlabelled images come last, and go only as far as the adapter."""
        if self.adapter is None:
            return StudentOutput(self.model(images), None)

        levels = self.model.backbone(images)
        if self.adapter.reads_neck:
            levels = self.model.neck(*levels)
        features = self.adapter(levels)
        levels = [level[:num_labelled] for level in levels]
        if not self.adapter.reads_neck:
            levels = self.model.neck(*levels)
        return StudentOutput(self.model.head(levels), features)


class TrainStep:
    def __init__(
        self,
        student: Student,
        task: Task,
        loader: Loader,
        settings: TrainSettings,
        dtype: torch.dtype,
        mimicked: YOLOv8 | None = None,
    ) -> None:
        self._student = student
        self._loader = loader
        self._loss = task.make_loss(student.model.spec, settings)
        self._teacher_weight = settings.teacher_weight
        self._mimicked = mimicked
        self._mimic_weight = settings.mimic
        self._dtype = dtype
        self.forward: Callable[[Tensor, int], StudentOutput] = student  # or DDP around it

        ema_student = copy.deepcopy(student).eval()
        self.ema_model = ema_student.model
        self._flat = FlatState(student)
        self._ema_flat = FlatState(ema_student)
        self._optimizer: Muon | Sgd
        if settings.optimizer == "muon":
            self._optimizer = Muon(self._flat, settings.weight_decay, dtype)
        else:
            self._optimizer = Sgd(self._flat, settings.weight_decay, settings.batch or 1)

        device = self._flat.weights.device
        self._loss_scale = torch.tensor(1024.0 if dtype == torch.float16 else 1.0, device=device)
        # For the log: each term's sum over the steps that were taken, and their number.
        self.loss_names = [*task.loss_names, *(["teacher"] if student.adapter else [])]
        self.loss_sums = torch.zeros(len(self.loss_names), device=device)
        self.steps_taken = torch.zeros((), device=device)

    def __call__(self, batch: Batch, rates: Rates) -> None:
        statistics_before = self._flat.statistics.clone()

        images = self._loader.render_images(batch)
        images = images.to(self._dtype, memory_format=memory_format(images.device))
        with self._autocast(images.device):
            output = self.forward(images, batch.num_labelled)

        terms = list(self._loss(output.head, batch.targets))
        if output.features is not None:
            terms.append(self._teacher_loss(output.head, output.features, images, batch))
        losses = torch.stack(terms)

        self._student.zero_grad()
        (losses.sum() * self._loss_scale).backward()
        gradient = self._flat.gradient().div_(self._loss_scale)

        with torch.no_grad():
            is_finite = torch.linalg.vector_norm(gradient).isfinite()
            self._update_weights(gradient, rates, is_finite)
            self._undo_bad_statistics(statistics_before, is_finite)
            self._ema_flat.weights.lerp_(self._flat.weights, rates.ema)
            self._ema_flat.statistics.lerp_(self._flat.statistics, rates.ema)
            self.loss_sums += losses.nan_to_num(0, 0, 0) * is_finite
            self.steps_taken += is_finite

    def _teacher_loss(
        self, head: HeadOutput, features: Tensor, images: Tensor, batch: Batch
    ) -> Tensor:
        teacher_features = self._loader.render_features(batch)
        loss = self._teacher_weight * distillation_loss(features, teacher_features)
        if self._mimicked is None:
            return loss
        with torch.no_grad(), self._autocast(images.device):
            teacher_head = self._mimicked(images[: batch.num_labelled])
        return loss + self._mimic_weight * mimic_loss(head, teacher_head)

    def _autocast(self, device: torch.device) -> AbstractContextManager[object]:
        if self._dtype == torch.float32:
            return nullcontext()
        # A cache of cast weights would go stale inside a CUDA graph.
        return torch.autocast(device.type, self._dtype, cache_enabled=False)

    def _update_weights(self, gradient: Tensor, rates: Rates, is_finite: Tensor) -> None:
        """Take the optimizer's step. A gradient that is not finite changes no weight.

        Multiplying by 0 does that without asking the host.
        """
        rates = rates._replace(lr=rates.lr * is_finite, bias_lr=rates.bias_lr * is_finite)
        self._optimizer.step(gradient.nan_to_num_(0, 0, 0).mul_(is_finite), rates)
        if self._dtype == torch.float16:
            # Halve the loss scale on overflow, and double it over 1,000 good steps.
            self._loss_scale.mul_(torch.where(is_finite, 2 ** (1 / 1000), 0.5)).clamp_(1, 2**16)

    def _undo_bad_statistics(self, before: Tensor, is_finite: Tensor) -> None:
        statistics = self._flat.statistics
        statistics.copy_(torch.where(is_finite & statistics.isfinite(), statistics, before))

    def is_finite(self) -> bool:
        return all(bool(tensor.isfinite().all()) for tensor, _ in self._flat_tensors().values())

    def state(self) -> dict[str, Tensor]:
        """Return all that changes from step to step, in the form in which it is saved."""
        return {name: layout.pack(flat) for name, (flat, layout) in self._flat_tensors().items()}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        for name, (flat, layout) in self._flat_tensors().items():
            layout.unpack(state[name], into=flat)

    def _flat_tensors(self) -> dict[str, tuple[Tensor, Layout]]:
        flat = self._flat
        optimizer = self._optimizer
        return {
            "weights": (flat.weights, flat.layout),
            "statistics": (flat.statistics, flat.statistics_layout),
            "average.weights": (self._ema_flat.weights, flat.layout),
            "average.statistics": (self._ema_flat.statistics, flat.statistics_layout),
            "loss_scale": (self._loss_scale, ONE_NUMBER),
            **{
                f"optimiser.{name}": (tensor, optimizer.layouts[name])
                for name, tensor in optimizer.state.items()
            },
        }
