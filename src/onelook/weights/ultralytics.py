"""Imports a checkpoint written by Ultralytics, without that package."""

import re
import zipfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from torch import Tensor

from onelook.errors import InputError, require
from onelook.models.spec import ModelSpec
from onelook.weights.unpickle import Archive, Inert

# Their layers in order: (their class, our name). Layers without weights need no name.
LAYERS = [
    ("Conv", "backbone.stem"),
    *[
        ("Conv", "backbone.down2"),
        ("C2f", "backbone.stage2"),
        ("Conv", "backbone.down3"),
        ("C2f", "backbone.stage3"),
    ],
    *[
        ("Conv", "backbone.down4"),
        ("C2f", "backbone.stage4"),
        ("Conv", "backbone.down5"),
        ("C2f", "backbone.stage5"),
    ],
    ("SPPF", "backbone.sppf"),
    *[("Upsample", ""), ("Concat", ""), ("C2f", "neck.top_down4")],
    *[("Upsample", ""), ("Concat", ""), ("C2f", "neck.top_down3")],
    *[("Conv", "neck.down4"), ("Concat", ""), ("C2f", "neck.bottom_up4")],
    *[("Conv", "neck.down5"), ("Concat", ""), ("C2f", "neck.bottom_up5")],
    ("Detect", "head"),
]
# Inside a layer: their class -> (pattern, replacement) for the names of its tensors.
RENAMES = {
    "Conv": [],
    "C2f": [
        ("^cv1", "expand"),
        ("^cv2", "merge"),
        (r"^m\.", "chain."),
        ("cv1", "first"),
        ("cv2", "second"),
    ],
    "SPPF": [("^cv1", "reduce"), ("^cv2", "merge")],
    "Detect": [
        *[("^cv2", "box"), ("^cv3", "cls")],
        *[
            (r"(?<=\d)\.0\.", ".first."),
            (r"(?<=\d)\.1\.", ".second."),
            (r"(?<=\d)\.2\.", ".logits."),
        ],
    ],
}
# A layer that gives a checkpoint away -> what the checkpoint is.
OTHER_MODELS = {
    "Segment": "a segmentation model",
    "Pose": "a pose model",
    "OBB": "an oriented-box model",
    "Classify": "a classification model",
    "WorldDetect": "a YOLO-World model",
    "YOLOE": "a YOLOE model",
    "RTDETR": "an RT-DETR model",
    "v10Detect": "a YOLOv10 model",
    "A2C2f": "a YOLO12 model",
    "C3k2": "a YOLO11 or YOLO26 model",
    "RepNCSPELAN": "a YOLOv9 model",
    "C3": "a YOLOv5 model",
}


def read_ultralytics(path: Path) -> tuple[ModelSpec, dict[str, Tensor]]:
    try:
        with zipfile.ZipFile(path) as file:
            return _convert(Archive(file, path), path)
    except InputError:
        raise
    except Exception as error:  # a damaged pickle can describe any object at all
        raise InputError(
            f"{path}: cannot read it as an Ultralytics checkpoint. It is damaged, cut short, or another kind of file."
        ) from error


def _convert(archive: Archive, path: Path) -> tuple[ModelSpec, dict[str, Tensor]]:
    checkpoint = archive.root
    model = (
        (checkpoint.get("ema") or checkpoint.get("model")) if isinstance(checkpoint, dict) else None
    )
    if not isinstance(model, Inert) or "model" not in model.state.get("_modules", {}):
        raise InputError(
            f"{path}: this PyTorch file holds no Ultralytics model. Give the best.pt of a YOLOv8 run."
        )
    layers = list(model.state["_modules"]["model"].state["_modules"].values())
    _require_yolov8([layer.kind for layer in layers], path)

    tensors = {}
    for layer, (kind, our_name) in zip(layers, LAYERS, strict=True):
        for name, module in islice(
            _modules(layer), 1000
        ):  # a pickle can share one module a billion times
            activation = module.kind if name.endswith("act.") else "SiLU"
            require(activation == "SiLU", f"{path}: it uses {activation} where YOLOv8 has SiLU.")
            for leaf, saved in (
                *module.state["_parameters"].items(),
                *module.state["_buffers"].items(),
            ):
                if saved is not None and not name.startswith(
                    "dfl."
                ):  # the DFL weight is the constant 0..15
                    renamed = re.sub(r"\bbn\.", "norm.", name + leaf)
                    for pattern, replacement in RENAMES[kind]:
                        renamed = re.sub(pattern, replacement, renamed)
                    tensors[f"{our_name}.{renamed}"] = archive.tensor(saved)
    require(
        "backbone.stem.norm.weight" in tensors,
        f"{path}: it was saved after fusing. Give the file from training.",
    )

    names = model.state["names"]
    names = [names[index] for index in range(len(names))]
    imgsz = (checkpoint.get("train_args") or {}).get("imgsz", 640)
    if not all(isinstance(name, str | int | float) for name in names):
        raise TypeError("class names")
    imgsz = int(max(imgsz) if isinstance(imgsz, list | tuple) else imgsz)
    return _measure(tensors, tuple(map(str, names)), imgsz), tensors


def _require_yolov8(kinds: list[str], path: Path) -> None:
    if kinds != [kind for kind, _ in LAYERS]:
        matches = (
            what
            for sign, what in OTHER_MODELS.items()
            if any(kind.startswith(sign) for kind in kinds)
        )
        what = next(matches, f"another architecture ({len(kinds)} layers, ending in {kinds[-1]})")
        raise InputError(
            f"{path}: this is {what}. onelook reads YOLOv8 detection checkpoints only."
        )


def _modules(module: Any, prefix: str = "") -> Iterator[tuple[str, Inert]]:
    """A module and all below it, each with its dotted name."""
    if prefix.count(".") > 5:
        raise ValueError("nested deeper than YOLOv8")
    yield prefix, module
    for name, child in module.state["_modules"].items():
        yield from _modules(child, f"{prefix}{name}.")


def _measure(tensors: dict[str, Tensor], names: tuple[str, ...], imgsz: int) -> ModelSpec:
    """The file's own widths count, not its scale's: early releases did not cap the class branch."""

    def depth(stage: str) -> int:
        return sum(
            name.startswith(f"backbone.{stage}.") and name.endswith("first.conv.weight")
            for name in tensors
        )

    widening = ("stem", "down2", "down3", "down4", "down5")
    channels = tuple(len(tensors[f"backbone.{layer}.conv.weight"]) for layer in widening)
    return ModelSpec(
        names,
        imgsz,
        channels=channels,
        depths=tuple(depth(f"stage{level}") for level in (2, 3, 4, 5)),
        neck_depth=depth("stage2"),
        box_width=tensors["head.box.0.logits.weight"].shape[1],
        class_width=tensors["head.cls.0.logits.weight"].shape[1],
    )
