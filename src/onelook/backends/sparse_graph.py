"""The graph that our CPU engines run. It computes a box only where some class is likely.

The box branch is a sixth of YOLOv8n's arithmetic, and nearly all its output is thrown away. Here its
convolutions become matrix products over just the cells that a surviving anchor can see. The result is the same.
"""

import numpy as np
import torch.nn.functional as F
from torch import nn

from onelook.backends.onnx_builder import Graph
from onelook.models.head import Branch
from onelook.models.yolov8 import YOLOv8

BORDER = [0, 1, 1, 0, 0, 1, 1, 0]  # one cell around a (1, H, W, channels) map


def sparse_graph(model: YOLOv8) -> bytes:
    """`image` (1, H, W, 3) uint8 and `threshold` (1,), a logit -> three outputs for each level, on its K survivors:

    their cells (K,), counted row by row; box logits (K, 4R); class logits (K, C).
    """
    graph, network = Graph(), model.fused()
    image = graph.input("image", np.uint8, (1, "height", "width", 3))
    threshold = graph.input("threshold", np.float32, (1,))
    # The first convolution takes over the scaling, and reads pixels in pairs: (H, W / 2, 6) is the same memory
    # as (H, W, 3), which spares two passes over the image and suits instructions that multiply in pairs.
    stem = network.backbone.stem.conv
    paired = (
        F.pad(stem.weight / 255, (1, 0)).unflatten(3, (2, 2)).permute(0, 4, 1, 2, 3).flatten(1, 2)
    )
    pairs = graph.op("Reshape", graph.cast(image, np.float32), [1, 0, -1, 6])
    planes = graph.op("Transpose", pairs, perm=[0, 3, 1, 2])
    first = graph.op(
        "Conv", planes, paired, stem.bias, kernel_shape=[3, 2], strides=[2, 1], pads=[1, 1, 1, 0]
    )
    # That leaves only its SiLU for the backbone to do.
    network.backbone.stem.conv = nn.Identity()  # type: ignore[assignment]
    levels = graph.module(network.neck, *graph.module(network.backbone, first))

    for stride, level, box, cls in zip(
        model.spec.strides, levels, network.head.box, network.head.cls, strict=True
    ):
        class_logits = _channels_last(graph, graph.module(cls, level))
        passes = graph.op(
            "Greater", graph.op("ReduceMax", class_logits, axes=[3]), threshold
        )  # (1, H, W, 1)
        assert isinstance(box, Branch)
        box_logits = _box_branch(graph, box, _channels_last(graph, level), passes)
        classes = len(model.spec.names)
        anchors = graph.op("Reshape", graph.op("NonZero", graph.op("Reshape", passes, [-1])), [-1])
        class_logits = graph.op("Gather", graph.op("Reshape", class_logits, [-1, classes]), anchors)
        count = f"survivors{stride}"
        graph.output(f"anchors{stride}", graph.op("Identity", anchors), np.int64, (count,))
        graph.output(f"box{stride}", box_logits, np.float32, (count, 4 * model.spec.reg_max))
        graph.output(f"class{stride}", class_logits, np.float32, (count, classes))
    return graph.serialise(model.spec.to_strings())


def _box_branch(graph: Graph, branch: Branch, features: str, passes: str) -> str:
    """(1, H, W, channels) and a (1, H, W, 1) mask -> (K, 4R). Masks are flattened with a border of zeros."""
    row_length = graph.op("Add", graph.op("Gather", graph.op("Shape", passes), 2), 2)
    around = graph.op(
        "Add", graph.op("Mul", np.repeat([-1, 0, 1], 3), row_length), np.tile([-1, 0, 1], 3)
    )  # (9,)

    def flat(mask: str) -> str:
        return graph.op("Reshape", graph.op("Pad", graph.cast(mask, np.int64), BORDER), [-1])

    def product(layer: nn.Conv2d, rows: str) -> str:
        matrix = layer.weight.permute(2, 3, 1, 0).flatten(0, 2)
        return graph.op(
            "Add",
            graph.op("MatMul", graph.op("Reshape", rows, [-1, len(matrix)]), matrix),
            layer.bias,
        )

    def convolve(layer: nn.Conv2d, rows: str, known: str, wanted: str) -> str:
        """`rows` has one row for each cell in the mask `known`. The result has one for each cell in `wanted`."""
        rows = graph.op(
            "Concat", np.zeros((1, layer.in_channels)), rows, axis=0
        )  # row 0 is the zero padding
        row_of_cell = graph.op("Mul", graph.op("CumSum", known, 0), known)
        cells = graph.op("Add", graph.op("Reshape", graph.op("NonZero", wanted), [-1, 1]), around)
        return graph.silu(
            product(layer, graph.op("Gather", rows, graph.op("Gather", row_of_cell, cells)))
        )

    passing = graph.op("Transpose", graph.cast(passes, np.float32), perm=[0, 3, 1, 2])
    seen = flat(
        _channels_last(graph, graph.op("MaxPool", passing, kernel_shape=[3, 3], pads=[1] * 4))
    )
    everywhere = flat(graph.op("Expand", 1, graph.op("Shape", passes)))
    first, second = branch.first.conv, branch.second.conv
    hidden = convolve(
        first, graph.op("Reshape", features, [-1, first.in_channels]), everywhere, seen
    )
    return product(branch.logits, convolve(second, hidden, seen, flat(passes)))


def _channels_last(graph: Graph, maps: str) -> str:
    return graph.op("Transpose", maps, perm=[0, 2, 3, 1])
