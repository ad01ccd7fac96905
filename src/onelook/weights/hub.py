"""From what a user calls a model to a file. The only network access in onelook, apart from video streams, is here."""

import os
from pathlib import Path

from onelook.console import note
from onelook.errors import InputError, require
from onelook.models.spec import SCALES

HUB_REPOSITORY = "Ultralytics/YOLOv8"
PUBLISHED = tuple(f"yolov8{scale}" for scale in SCALES)
WEIGHT_SUFFIXES = (".safetensors", ".pt")


def find_model(model: str | os.PathLike[str]) -> Path:
    """A weight file, an ONNX file or an OpenVINO folder. A run folder stands for its best weights."""
    path = Path(os.path.expanduser(model))
    if model in PUBLISHED or (str(model).removesuffix(".pt") in PUBLISHED and not path.exists()):
        return _published(path.stem)
    require(
        model not in SCALES,
        f"'{model}' is an untrained network. Give weights: a file, or yolov8{model}.",
    )
    require(
        os.path.exists(path),
        f"{model}: there is no such model. Give a weight file such as runs/train/best.safetensors, "
        "or one of yolov8n ... yolov8x to download the published COCO weights.",
    )
    if (path / "best.safetensors").is_file():
        return path / "best.safetensors"
    require(
        path.is_dir() or path.suffix.lower() in (*WEIGHT_SUFFIXES, ".onnx", ".xml"),
        f"{model}: a model is a .safetensors, .pt or .onnx file, or an OpenVINO folder.",
    )
    return path


def find_weights(model: str | os.PathLike[str]) -> Path:
    path = find_model(model)
    require(
        path.suffix.lower() in WEIGHT_SUFFIXES,
        f"{model}: this needs a .safetensors or .pt file, not an export.",
    )
    return path


def _published(name: str) -> Path:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

    constants.HF_HUB_DISABLE_TELEMETRY = (
        True  # the variable is read only once, which may have been before
    )

    if isinstance(cached := try_to_load_from_cache(HUB_REPOSITORY, f"{name}.pt"), str):
        return Path(cached)
    try:
        path = hf_hub_download(HUB_REPOSITORY, f"{name}.pt", token=False)
    except Exception as error:  # the client raises its own errors and those of its HTTP library
        raise InputError(
            f"Cannot download {name} ({type(error).__name__}). On a computer that is online, save "
            f"https://huggingface.co/{HUB_REPOSITORY}/resolve/main/{name}.pt and give that file as the model."
        ) from error
    note(
        f"Downloaded {name}. Ultralytics publishes these weights under AGPL-3.0; onelook's MIT licence does not apply."
    )
    return Path(path)
