"""The loop over epochs: train, validate, save."""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import astuple, replace
from functools import partial

import numpy as np
import torch
from torch import nn

from onelook.augment.catalogue import Catalogue
from onelook.backends.cuda_graph import CudaGraph
from onelook.backends.devices import training_dtype
from onelook.backends.pytorch import TorchBackend
from onelook.datasets.dataset import Dataset
from onelook.errors import needs_extra, require
from onelook.evaluation.report.page import TrainingRecord, write_report
from onelook.evaluation.result import Evaluation
from onelook.inference.detector import Detector
from onelook.models.yolov8 import YOLOv8
from onelook.training.batches import Batches
from onelook.training.checkpoint import Checkpoint, TrainState, save_checkpoint
from onelook.training.display import Display
from onelook.training.pool import ImagePool
from onelook.training.ranks import Ranks
from onelook.training.run import Epoch, Run
from onelook.training.schedule import rates_at
from onelook.training.settings import Settings
from onelook.training.step import Step
from onelook.weights.files import load_model, save_model

Callback = Callable[[Epoch], object]


class Trainer:
    def __init__(
        self, run: Run, dataset: Dataset, model: YOLOv8, settings: Settings, ranks: Ranks
    ) -> None:
        self._run, self._dataset, self._settings, self._ranks = run, dataset, settings, ranks
        imgsz, batch, budget = settings.run.imgsz, settings.run.batch, settings.run.pool_gb
        assert imgsz and batch and budget, "the recipe fills these in"
        self._batch, self._steps = batch, math.ceil(len(dataset.split("train")) / batch)
        self._dtype = training_dtype(ranks.device) if settings.run.amp else torch.float32

        share = dataset.split("train")[ranks.rank :: ranks.count]
        self._pool = ImagePool(
            share, imgsz, batch // ranks.count, int(budget * 1e9), ranks.device, ranks.threads
        )
        catalogue = Catalogue(share, imgsz, settings.augmentation.balance)
        seed = (settings.run.seed, ranks.rank)
        self._batches = Batches(self._pool, catalogue, batch // ranks.count, self._steps, seed)

        network = model.to(ranks.device).train()
        for module in network.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.momentum = settings.optimisation.norm_momentum
        if settings.run.freeze:
            network.backbone.requires_grad_(False).eval()
        if settings.run.triton and ranks.device.type == "cuda":
            with needs_extra("triton", "The triton setting"):
                from onelook.backends.kernels.fusion import fuse_for_training
            fuse_for_training(network)
        self._step = Step(network, self._pool.pixels, settings, self._dtype)
        self._replay = CudaGraph(
            self._step, ranks.device, enabled=settings.run.cuda_graph, warm_up=12
        )
        with (
            self._replay.stream()
        ):  # DDP can be captured only if it is built on the capturing stream
            self._step.forward = ranks.synchronised(network)
        self._model = self._step.average
        self._model.spec = replace(model.spec, imgsz=imgsz)
        self._standing = TrainState()
        self._best: Evaluation | None = None
        self._began = time.monotonic()

    def restore(self, checkpoint: Checkpoint) -> None:
        own = self._step.tensors()
        require(
            {name: tensor.shape for name, tensor in own.items()}
            == {n: t.shape for n, t in checkpoint.tensors.items()},
            f"{self._run.config}: its settings no longer fit the saved state. Undo the edits, or start a new run.",
        )
        for name, tensor in own.items():
            tensor.copy_(checkpoint.tensors[name])
        self._standing = checkpoint.standing
        self._began -= self._standing.seconds

    def fit(self, on_epoch: Callback | None) -> None:
        settings, standing, ranks = self._settings.run, self._standing, self._ranks
        limits = [settings.epochs, settings.patience, settings.minutes]
        with ExitStack() as stack:
            stack.callback(self._pool.close)
            done = len(standing.history)
            display = (
                stack.enter_context(Display(self._run.folder, settings.epochs, done))
                if ranks.leads
                else None
            )
            while standing.ended_under != limits and len(standing.history) < settings.epochs:
                row, is_last = self._train_epoch(len(standing.history), display)
                standing = self._standing = ranks.from_leader(
                    partial(self._close_epoch, row, is_last, limits)
                )
                if display:
                    display.epoch(standing.history[-1])
                    if on_epoch:
                        on_epoch(standing.history[-1])
            if ranks.leads:
                self._run.write_history(standing.history)  # again, in case it was locked
                self._write_report()

    def _train_epoch(self, epoch: int, display: Display | None) -> tuple[Epoch, bool]:
        """Returns its row, and whether the schedule has reached its end."""
        optimisation, augmentation = self._settings.optimisation, self._settings.augmentation
        first, epochs = epoch * self._steps, self._settings.run.epochs
        totals, shown, progress = self._step.totals.zero_(), 0.0, self._progress(first)
        if round((1 - progress) * epochs, 6) <= optimisation.close_mosaic:
            augmentation = replace(augmentation, mosaic=0.0, mixup=0.0, copy_paste=0.0)
        for step, batch in enumerate(self._batches.epoch(epoch, augmentation), start=first):
            rates = rates_at(optimisation, step, progress, epochs, self._steps, self._batch)
            self._replay(torch.tensor(rates), *batch)
            self._ranks.check_launcher()
            progress = self._progress(step + 1)
            if display:
                is_due = (
                    time.monotonic() > shown + 1
                )  # reading the losses waits for the device, so do it rarely
                shown = time.monotonic() if is_due else shown
                display.step(
                    epoch + 1, progress, (totals[:3] / totals[3]).tolist() if is_due else None
                )
            if progress >= 1:
                break

        *sums, steps = self._ranks.summed(totals).tolist()
        # In float16 the first steps may overflow while the loss scale finds its level.
        require(
            (steps or (self._dtype == torch.float16 and step < 16)) and self._step.is_finite(),
            f"Training diverged in epoch {epoch + 1}: the loss is not finite. Saved weights are intact. Lower lr.",
        )
        box, cls, dfl = (round(total / max(steps, 1), 5) for total in sums)
        return Epoch(epoch + 1, box, cls, dfl, float(f"{rates[0]:.4g}")), progress >= 1

    def _progress(self, step: int) -> float:
        """From 0 to 1: by steps, or by the clock if the time budget runs out faster."""
        progress, minutes = (
            step / (self._steps * self._settings.run.epochs),
            self._settings.run.minutes,
        )
        if minutes:
            progress = max(
                progress,
                self._ranks.from_leader(lambda: time.monotonic() - self._began) / (60 * minutes),
            )
        return min(progress, 1.0)

    def _close_epoch(self, row: Epoch, is_last: bool, limits: list[float | None]) -> TrainState:
        """Validates and saves. The checkpoint goes last, so a kill at any point only repeats this epoch."""
        standing, settings = self._standing, self._settings.run
        evaluation = None
        if is_last or row.epoch == 1 or row.epoch % (settings.val_every or 1) == 0:
            evaluation = self._evaluate(self._model)
            row = replace(row, ap=round(evaluation.ap, 5), ap50=round(evaluation.ap50, 5))
        standing.history.append(row)
        if evaluation and standing.best is row:
            self._best = evaluation
            save_model(self._model, self._run.best)
        is_stale = (
            evaluation
            and standing.best
            and 0 < settings.patience <= row.epoch - standing.best.epoch
        )
        standing.ended_under = limits if is_last or is_stale else None
        standing.seconds = time.monotonic() - self._began
        save_model(self._model, self._run.last)
        self._run.write_history(standing.history)
        save_checkpoint(Checkpoint(self._step.tensors(), standing), self._run.checkpoint)
        return standing

    def _evaluate(self, model: YOLOv8) -> Evaluation:
        device = self._ranks.device
        dtype = torch.float16 if device.type == "cuda" and self._settings.run.amp else self._dtype
        return Detector(TorchBackend(model, device, dtype)).evaluate(self._dataset)

    def _write_report(self) -> None:
        evaluation = self._best or self._evaluate(load_model(self._run.best))
        history = np.array([astuple(row) for row in self._standing.history], float)
        record = TrainingRecord(
            history, self._settings.flat(), self._batches.preview(self._settings.augmentation)
        )
        write_report(self._run.report, evaluation, str(self._run.best), record)
