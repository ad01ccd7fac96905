"""The weights that a run starts from."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import nn

from onelook.datasets.dataset import Dataset
from onelook.errors import require
from onelook.models.spec import SCALES, ModelSpec, Scale
from onelook.models.yolov8 import YOLOv8
from onelook.options import DEFAULT_IMGSZ
from onelook.tasks import Task, task_named
from onelook.training.flat_state import group_parameters
from onelook.training.settings import TrainSettings
from onelook.weights.files import load_model
from onelook.weights.hub import STARTER


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the initialisation of layers, and leave the caller's random state as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def task_to_train(settings: TrainSettings) -> str:
    """Name the task: the one that was asked for, or else the model's."""
    if settings.task or settings.model in (*SCALES, STARTER):
        return settings.task or "detect"
    return load_model(settings.model).spec.task


def initial_model(settings: TrainSettings, dataset: Dataset) -> YOLOv8:
    """Build a new network for a data set's classes and the task, or adapt a trained one."""
    with seeded(settings.seed):
        if settings.model in SCALES:
            model = _from_scratch(settings, dataset.names)
        else:
            require(
                not settings.changes_network,
                "block, width, depth and ratio are fixed by the model's weights.",
            )
            model = load_model(settings.model).with_classes(dataset.names)
        task = task_named(settings.task or model.spec.task).of_dataset(dataset)
        model = _with_head_for(task, model)
    if settings.model == STARTER:  # its own size suits its own classes, and says nothing of these
        model.spec = replace(model.spec, imgsz=DEFAULT_IMGSZ)
    return model


def _with_head_for(task: Task, model: YOLOv8) -> YOLOv8:
    """Keep the model's head if it predicts the task's outputs, in their order. Else add one."""
    old = model.spec
    new = task.with_head(old)
    fits = old.task == new.task
    if old.skeleton and new.skeleton:
        in_order = old.skeleton.positions_of(new.skeleton) == list(range(len(old.skeleton)))
        fits = in_order and old.skeleton.dims == new.skeleton.dims
    if not fits:
        return model.with_head(new)
    model.spec = replace(old, skeleton=new.skeleton)
    return model


def _from_scratch(settings: TrainSettings, names: Sequence[str]) -> YOLOv8:
    usual = SCALES[str(settings.model)]
    scale = Scale(
        width=settings.width or usual.width,
        depth=settings.depth or usual.depth,
        ratio=settings.ratio or usual.ratio,
    )
    model = YOLOv8(ModelSpec.scaled(scale, names, block=settings.block or "c2f"))
    if settings.recipe == "auto":
        _initialise_for_a_quick_start(model)
    return model


@torch.no_grad()
def _initialise_for_a_quick_start(model: YOLOv8) -> None:
    """Set three kinds of bias, which would otherwise take a short run much of its steps to move."""
    # Flat logits make every first box 15 strides wide. Such boxes overlap no small object,
    # which then gets no weight. Falling logits make the first boxes small.
    falling = -0.5 * torch.arange(model.spec.reg_max)
    for branch in model.head.box:
        branch.get_parameter("logits.bias").copy_(falling.repeat(4))

    # The head expects five positive anchors in 640 px. Each object has ten, and a mosaic has many.
    for branch in model.head.cls:
        branch.get_parameter("logits.bias").add_(3.0)  # twenty times the odds

    # SiLU is nearly linear above zero. Starting there, more of the image reaches the deep layers.
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.bias.fill_(0.7)


@torch.no_grad()
def hidden_weight_rms(model: YOLOv8) -> float:
    """Measure how large a model's weights are: the median RMS of its hidden convolutions."""
    layers = group_parameters(model).hidden
    return float(torch.stack([weight.square().mean().sqrt() for weight in layers]).median())
