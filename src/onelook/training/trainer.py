"""The loop over epochs: train, validate, save."""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from onelook.backends.choose import pytorch_backend
from onelook.backends.cuda_graph import CudaGraph
from onelook.backends.devices import prediction_dtype, training_dtype
from onelook.console import note
from onelook.errors import require
from onelook.evaluation.report.page import TrainingRecord, write_report
from onelook.evaluation.report.pictures import AugmentedSample
from onelook.evaluation.result import Evaluation
from onelook.inference.detector import Detector
from onelook.models.yolov8 import YOLOv8
from onelook.tasks import task_of
from onelook.training.checkpoint import Checkpoint, Limits, TrainState, save_checkpoint
from onelook.training.data import TrainingData, make_loader
from onelook.training.distributed import World
from onelook.training.loader import Batch
from onelook.training.progress import ProgressDisplay
from onelook.training.run import Epoch, Run, write_history
from onelook.training.schedule import Rates, rates_at
from onelook.training.settings import TrainSettings
from onelook.training.step import TrainStep
from onelook.training.student import make_student
from onelook.training.teacher import model_to_mimic
from onelook.training.threads import CoreSharing, torch_threads
from onelook.training.validation_split import fingerprint_of
from onelook.weights.files import load_model, save_model

EpochCallback = Callable[[Epoch], object]
AP_NOISE = 0.02  # what another machine or precision can change on a small split
SECONDS_BETWEEN_SAVES = 5  # on a GPU, saving can take longer than an epoch
DDP_WARM_UP_STEPS = 12  # it times its first steps, which cannot be captured


class Trainer:
    def __init__(
        self, run: Run, data: TrainingData, model: YOLOv8, settings: TrainSettings, world: World
    ) -> None:
        assert settings.imgsz, "the recipe fills this in"
        model.spec = replace(model.spec, imgsz=settings.imgsz)
        self._run = run
        self._dataset = data.dataset
        self._task = task_of(model.spec)
        self._settings = settings
        self._world = world
        self._limits = Limits(settings.epochs, settings.patience, settings.minutes)
        self._dtype = training_dtype(world.device) if settings.amp else torch.float32

        mimicked = model_to_mimic(data.teacher, model.spec) if settings.mimic else None
        self._loader = make_loader(data, model.spec, settings, world)
        student = make_student(model, data, settings, world.device)
        self._step = TrainStep(student, self._task, self._loader, settings, self._dtype, mimicked)
        warm_up = DDP_WARM_UP_STEPS if world.size > 1 else 0
        self._graph = CudaGraph(
            self._step_on_tensors, world.device, enabled=settings.cuda_graph, warm_up=warm_up
        )
        with self._graph.stream():  # DDP can be captured only if it is built on that stream
            self._step.forward = world.wrap(student)

        fingerprint = fingerprint_of(data.dataset.split("val"), bool(self._task.geometry_name))
        self._state = TrainState(val_fingerprint=fingerprint)
        self._best_evaluation: Evaluation | None = None
        self._has_validated = False
        may_share = world.device.type == "cpu" and world.size == 1 and not world.has_fixed_threads
        self._core_sharing = CoreSharing(world.threads) if may_share else None
        self._start_time = time.monotonic()
        self._saved_at = self._start_time

    def restore(self, checkpoint: Checkpoint) -> None:
        """Go on from a saved state."""
        own = self._step.state()
        own_shapes = {name: tensor.shape for name, tensor in own.items()}
        saved_shapes = {name: tensor.shape for name, tensor in checkpoint.tensors.items()}
        require(
            own_shapes == saved_shapes,
            f"{self._run.config}: its settings no longer fit the saved state. "
            "Undo the edits, or start a new run.",
        )
        self._step.restore(checkpoint.tensors)
        self._state = self._world.from_main(lambda: self._with_current_ap(checkpoint.state))
        self._start_time = time.monotonic() - self._state.seconds

    def fit(self, on_epoch: EpochCallback | None = None) -> None:
        """Train until a limit is reached, then write the report."""
        with ExitStack() as stack:
            stack.callback(self._loader.close)
            display = None
            if self._world.is_main:
                done = len(self._state.history)
                display = ProgressDisplay(self._run.folder, self._settings.epochs, done)
                stack.enter_context(display)

            while not self._has_ended():
                epoch, is_last = self._train_epoch(len(self._state.history), display)
                finish = partial(self._finish_epoch, epoch, is_last, must_save=bool(on_epoch))
                self._state = self._world.from_main(finish)
                if display:
                    display.epoch(self._state.history[-1])
                if on_epoch and self._world.is_main:
                    on_epoch(self._state.history[-1])

            if self._world.is_main:
                write_history(self._run.metrics, self._state.history)  # in case it was locked
                self._write_report()

    def _has_ended(self) -> bool:
        all_epochs_done = len(self._state.history) >= self._settings.epochs
        return all_epochs_done or self._state.ended_under == self._limits

    def _train_epoch(self, index: int, display: ProgressDisplay | None) -> tuple[Epoch, bool]:
        """Run one epoch's steps. Also returns whether the schedule has reached its end."""
        settings = self._settings
        first_step = index * self._loader.steps
        progress = self._progress(first_step)
        epochs_left = round((1 - progress) * settings.epochs, 6)
        if epochs_left <= settings.close_mosaic:
            settings = replace(settings, mosaic=0.0, mixup=0.0, copy_paste=0.0)

        shares_of_work = self._loader.sizes.shares_of_work(index, settings.epochs)
        self._step.loss_sums.zero_()
        self._step.steps_taken.zero_()
        for step, batch in enumerate(self._loader.epoch(index, settings), start=first_step):
            rates = rates_at(settings, step, progress, self._loader.steps)
            self._take_step(batch, rates)
            self._world.check_launcher()
            if self._core_sharing:
                self._core_sharing.adjust()
            progress = self._progress(step + 1)
            if display:
                share_of_time = max(shares_of_work[step - first_step], self._share_of_budget())
                display.step(index + 1, min(share_of_time, 1.0), self._mean_losses)
            if progress >= 1:
                break

        self._world.sum(self._step.loss_sums)
        steps_taken = self._world.sum(self._step.steps_taken).item()
        # In float16 the first steps may overflow while the loss scale finds its level.
        is_settling = self._dtype == torch.float16 and step < 16
        require(
            (steps_taken or is_settling) and self._step.is_finite(),
            f"Training diverged in epoch {index + 1}: the loss is not finite. "
            "Saved weights are intact. Lower lr.",
        )
        losses = self._mean_losses()
        epoch = Epoch(
            epoch=index + 1,
            box_loss=losses.pop("box_loss"),
            class_loss=losses.pop("class_loss"),
            dfl_loss=losses.pop("dfl_loss"),
            lr=float(f"{rates.lr.item():.4g}"),
            extra_losses=losses,
        )
        return epoch, progress >= 1

    def _take_step(self, batch: Batch, rates: Rates) -> None:
        """Pass the inputs through the CUDA graph, which takes plain tensors, to the device."""
        tensors, self._input_structure = pytree.tree_flatten((batch, rates))
        self._graph(*tensors)

    def _step_on_tensors(self, *tensors: Tensor) -> None:
        batch, rates = pytree.tree_unflatten(tensors, self._input_structure)
        self._step(batch, rates)

    def _mean_losses(self) -> dict[str, float]:
        """Average each term over this epoch's steps so far. This waits for the device."""
        steps = max(self._step.steps_taken.item(), 1)
        sums = zip(self._step.loss_names, self._step.loss_sums.tolist(), strict=True)
        return {f"{name}_loss": round(total / steps, 5) for name, total in sums}

    def _progress(self, step: int) -> float:
        """Measure the run from 0 to 1: by steps, or by the clock if that runs out first."""
        progress = step / (self._loader.steps * self._settings.epochs)
        if self._settings.minutes:
            progress = max(progress, self._world.from_main(self._share_of_budget))
        return min(progress, 1.0)

    def _share_of_budget(self) -> float:
        minutes = self._settings.minutes or math.inf
        return (time.monotonic() - self._start_time) / (60 * minutes)

    def _finish_epoch(self, epoch: Epoch, is_last: bool, must_save: bool) -> TrainState:
        """Validate and save, each if it is due."""
        state = self._state
        is_due = is_last or epoch.epoch == 1 or epoch.epoch % (self._settings.val_every or 1) == 0
        stop_early = False
        if is_due:
            evaluation = self._validate(self._step.ema_model)
            state.history.append(_with_ap(epoch, evaluation))
            assert state.best
            epochs_since_best = epoch.epoch - state.best.epoch
            stop_early = 0 < self._settings.patience <= epochs_since_best
            if epochs_since_best == 0:
                self._best_evaluation = evaluation
                save_model(self._step.ema_model, self._run.best)
        else:
            state.history.append(epoch)

        state.ended_under = self._limits if is_last or stop_early else None
        state.seconds = time.monotonic() - self._start_time
        if must_save or is_due or time.monotonic() > self._saved_at + SECONDS_BETWEEN_SAVES:
            save_model(self._step.ema_model, self._run.last)
            self._save_state(state)
        return state

    def _save_state(self, state: TrainState) -> None:
        write_history(self._run.metrics, state.history)
        save_checkpoint(Checkpoint(self._step.state(), state), self._run.checkpoint)
        self._saved_at = time.monotonic()

    def _validate(self, model: YOLOv8) -> Evaluation:
        device = self._world.device
        dtype = (
            prediction_dtype(device)
            if device.type == "cuda" and self._settings.amp
            else self._dtype
        )
        engine = "triton" if self._settings.triton else "torch"
        backend = pytorch_backend(model, device, dtype, engine)
        with torch_threads(max(1, torch.get_num_threads() // backend.workers)):
            evaluation = Detector(backend).evaluate(self._dataset)
        if not self._has_validated:  # later epochs would repeat these, with other numbers
            for remark in evaluation.notes:
                note(f"Validation: {remark}")
        self._has_validated = True
        return evaluation

    def _with_current_ap(self, saved: TrainState) -> TrainState:
        """Measure the best weights again if the val split has changed since they were chosen.

        APs from two splits cannot be compared, so the other epochs lose theirs.
        """
        best = saved.best
        state = replace(saved, val_fingerprint=self._state.val_fingerprint)
        if best is None or saved.val_fingerprint == state.val_fingerprint:
            return state

        self._best_evaluation = self._validate(load_model(self._run.best))
        is_format_1 = saved.val_fingerprint is None  # there, only the AP can show a change
        if is_format_1 and abs(self._best_evaluation.ap - (best.ap or 0)) <= AP_NOISE:
            return state

        old_metrics = self._run.folder / f"metrics-until-epoch-{len(saved.history)}.csv"
        if not old_metrics.exists():
            write_history(old_metrics, saved.history)
        note(
            f"The val split has changed: the best weights had AP {best.ap:.3f}, and now have "
            f"{self._best_evaluation.ap:.3f}. The earlier APs are kept in {old_metrics}."
        )
        state.history = [replace(epoch, ap=None, ap50=None) for epoch in saved.history]
        state.history[best.epoch - 1] = _with_ap(best, self._best_evaluation)
        self._save_state(state)
        return state

    def _write_report(self) -> None:
        evaluation = self._best_evaluation or self._validate(load_model(self._run.best))
        images, labels = self._loader.preview(self._settings)
        samples = []
        for index, pixels in enumerate(images):
            own = labels.where(labels.image_index == index)
            geometry = self._task.geometry_of(own)
            samples.append(AugmentedSample(pixels, own.xyxy, own.class_ids, geometry))
        record = TrainingRecord(self._state.history, self._settings.to_dict(), samples)
        write_report(self._run.report, {str(self._run.best): evaluation}, record)


def _with_ap(epoch: Epoch, evaluation: Evaluation) -> Epoch:
    return replace(epoch, ap=round(evaluation.ap, 5), ap50=round(evaluation.ap50, 5))
