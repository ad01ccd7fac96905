"""The weights that a run starts from."""

from dataclasses import astuple, replace

import torch

from onelook.errors import require
from onelook.models.spec import SCALES, ModelSpec, Scale
from onelook.models.yolov8 import YOLOv8
from onelook.structures.names import match_names
from onelook.training.settings import Settings
from onelook.weights.files import load_model
from onelook.weights.hub import find_weights

DEFAULT_IMGSZ = 640


def initial_model(settings: Settings, names: list[str]) -> YOLOv8:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(settings.run.seed)
        if settings.run.model in SCALES:
            return _from_scratch(settings, names)
        require(
            not any(astuple(settings.shape)),
            "block, width, depth and ratio are fixed by the model's weights.",
        )
        source = load_model(find_weights(settings.run.model))
        return _with_classes(source, names)


def _from_scratch(settings: Settings, names: list[str]) -> YOLOv8:
    shape, (width, depth, ratio) = settings.shape, SCALES[settings.run.model]
    network = YOLOv8(
        ModelSpec.scaled(
            Scale(shape.width or width, shape.depth or depth, shape.ratio or ratio),
            names,
            DEFAULT_IMGSZ,
            shape.block or "c2f",
        )
    )
    if settings.run.recipe == "auto":
        # Flat logits make every first box 15 strides wide. Those overlap no small object, which then gets no weight.
        for branch in network.head.box:
            branch.get_parameter("logits.bias").data.copy_(
                -0.5 * torch.arange(network.spec.reg_max).repeat(4)
            )
    return network


def _with_classes(source: YOLOv8, names: list[str]) -> YOLOv8:
    """Only the last convolution of the class branch is new, and a class of the same name keeps its row in that."""
    network = YOLOv8(replace(source.spec, names=tuple(names)))
    old_rows = torch.tensor(match_names(names, source.spec.names))
    known = old_rows >= 0
    tensors, fresh = source.state_dict(), network.state_dict()
    for name in [name for name in tensors if name.startswith("head.cls.") and ".logits." in name]:
        fresh[name][known] = tensors[name][old_rows[known]]
        tensors[name] = fresh[name]
    network.load_state_dict(tensors)
    return network
