"""Quantise an OpenVINO model's convolutions to INT8, with NNCF."""

import logging
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from typing import TYPE_CHECKING

import numpy as np

from onelook.backends.runtimes import import_nncf, import_openvino
from onelook.datasets.dataset import Dataset
from onelook.io.images import read_for_size
from onelook.structures.boxes import Array
from onelook.structures.letterbox import Letterbox

if TYPE_CHECKING:
    import openvino

CALIBRATION_IMAGES = 200


def read_calibration_images(
    dataset: Dataset,
    imgsz: int,
    stride: int,
    fixed_size: tuple[int, int] | None,
    count: int = CALIBRATION_IMAGES,
) -> list[Array]:
    """Letterbox a random choice of the training images, the same each time."""
    samples = dataset.splits.get("train") or dataset.split("all")
    chosen = np.random.default_rng(0).permutation(len(samples))[:count]
    images = []
    for index in chosen:
        pixels, header = read_for_size(samples[index].path, imgsz)
        letterbox = Letterbox.plan(*header.size, imgsz, stride, fixed_size)
        images.append(letterbox.apply(pixels))
    return images


def quantise(
    model: "openvino.Model", images: Sequence[Array], make_inputs: Callable[[Array], object]
) -> "openvino.Model":
    """Return the model in INT8, with the ranges that its activations have on `images`."""
    nncf = import_nncf()
    nncf.set_log_level(logging.ERROR)
    _simplify(model)
    scope_class = getattr(nncf, "Scope", None) or nncf.IgnoredScope  # its older name
    left_in_float = scope_class(names=_after_the_convolutions(model), validate=False)
    with redirect_stdout(sys.stderr):  # its progress bars
        return nncf.quantize(
            model,
            nncf.Dataset(images, make_inputs),
            preset=nncf.QuantizationPreset.MIXED,  # SiLU's range is lopsided, so use a zero point
            subset_size=len(images),
            ignored_scope=left_in_float,
        )


def _simplify(model: "openvino.Model") -> None:
    """Make each layer a convolution, a bias and a Swish, or NNCF quantises the steps between."""
    openvino = import_openvino()
    from openvino.passes import ConstantFolding, Manager

    for operation in model.get_ordered_ops():
        if operation.get_type_name() == "Multiply":
            x, gate = operation.input_values()
            if gate.get_node().get_type_name() == "Sigmoid":
                operation.output(0).replace(openvino.opset13.swish(x).output(0))
    passes = Manager()
    passes.register_pass(ConstantFolding())
    passes.run_passes(model)


def _after_the_convolutions(model: "openvino.Model") -> list[str]:
    """Name the operations that feed no convolution. They turn logits into pixels, in float."""
    feeds_convolution: set[str] = set()
    others = []
    for operation in reversed(model.get_ordered_ops()):
        name = operation.get_friendly_name()
        if operation.get_type_name() == "Convolution" or name in feeds_convolution:
            for value in operation.input_values():
                feeds_convolution.add(value.get_node().get_friendly_name())
        else:
            others.append(name)
    return others
