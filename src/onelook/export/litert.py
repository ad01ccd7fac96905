"""Write a LiteRT file, in float16 or INT8, through LiteRT's own converter and quantiser."""

import io
import json
import warnings
import zipfile
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from onelook.backends.litert import METADATA_FILE
from onelook.backends.pytorch import decode_all
from onelook.errors import needs_extra
from onelook.models.head import Anchors, HeadOutput, make_anchors
from onelook.models.yolov8 import YOLOv8
from onelook.structures.boxes import Array
from onelook.tasks import task_of

# The converter names each operation after its module. Decoding is in none of these, and so stays
# in float: one INT8 scale could not hold both pixels and scores.
CONVOLUTIONAL_MODULES = r"\.(Backbone|Neck|Branch|Prototypes)_"


class WholeModel(nn.Module):
    """From (1, H, W, 3) images in 0..1 to the outputs of an ONNX export."""

    def __init__(self, model: YOLOv8, size: tuple[int, int]) -> None:
        super().__init__()
        self.model = model.fused()
        self.points, self.strides = make_anchors(size[1], size[0], model.spec.strides)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        output: HeadOutput = self.model(images.permute(0, 3, 1, 2))
        output = output._replace(anchors=Anchors(self.points, self.strides))  # as constants
        xyxy, scores, extras, prototypes = decode_all(output, task_of(self.model.spec))
        top_left, bottom_right = xyxy.chunk(2, dim=2)
        columns = [(top_left + bottom_right) / 2, bottom_right - top_left, scores, extras]
        rows = torch.cat([values for values in columns if values is not None], dim=2)
        return (rows.mT,) if prototypes is None else (rows.mT, prototypes)


def write_litert(
    path: Path, model: YOLOv8, size: tuple[int, int], calibration_images: Sequence[Array]
) -> None:
    """With `calibration_images`, which are letterboxed, the convolutions are quantised to INT8."""
    with needs_extra("litert", "Export to LiteRT"):
        import litert_torch

    example = {"images": torch.zeros(1, size[1], size[0], 3)}
    # Both tools narrate every step.
    with redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        litert_torch.convert(WholeModel(model, size).eval(), sample_kwargs=example).export(
            str(path)
        )
        content = _quantise(path.read_bytes(), calibration_images)
    path.write_bytes(content)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(METADATA_FILE, json.dumps(model.spec.to_entries()))


def _quantise(content: bytes, images: Sequence[Array]) -> bytes:
    """Convert to INT8 with the ranges that `images` give, or without any to float16 weights."""
    from ai_edge_quantizer import algorithm_manager, qtyping, quantizer

    converter = quantizer.Quantizer(bytearray(content))
    operations = qtyping.TFLOperationName.ALL_SUPPORTED
    if not images:
        as_float16 = algorithm_manager.AlgorithmName.FLOAT_CASTING
        converter.add_weight_only_config(".*", operations, 16, algorithm_key=as_float16)
        return bytes(converter.quantize().quantized_model)

    converter.add_static_config(CONVOLUTIONAL_MODULES, operations, 8, 8)
    inputs = [{"images": image[None] / np.float32(255)} for image in images]
    ranges = converter.calibrate({"serving_default": inputs}, num_threads=torch.get_num_threads())
    return bytes(converter.quantize(ranges).quantized_model)
