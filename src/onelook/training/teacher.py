"""Teachers: larger models whose features a student learns to imitate."""

from pathlib import Path
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from onelook.backends.devices import memory_format, training_dtype
from onelook.errors import InputError, needs_extra, require
from onelook.io.reading import fingerprint
from onelook.losses.distillation import to_middle_level
from onelook.models.spec import ModelSpec
from onelook.models.yolov8 import YOLOv8
from onelook.weights.files import load_model
from onelook.weights.hub import download, find_weights

DINOV2 = "dinov2"


class Teacher(Protocol):
    key: str  # tells this teacher's features from all others
    cell: int  # px: the side of the square that one of its feature vectors describes
    max_stride: int  # px: the sides of its input are multiples of this
    imgsz: int | None  # the long side that suits it, if not the student's
    teaches_neck: bool  # else the student's backbone learns its features

    def __call__(self, image: Tensor) -> Tensor:
        """Turn a (1, 3, H, W) image in 0..1 into features (1, channels, rows, columns)."""


class Dinov2:
    """DINOv2 (Oquab et al., 2023): a vision transformer that learned from photos without labels."""

    key = "facebook/dinov2-small"
    cell = 14
    max_stride = 14
    imgsz: int | None = 392
    teaches_neck = False

    def __init__(self, device: torch.device) -> None:
        self._device = device
        with needs_extra("teacher", "The dinov2 teacher"):
            import transformers
        remedy = "bring that computer's Hugging Face cache here"
        download(self.key, "config.json", remedy=remedy)
        weights = download(self.key, "model.safetensors", remedy=remedy)

        model: nn.Module = transformers.Dinov2Model.from_pretrained(
            weights.parent,
            dtype=training_dtype(self._device),
            use_kernels=False,  # these would be code from the hub
        )
        self._model = model.to(device).eval()

    def __call__(self, image: Tensor) -> Tensor:
        imagenet_mean = torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1)
        imagenet_std = torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)
        normalised = (image - imagenet_mean) / imagenet_std
        output = self._model(normalised.to(self._device, training_dtype(self._device)))
        patch_tokens = output.last_hidden_state[:, 1:]  # the first describes the whole image
        return patch_tokens.mT.unflatten(2, (image.shape[2] // self.cell, -1))


class DetectorTeacher:
    """A trained YOLOv8. Its neck's three levels, side by side at stride 16, are the features."""

    imgsz: int | None = None
    teaches_neck = True

    def __init__(self, weights: Path, device: torch.device) -> None:
        self.key = fingerprint(weights)
        self._device = device
        self.model = load_model(weights).fused().to(device).to(memory_format=memory_format(device))
        self.cell = self.model.spec.strides[1]
        self.max_stride = self.model.spec.max_stride

    def __call__(self, image: Tensor) -> Tensor:
        levels = self.model.neck(*self.model.backbone(image.to(self._device)))
        # Normalised one by one, so that each level has an equal say.
        return torch.cat(to_middle_level([F.normalize(level, dim=1) for level in levels]), dim=1)


def open_teacher(name: str, device: torch.device) -> Teacher:
    """Open `dinov2`, or a detector's weights."""
    return Dinov2(device) if name == DINOV2 else DetectorTeacher(find_weights(name), device)


def model_to_mimic(teacher: Teacher | None, student: ModelSpec) -> YOLOv8:
    """Return the teacher's network, if its outputs mean what the student's do."""
    if not isinstance(teacher, DetectorTeacher):
        raise InputError("mimic needs a detector as the teacher. Add --teacher WEIGHTS.")
    spec = teacher.model.spec
    require(
        (spec.names, spec.task, spec.reg_max) == (student.names, student.task, student.reg_max),
        "mimic needs a teacher with this run's task, box bins and classes, in the same order.",
    )
    return teacher.model
