"""Find the file for what a user calls a model, and download the published weights.

Apart from video streams, this is onelook's only use of the network.
"""

import os
from pathlib import Path

from onelook.console import note
from onelook.errors import InputError, require
from onelook.models.spec import SCALES
from onelook.options import PathLike

HUB_REPOSITORY = "Ultralytics/YOLOv8"
PUBLISHED = tuple(f"yolov8{scale}" for scale in SCALES)
WEIGHT_SUFFIXES = (".safetensors", ".pt")
EXPORT_SUFFIXES = (".onnx", ".xml")


def find_model(model: PathLike) -> Path:
    """Find a weight file, an ONNX file or an OpenVINO model. A run stands for its best weights."""
    path = Path(os.path.expanduser(model))
    exists = os.path.exists(path)
    names_published_file = str(model).removesuffix(".pt") in PUBLISHED
    if model in PUBLISHED or (names_published_file and not exists):
        return _download(path.stem)

    require(
        model not in SCALES,
        f"'{model}' is an untrained network. Give weights: a file, or yolov8{model}.",
    )
    require(
        exists,
        f"{model}: there is no such model. Give a weight file such as runs/train/best.safetensors, "
        "or one of yolov8n ... yolov8x to download the published COCO weights.",
    )
    best_of_run = path / "best.safetensors"
    if best_of_run.is_file():
        return best_of_run
    require(
        path.is_dir() or path.suffix.lower() in WEIGHT_SUFFIXES + EXPORT_SUFFIXES,
        f"{model}: a model is a .safetensors, .pt or .onnx file, or an OpenVINO folder.",
    )
    return path


def find_weights(model: PathLike) -> Path:
    """Find a weight file, and refuse an export."""
    path = find_model(model)
    require(
        path.suffix.lower() in WEIGHT_SUFFIXES,
        f"{model}: this needs a .safetensors or .pt file, not an export.",
    )
    return path


def _download(name: str) -> Path:
    """Fetch published weights, unless Hugging Face's cache has them already."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

    constants.HF_HUB_DISABLE_TELEMETRY = True  # the variable may have been read before it was set

    filename = f"{name}.pt"
    cached = try_to_load_from_cache(HUB_REPOSITORY, filename)
    if isinstance(cached, str):
        return Path(cached)
    try:
        path = hf_hub_download(HUB_REPOSITORY, filename, token=False)
    except Exception as error:  # the client raises its own errors and those of its HTTP library
        url = f"https://huggingface.co/{HUB_REPOSITORY}/resolve/main/{filename}"
        raise InputError(
            f"Cannot download {name} ({type(error).__name__}). "
            f"On a computer that is online, save {url} and give that file as the model."
        ) from error
    note(
        f"Downloaded {name}. Ultralytics publishes these weights under AGPL-3.0; "
        "onelook's MIT licence does not apply."
    )
    return Path(path)
