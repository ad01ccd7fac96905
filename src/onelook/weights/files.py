"""Weight files: safetensors with the architecture, class names and image size inside."""

from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from onelook.errors import InputError, require
from onelook.models.metadata import Metadata, check_imgsz
from onelook.models.spec import Architecture
from onelook.models.yolov8 import YOLOv8
from onelook.weights.storage import store, stored
from onelook.weights.ultralytics import read_ultralytics

KIND = "onelook"


class Model(NamedTuple):
    network: YOLOv8
    metadata: Metadata


def save_model(model: Model, path: Path) -> None:
    description = {"architecture": asdict(model.network.architecture), **asdict(model.metadata)}
    store(path, KIND, description, model.network.state_dict())


def load_model(path: Path) -> Model:
    """Reads our own file, or an Ultralytics `.pt`."""
    architecture, metadata, tensors = (
        read_ultralytics if path.suffix.lower() == ".pt" else _read_own
    )(path)
    check_imgsz(metadata.imgsz)
    try:
        require(
            len(metadata.names) == architecture.classes > 0
            and architecture.shallow + architecture.deep < len(tensors),
            f"{path}: its description does not fit its weights. The file is damaged.",
        )
        with torch.device("meta"):  # nothing is allocated until the shapes are known to fit
            network = YOLOv8(architecture)
        floats = {
            name: tensor.float() if tensor.is_floating_point() else tensor
            for name, tensor in tensors.items()
        }
        network.load_state_dict(floats, assign=True)
    except (RuntimeError, LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"{path}: its weights do not fit YOLOv8. It is damaged, or a modified network."
        ) from error
    require(
        all(bool(tensor.isfinite().all()) for tensor in floats.values()),
        f"{path}: some weights are not finite numbers. Use an earlier checkpoint.",
    )
    return Model(network.eval(), metadata)


def _read_own(path: Path) -> tuple[Architecture, Metadata, dict[str, Tensor]]:
    with stored(path, KIND, "Give a run's best.safetensors or last.safetensors.") as (
        description,
        tensors,
    ):
        shape = description["architecture"]
        architecture = Architecture(**{**shape, "channels": tuple(shape["channels"])})
        return (
            architecture,
            Metadata(tuple(map(str, description["names"])), description["imgsz"]),
            tensors,
        )
