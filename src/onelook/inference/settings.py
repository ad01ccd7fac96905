"""The options of prediction. This imports nothing heavy, since `--help` reads it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from onelook.io import limits
from onelook.options import Device, option

Classes = Iterable[str | int] | str | int


@dataclass(frozen=True, kw_only=True)
class EngineSettings:
    """How the model is run. Prediction and evaluation share these."""

    imgsz: int | None = option(
        None, "long side of the input in pixels (default: the model's)", 32, limits.IMGSZ
    )
    device: Device = option("auto", "cpu, mps, cuda or a GPU's number")
    engine: Literal["auto", "openvino", "onnxruntime", "torch", "cuda", "triton"] = option(
        "auto", "what runs the network (cuda and triton have not yet been tried on a GPU)"
    )
    precision: Literal["auto", "float32"] = option(
        "auto", "auto is 16 bits where the hardware gains from it"
    )
    tile: int | None = option(
        None, "work on overlapping tiles with this side, in the image's pixels", 32
    )
    iou: float = option(0.7, "a box that overlaps a better one by more than this is dropped", 0, 1)


@dataclass(frozen=True, kw_only=True)
class FilterSettings:
    """Which detections are reported."""

    conf: float = option(0.25, "lowest score to report", 0, 1)
    agnostic: bool = option(False, "let boxes of different classes suppress each other")
    classes: Classes | None = None  # names or ids; None for all


@dataclass(frozen=True, kw_only=True)
class TrackSettings:
    """How objects are followed from frame to frame."""

    track_buffer: int = option(30, "frames for which an unseen object keeps its id", 0)
    track_iou: float = option(0.1, "least IoU of a box with the one that a track foresees", 0, 1)
    track_conf: float = option(0.5, "detections from this score up are matched first", 0, 1)
