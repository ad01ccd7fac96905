"""Find the file for what a user calls a model, and download published models.

Apart from video streams, this is onelook's only use of the network.
"""

import os
from pathlib import Path

from onelook.console import note
from onelook.errors import InputError, needs_full_install, require
from onelook.models.spec import SCALES
from onelook.options import PathLike

STARTER = "starter"  # the bundled model
STARTER_FILE = Path(__file__).with_name("starter.safetensors")
HUB_REPOSITORY = "Ultralytics/YOLOv8"
PUBLISHED = tuple(
    f"yolov8{scale}{task}" for task in ("", "-seg", "-pose", "-obb") for scale in SCALES
)
NAMED_MODELS = (STARTER, *PUBLISHED)
WEIGHT_SUFFIXES = (".safetensors", ".pt")
EXPORT_SUFFIXES = (".onnx", ".xml", ".tflite")


def find_model(model: PathLike) -> Path:
    """Find a weight file or an export. A run stands for its best weights."""
    if model == STARTER:
        return STARTER_FILE
    path = Path(os.path.expanduser(model))
    exists = os.path.exists(path)
    names_published_file = str(model).removesuffix(".pt") in PUBLISHED
    if model in PUBLISHED or (names_published_file and not exists):
        return _published(path.stem)

    require(
        model not in SCALES,
        f"'{model}' is an untrained network. Give weights: a file, starter, or yolov8{model}.",
    )
    require(
        exists,
        f"{model}: there is no such model. Give a weight file such as runs/train/best.safetensors, "
        "starter, or one of yolov8n ... yolov8x to download the published COCO weights.",
    )
    best_of_run = path / "best.safetensors"
    if best_of_run.is_file():
        return best_of_run
    require(
        path.is_dir() or path.suffix.lower() in WEIGHT_SUFFIXES + EXPORT_SUFFIXES,
        f"{model}: a model is a .safetensors, .pt, .onnx or .tflite file, or an export's folder.",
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


def _published(name: str) -> Path:
    """Find Ultralytics' published weights."""
    return download(
        HUB_REPOSITORY,
        f"{name}.pt",
        remedy="give that file as the model",
        notice=f"Downloaded {name}. Ultralytics publishes these weights under AGPL-3.0; "
        "onelook's MIT licence does not apply.",
    )


def download(repository: str, filename: str, *, remedy: str, notice: str = "") -> Path:
    """Fetch a file from Hugging Face, unless its cache has it. A download prints `notice`."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    with needs_full_install(f"Downloading {filename}"):
        from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

    constants.HF_HUB_DISABLE_TELEMETRY = True  # the variable may have been read before it was set

    cached = try_to_load_from_cache(repository, filename)
    if isinstance(cached, str):
        return Path(cached)
    try:
        path = hf_hub_download(repository, filename, token=False)
    except Exception as error:  # the client raises its own errors and those of its HTTP library
        url = f"https://huggingface.co/{repository}/resolve/main/{filename}"
        raise InputError(
            f"Cannot download {filename} ({type(error).__name__}). "
            f"On a computer that is online, save {url} and {remedy}."
        ) from error
    if notice:
        note(notice)
    return Path(path)
