"""What can be set about an export."""

from dataclasses import dataclass
from typing import Literal

from onelook.io import limits
from onelook.options import option


@dataclass(frozen=True, kw_only=True)
class ExportSettings:
    format: Literal["onnx", "openvino", "ncnn", "litert"] = option(
        "onnx", "an ONNX file, an OpenVINO folder, an NCNN folder, or a LiteRT file"
    )
    imgsz: int | None = option(
        None, "long side of the input in pixels (default: the model's)", 32, limits.IMGSZ
    )
    static: bool = option(
        False, "fix the input at one image of imgsz x imgsz, for readers that need it"
    )
    overwrite: bool = option(False, "replace an earlier export of that name")
    nms: bool = option(False, "put NMS inside the model")
    conf: float = option(0.25, "with nms: lowest score to report", 0, 1)
    iou: float = option(
        0.7, "with nms: a box that overlaps a better one by more than this is dropped", 0, 1
    )
