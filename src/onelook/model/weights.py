"""Weight files: safetensors with the architecture, class names and image size inside."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from onelook.core.errors import InputError, require
from onelook.core.files import write_atomically
from onelook.core.metadata import Metadata, check_imgsz
from onelook.model.architecture import Architecture
from onelook.model.network import Network
from onelook.model.ultralytics import read_ultralytics

FORMAT_VERSION = 1


class Model(NamedTuple):
    network: Network
    metadata: Metadata


def save_model(model: Model, path: Path) -> None:
    description = {
        "format_version": FORMAT_VERSION,
        "architecture": asdict(model.network.architecture),
        **asdict(model.metadata),
    }
    tensors = {name: tensor.cpu().contiguous().clone() for name, tensor in model.network.state_dict().items()}
    # One entry, because safetensors writes several in a random order, and equal weights should be equal files.
    write_atomically(path, safetensors.torch.save(tensors, {"onelook": json.dumps(description)}))


def load_model(path: Path) -> Model:
    """Reads our own file, or an Ultralytics `.pt`."""
    architecture, metadata, tensors = (read_ultralytics if path.suffix.lower() == ".pt" else _read_own)(path)
    check_imgsz(metadata.imgsz)
    try:
        require(
            len(metadata.names) == architecture.classes > 0 and architecture.shallow + architecture.deep < len(tensors),
            f"{path}: its description does not fit its weights. The file is damaged.",
        )
        with torch.device("meta"):  # nothing is allocated until the shapes are known to fit
            network = Network(architecture)
        floats = {name: tensor.float() if tensor.is_floating_point() else tensor for name, tensor in tensors.items()}
        network.load_state_dict(floats, assign=True)
    except (RuntimeError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"{path}: its weights do not fit YOLOv8. It is damaged, or a modified network.") from error
    require(
        all(bool(tensor.isfinite().all()) for tensor in floats.values()),
        f"{path}: some weights are not finite numbers. Use an earlier checkpoint.",
    )
    return Model(network.eval(), metadata)


def _read_own(path: Path) -> tuple[Architecture, Metadata, dict[str, Tensor]]:
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            entries = file.metadata() or {}
            require("onelook" in entries, f"{path}: this safetensors file is not a onelook model.")
            description = json.loads(entries["onelook"])
            require(
                description["format_version"] <= FORMAT_VERSION,
                f"{path}: a newer onelook wrote it (format {description['format_version']}). Upgrade onelook.",
            )
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118 (not a dict)
        shape = description["architecture"]
        architecture = Architecture(**{**shape, "channels": tuple(shape["channels"])})
        return architecture, Metadata(tuple(map(str, description["names"])), description["imgsz"]), tensors
    except (safetensors.SafetensorError, OSError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"{path}: cannot read the weights ({error}). The file is damaged or cut short.") from error
