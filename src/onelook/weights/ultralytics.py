"""Import a checkpoint that Ultralytics wrote, without that package.

The file is a pickled tree of modules. Its tensors are renamed, and the spec is measured from them.
"""

import io
import re
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from onelook.errors import InputError, require
from onelook.models.spec import ModelSpec
from onelook.structures.names import plain_names
from onelook.structures.skeleton import Skeleton
from onelook.weights.unpickle import Archive, StandIn

PREVIOUS = -1
MAX_MODULES = 1000  # in one layer; a pickle can share one module a billion times
MAX_DEPTH = 5


class Layer(NamedTuple):
    kind: str  # their class
    name: str = ""  # our module, if it has weights
    inputs: int | list[int] = PREVIOUS  # the layers that it reads


LAYERS = [
    Layer("Conv", "backbone.stem"),
    Layer("Conv", "backbone.down2"),
    Layer("C2f", "backbone.stage2"),
    Layer("Conv", "backbone.down3"),
    Layer("C2f", "backbone.stage3"),
    Layer("Conv", "backbone.down4"),
    Layer("C2f", "backbone.stage4"),
    Layer("Conv", "backbone.down5"),
    Layer("C2f", "backbone.stage5"),
    Layer("SPPF", "backbone.sppf"),
    Layer("Upsample"),
    Layer("Concat", inputs=[PREVIOUS, 6]),
    Layer("C2f", "neck.top_down4"),
    Layer("Upsample"),
    Layer("Concat", inputs=[PREVIOUS, 4]),
    Layer("C2f", "neck.top_down3"),
    Layer("Conv", "neck.down4"),
    Layer("Concat", inputs=[PREVIOUS, 12]),
    Layer("C2f", "neck.bottom_up4"),
    Layer("Conv", "neck.down5"),
    Layer("Concat", inputs=[PREVIOUS, 9]),
    Layer("C2f", "neck.bottom_up5"),
    Layer("Detect", "head", inputs=[15, 18, 21]),
]
TASK_OF_HEAD = {"Detect": "detect", "Segment": "segment", "Pose": "pose", "OBB": "obb"}

# For each kind of layer, the substitutions that turn their tensors' names into ours, in order.
RENAMES = {
    "C2f": {"^cv1": "expand", "^cv2": "merge", r"^m\.": "chain.", "cv1": "first", "cv2": "second"},
    "SPPF": {"^cv1": "reduce", "^cv2": "merge"},
    "Detect": {
        "^cv2": "box",
        "^cv3": "cls",
        "^cv4": "extra",
        r"^proto\.cv1": "proto.first",
        r"^proto\.cv2": "proto.second",
        r"^proto\.cv3": "proto.maps",
        "^proto": "prototypes",
        r"(?<=\d)\.0\.": ".first.",
        r"(?<=\d)\.1\.": ".second.",
        r"(?<=\d)\.2\.": ".logits.",
    },
}

# How the name of a layer's class begins, and what that makes the checkpoint.
OTHER_TASKS = {
    "Classify": "a classification model",
    "WorldDetect": "a YOLO-World model",
    "YOLOE": "a YOLOE model",
    "RTDETR": "an RT-DETR model",
}
OTHER_DETECTORS = {
    "v10Detect": "a YOLOv10 model",
    "A2C2f": "a YOLO12 model",
    "C3k2": "a YOLO11 or YOLO26 model",
    "RepNCSPELAN": "a YOLOv9 model",
    "C3": "a YOLOv5 model",
}


def read_ultralytics(content: bytes, path: Path) -> tuple[ModelSpec, dict[str, Tensor]]:
    """Return the spec of a YOLOv8 checkpoint, and its tensors under our names."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as file:
            return _convert(Archive(file, path), path)
    except InputError:
        raise
    except Exception as error:  # a damaged pickle can describe any object at all
        raise InputError(
            f"{path}: cannot read it as an Ultralytics checkpoint. "
            "It is damaged, cut short, or another kind of file."
        ) from error


def _convert(archive: Archive, path: Path) -> tuple[ModelSpec, dict[str, Tensor]]:
    checkpoint = archive.root if isinstance(archive.root, dict) else {}
    model = checkpoint.get("ema") or checkpoint.get("model")
    if not isinstance(model, StandIn) or "model" not in model.state.get("_modules", {}):
        raise InputError(
            f"{path}: this PyTorch file holds no Ultralytics model. "
            "Give the best.pt of a YOLOv8 run."
        )
    saved_layers = list(_children(_children(model)["model"]).values())
    _require_yolov8_layers([saved.kind for saved in saved_layers], path)

    tensors = {}
    sppf_activation = True
    for saved, layer in zip(saved_layers, LAYERS, strict=True):
        for name, module in islice(_walk(saved), MAX_MODULES):
            if layer.kind == "SPPF" and name == "cv1.act." and module.kind == "Identity":
                sppf_activation = False  # as many 8.4 releases build it
            elif not name.startswith("dfl."):  # which only holds the constants 0 to R - 1
                _require_unmodified(module, name, layer, path)
                for key, tensor in _saved_tensors(module).items():
                    tensors[_our_name(layer, name + key)] = archive.tensor(tensor)
    require(
        "backbone.stem.norm.weight" in tensors,
        f"{path}: it was saved after fusing. Give the file from training.",
    )

    head = saved_layers[-1]
    spec = _measure(tensors, _class_names(model), _imgsz(checkpoint), sppf_activation)
    spec = replace(spec, task=TASK_OF_HEAD[head.kind])
    if "kpt_shape" in head.state:
        skeleton = Skeleton.from_yolo(head.state["kpt_shape"], model.state.get("kpt_names"))
        spec = replace(spec, skeleton=skeleton)
    if spec.reg_max == 1:  # their head then predicts each distance itself, not a distribution
        raise _other_detector(path, "a network without DFL")
    return spec, tensors


def _children(module: StandIn) -> Mapping[str, StandIn]:
    return module.state["_modules"]


def _walk(module: StandIn, prefix: str = "") -> Iterator[tuple[str, StandIn]]:
    """Yield a module and all below it, each with the prefix of its tensors' names."""
    if prefix.count(".") > MAX_DEPTH:
        raise ValueError("nested deeper than YOLOv8")
    yield prefix, module
    for name, child in _children(module).items():
        yield from _walk(child, f"{prefix}{name}.")


def _saved_tensors(module: StandIn) -> dict[str, StandIn]:
    saved = {**module.state["_parameters"], **module.state["_buffers"]}
    return {key: tensor for key, tensor in saved.items() if tensor is not None}


def _our_name(layer: Layer, their_name: str) -> str:
    name = re.sub(r"\bbn\.", "norm.", their_name)
    for pattern, replacement in RENAMES.get(layer.kind, {}).items():
        name = re.sub(pattern, replacement, name)
    return f"{layer.name}.{name}"


def _require_yolov8_layers(kinds: list[str], path: Path) -> None:
    """Refuse any other architecture, and say which it is."""
    if kinds[:-1] == [layer.kind for layer in LAYERS[:-1]] and kinds[-1] in TASK_OF_HEAD:
        return
    for start, what in OTHER_TASKS.items():
        if any(kind.startswith(start) for kind in kinds):
            raise InputError(
                f"{path}: this is {what}. onelook reads YOLOv8 checkpoints for boxes, masks, "
                "keypoints and rotated boxes."
            )
    for start, what in OTHER_DETECTORS.items():
        if any(kind.startswith(start) for kind in kinds):
            raise _other_detector(path, what)
    what = f"another architecture ({len(kinds)} layers, ending in {kinds[-1]})"
    raise _other_detector(path, what)


def _require_unmodified(module: StandIn, name: str, layer: Layer, path: Path) -> None:
    """Refuse a module that has YOLOv8's tensors, but would compute something else with them."""
    if name.endswith("act.") and module.kind != "SiLU":
        raise _other_detector(path, f"a network that uses {module.kind} where YOLOv8 has SiLU")

    settings: dict[str, dict[str, object]] = {
        "Conv2d": {"dilation": (1, 1), "stride": (2, 2) if layer.kind == "Conv" else (1, 1)},
        "Bottleneck": {"add": layer.name.startswith("backbone")},
        "SPPF": {"n": 3, "add": False},
        "MaxPool2d": {"kernel_size": 5},
        "Upsample": {"mode": "nearest", "scale_factor": 2},
        "Concat": {"f": layer.inputs},
        **{head: {"f": layer.inputs} for head in TASK_OF_HEAD},
    }
    for key, expected in settings.get(module.kind, {}).items():
        if module.state.get(key, expected) != expected:
            raise _other_detector(path, f"a modified YOLOv8 (the `{key}` of a {module.kind})")


def _other_detector(path: Path, what: str) -> InputError:
    return InputError(
        f"{path}: this is {what}, and onelook reads the checkpoints of plain YOLOv8 only. "
        f'To predict and validate with it, run `yolo export model="{path.name}" format=onnx` '
        "in Ultralytics, and give the .onnx file as the model."
    )


def _class_names(model: StandIn) -> tuple[str, ...]:
    numbered = model.state["names"]
    return plain_names([numbered[index] for index in range(len(numbered))])


def _imgsz(checkpoint: Mapping[str, Any]) -> int:
    train_args = checkpoint.get("train_args") or {}
    imgsz = train_args.get("imgsz", 640)
    return int(max(imgsz) if isinstance(imgsz, list | tuple) else imgsz)


def _measure(
    tensors: Mapping[str, Tensor], names: tuple[str, ...], imgsz: int, sppf_activation: bool
) -> ModelSpec:
    """Read the widths and depths from the tensors. A scale does not fix them in every release."""

    def width(conv: str) -> int:
        return len(tensors.get(f"{conv}.conv.weight", ()))

    def depth(stage: str) -> int:
        count = 0
        while f"{stage}.chain.{count}.first.conv.weight" in tensors:
            count += 1
        return count

    downsampling = ("stem", "down2", "down3", "down4", "down5")
    return ModelSpec(
        names,
        imgsz,
        channels=tuple(width(f"backbone.{conv}") for conv in downsampling),
        depths=tuple(depth(f"backbone.stage{level}") for level in (2, 3, 4, 5)),
        neck_depth=depth("neck.top_down4"),
        box_width=width("head.box.0.first"),
        class_width=width("head.cls.0.first"),
        reg_max=len(tensors["head.box.0.logits.weight"]) // 4,
        sppf_activation=sppf_activation,
        extra_outputs=len(tensors.get("head.extra.0.logits.weight", ())),
        extra_width=width("head.extra.0.first"),
        prototype_width=width("head.prototypes.first"),
    )
