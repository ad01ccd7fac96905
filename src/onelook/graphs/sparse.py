"""The graph that our CPU engines run. It computes a box only where some class is likely.

The box branch is a sixth of YOLOv8n's arithmetic, and nearly all its output is thrown away. Here its
convolutions become matrix products over just the cells that a surviving anchor can see. The result is the same.
"""

import numpy as np
from torch import nn

from onelook.core.metadata import REG_MAX, STRIDES
from onelook.graphs.builder import Graph
from onelook.model.weights import Model

BORDER = [0, 1, 1, 0, 0, 1, 1, 0]  # one cell around a (1, H, W, channels) map


def sparse_graph(model: Model) -> bytes:
    """`image` (1, H, W, 3) uint8 and `threshold` (1,), a logit -> three outputs for each level, on its K survivors:

    their cells (K,), counted row by row; box logits (K, 4R); class logits (K, C).
    """
    graph, network = Graph(), model.network.folded()
    image = graph.input("image", np.uint8, (1, "height", "width", 3))
    threshold = graph.input("threshold", np.float32, (1,))
    network.backbone.stem.conv.weight.div_(255)  # the first convolution takes over the scaling of pixels
    planes = graph.op("Transpose", graph.cast(image, np.float32), perm=[0, 3, 1, 2])
    levels = graph.module(network.neck, *graph.module(network.backbone, planes))

    for stride, level, box, cls in zip(STRIDES, levels, network.head.box, network.head.cls, strict=True):
        class_logits = _channels_last(graph, graph.module(cls, level))
        passes = graph.op("Greater", graph.op("ReduceMax", class_logits, axes=[3]), threshold)  # (1, H, W, 1)
        box_logits = _box_branch(graph, box, _channels_last(graph, level), passes)
        classes = len(model.metadata.names)
        anchors = graph.op("Reshape", graph.op("NonZero", graph.op("Reshape", passes, [-1])), [-1])
        class_logits = graph.op("Gather", graph.op("Reshape", class_logits, [-1, classes]), anchors)
        count = f"survivors{stride}"
        graph.output(f"anchors{stride}", graph.op("Identity", anchors), np.int64, (count,))
        graph.output(f"box{stride}", box_logits, np.float32, (count, 4 * REG_MAX))
        graph.output(f"class{stride}", class_logits, np.float32, (count, classes))
    return graph.serialise(model.metadata.to_strings())


def _box_branch(graph: Graph, branch: nn.Module, features: str, passes: str) -> str:
    """(1, H, W, channels) and a (1, H, W, 1) mask -> (K, 4R). Cells are numbered on the map with its border."""
    first, second, last = (branch.get_submodule(name) for name in ("first.conv", "second.conv", "logits"))
    row_length = graph.op("Add", graph.op("Gather", graph.op("Shape", features), 2), 2)
    around = graph.op("Add", graph.op("Mul", np.repeat([-1, 0, 1], 3), row_length), np.tile([-1, 0, 1], 3))  # (9,)

    def bordered(cells: str, channels: int) -> str:
        return graph.op("Reshape", graph.op("Pad", cells, BORDER), [-1, channels] if channels else [-1])

    def neighbours(mask: str) -> str:
        return graph.op("Add", graph.op("Reshape", graph.op("NonZero", mask), [-1, 1]), around)

    def convolve(layer: nn.Module, rows: str) -> str:
        matrix = layer.weight.permute(2, 3, 1, 0).flatten(0, 2)
        return graph.op("Add", graph.op("MatMul", graph.op("Reshape", rows, [-1, len(matrix)]), matrix), layer.bias)

    passing = graph.cast(passes, np.float32)
    seen = graph.op("MaxPool", graph.op("Transpose", passing, perm=[0, 3, 1, 2]), kernel_shape=[3, 3], pads=[1] * 4)
    seen = graph.cast(bordered(_channels_last(graph, seen), 0), np.int64)
    hidden = graph.silu(convolve(first, graph.op("Gather", bordered(features, first.in_channels), neighbours(seen))))
    # Row 0 is the zero padding that the second convolution finds beyond the map.
    hidden = graph.op("Concat", np.zeros((1, first.out_channels)), hidden, axis=0)
    row_of_cell = graph.op("Mul", graph.op("CumSum", seen, 0), seen)
    rows = graph.op("Gather", row_of_cell, neighbours(bordered(passing, 0)))
    return convolve(last, graph.silu(convolve(second, graph.op("Gather", hidden, rows))))


def _channels_last(graph: Graph, maps: str) -> str:
    return graph.op("Transpose", maps, perm=[0, 2, 3, 1])
