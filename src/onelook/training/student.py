"""Setting a model up for training on its device."""

import torch
from torch import Tensor, nn

from onelook.losses.distillation import Adapter
from onelook.models.blocks import Bottleneck
from onelook.models.yolov8 import YOLOv8
from onelook.training.data import TrainingData
from onelook.training.initial_model import seeded
from onelook.training.settings import TrainSettings
from onelook.training.step import Student
from onelook.training.winograd import use_winograd


def make_student(
    model: YOLOv8, data: TrainingData, settings: TrainSettings, device: torch.device
) -> Student:
    """Put the model on its device, in the mode and form in which it trains."""
    adapter = None
    if data.teacher:
        with seeded(settings.seed):
            adapter = Adapter(model.spec, data.teacher.teaches_neck)
    student = Student(model, adapter).to(device).train()

    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = settings.norm_momentum
    if device.type == "cpu":
        _keep_bottlenecks_contiguous(model)
        if torch.backends.cpu.get_cpu_capability() == "AVX2":  # there, arithmetic is the limit
            use_winograd(model)
    if settings.freeze:
        model.backbone.requires_grad_(False).eval()
    if settings.triton:
        from onelook.backends.kernels.fusion import fuse_for_training

        fuse_for_training(model)
    return student


def _keep_bottlenecks_contiguous(model: YOLOv8) -> None:
    """Copy the channel slices that C2f's split and concatenation hand to its bottlenecks.

    On a slice of few channels, a CPU's elementwise kernels are ten times slower than the copy.
    """

    def contiguous(x: Tensor) -> Tensor:
        return x.contiguous(memory_format=torch.channels_last)

    def copy_gradient(_layer: nn.Module, _inputs: object, output: Tensor) -> None:
        if output.requires_grad:
            output.register_hook(contiguous)

    for layer in model.modules():
        if isinstance(layer, Bottleneck):
            layer.register_forward_pre_hook(lambda _, inputs: contiguous(inputs[0]))
            layer.register_forward_hook(copy_gradient)
