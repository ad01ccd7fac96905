"""Saving and loading models. Our own file is safetensors, with the `ModelSpec` inside."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from onelook.errors import InputError, require
from onelook.io import limits
from onelook.io.reading import read_bytes
from onelook.models.spec import Metadata, ModelSpec
from onelook.models.yolov8 import YOLOv8
from onelook.options import PathLike
from onelook.structures.skeleton import Skeleton
from onelook.weights.hub import find_weights
from onelook.weights.storage import open_tensors, save_tensors
from onelook.weights.ultralytics import read_ultralytics

KIND = "onelook"


def save_model(model: YOLOv8, path: PathLike) -> None:
    """Write a model as a `.safetensors` file, which every command takes."""
    path = Path(path).expanduser()
    require(path.suffix == ".safetensors", f"{path}: the file's name must end in .safetensors.")
    save_tensors(path, KIND, {"spec": asdict(model.spec)}, model.state_dict())


def load_model(model: PathLike) -> YOLOv8:
    """Load a `torch.nn.Module`, in float32 and in evaluation mode.

    `model` is a weight file of ours, a run folder, an Ultralytics `.pt` file or a model's name.
    """
    path = find_weights(model)
    return parse_model(read_bytes(path, limits.CHECKPOINT_BYTES), path)


def parse_model(content: bytes, path: Path) -> YOLOv8:
    """Make a model from the content of the weight file at `path`."""
    read = read_ultralytics if path.suffix.lower() == ".pt" else _read_own
    spec, tensors = read(content, path)
    return _build_model(spec, tensors, path)


def _build_model(spec: ModelSpec, tensors: dict[str, Tensor], path: Path) -> YOLOv8:
    """Put a file's tensors into the network that its spec describes. `path` is for messages."""
    limits.check_imgsz(spec.imgsz)
    tensors = {name: _as_float32(tensor) for name, tensor in tensors.items()}
    try:
        # A damaged description must not make us build millions of layers.
        is_plausible = spec.num_classes > 0 and max(*spec.depths, spec.neck_depth) < len(tensors)
        if not (is_plausible and spec.head_fits_task) or spec.strides != Metadata.strides:
            raise ValueError("the description fits no YOLOv8")
        with torch.device("meta"):  # nothing is allocated until the shapes are known to fit
            model = YOLOv8(spec)
        model.load_state_dict(tensors, assign=True)
    except (RuntimeError, LookupError, TypeError, ValueError) as error:
        message = f"{path}: its weights do not fit YOLOv8. It is damaged, or a modified network."
        raise InputError(message) from error
    require(
        all(bool(tensor.isfinite().all()) for tensor in tensors.values()),
        f"{path}: some weights are not finite numbers. Use an earlier checkpoint.",
    )
    return model.eval()


def _as_float32(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.is_floating_point() else tensor


def _read_own(content: bytes, path: Path) -> tuple[ModelSpec, dict[str, Tensor]]:
    remedy = "Give a run's best.safetensors or last.safetensors."
    with open_tensors(content, path, KIND, remedy) as stored:
        if stored.description["format_version"] == 1:
            entries = _spec_of_format_1(stored.description)
        else:
            entries = dict(stored.description["spec"])
        entries["names"] = map(str, entries["names"])
        for name in ("names", "strides", "channels", "depths"):  # JSON has no tuples
            entries[name] = tuple(entries[name])
        if entries.get("skeleton"):
            entries["skeleton"] = Skeleton.from_dict(entries["skeleton"])
        return ModelSpec(**entries), stored.tensors


def _spec_of_format_1(description: dict[str, Any]) -> dict[str, Any]:
    """Format 1 stored two depths, and left the box branch's width to a rule."""
    old = description["architecture"]
    return {
        "names": description["names"],
        "imgsz": description["imgsz"],
        "strides": (8, 16, 32),
        "channels": old["channels"],
        "depths": (old["shallow"], old["deep"], old["deep"], old["shallow"]),
        "neck_depth": old["shallow"],
        "box_width": max(old["channels"][2] // 4, 64),
        "class_width": old["class_width"],
        "block": old["block"],
    }
