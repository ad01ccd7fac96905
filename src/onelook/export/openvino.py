"""An OpenVINO folder, in float or INT8."""

import errno
import logging
import math
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import yaml

from onelook.backends.choose import SPARSE_MODEL
from onelook.backends.exported import standard_input
from onelook.backends.runtimes import import_nncf, import_openvino, openvino_core
from onelook.backends.sparse import sparse_inputs
from onelook.models.spec import Metadata
from onelook.structures.boxes import Array


def write_openvino(
    folder: Path,
    standard: bytes,
    sparse: bytes | None,
    metadata: Metadata,
    calibration: Sequence[Array],
) -> None:
    """`model.xml` is for any program. The sparse twin beside it is the same network as onelook runs it, faster.

    With `calibration`, letterboxed images, the convolutions are quantised to INT8.
    """
    openvino = import_openvino()
    graphs: list[tuple[bytes | None, Path, Callable[[Array], Any]]] = [
        (standard, Path("model.xml"), standard_input),
        (sparse, SPARSE_MODEL, lambda image: sparse_inputs(image, 0.25)),
    ]
    for graph, path, to_inputs in graphs:
        if graph:
            model = openvino_core().read_model(graph)
            if calibration:
                model = _quantised(model, calibration, to_inputs)
            (folder / path).parent.mkdir(exist_ok=True, parents=True)
            try:
                openvino.save_model(model, folder / path, compress_to_fp16=False)
            except RuntimeError as error:  # it does not say why
                raise OSError(errno.EIO, "OpenVINO could not save it; is the disk full?") from error
    entries = {
        "task": "detect",
        "stride": metadata.max_stride,
        "batch": 1,
        "imgsz": [metadata.imgsz] * 2,
    }
    text = yaml.safe_dump(
        {**entries, "names": dict(enumerate(metadata.names))}, allow_unicode=True, sort_keys=False
    )
    (folder / "metadata.yaml").write_text(text, encoding="utf-8")


def _quantised(model: Any, images: Sequence[Array], to_inputs: Callable[[Array], Any]) -> Any:
    nncf = import_nncf()
    _simplify(model)
    nncf.set_log_level(logging.ERROR)
    with redirect_stdout(sys.stderr):  # its progress bars
        return nncf.quantize(
            model,
            nncf.Dataset(images, to_inputs),
            preset=nncf.QuantizationPreset.MIXED,  # SiLU's outputs are lopsided, so activations get a zero point
            subset_size=len(images),
            ignored_scope=nncf.IgnoredScope(names=_after_the_network(model), validate=False),
        )


def _simplify(model: Any) -> None:
    """NNCF has to see each layer as convolution, bias and Swish, or it quantises the steps between them too."""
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


def _after_the_network(model: Any) -> list[str]:
    """The operations that no convolution of the network follows. They turn logits into pixels, and stay in float."""
    feeds_network: set[str] = set()
    for operation in reversed(model.get_ordered_ops()):
        # The convolution with one output channel and sixteen inputs is the expectation over bins.
        is_layer = (
            operation.get_type_name() == "Convolution"
            and math.prod(operation.input(1).get_shape()) > 16
        )
        if is_layer or operation.get_friendly_name() in feeds_network:
            feeds_network.add(operation.get_friendly_name())
            feeds_network.update(
                value.get_node().get_friendly_name() for value in operation.input_values()
            )
    names = (operation.get_friendly_name() for operation in model.get_ordered_ops())
    return [name for name in names if name not in feeds_network]
