"""The graph of the default CPU backend, which computes a box only where some class is likely.

The box branch is a sixth of YOLOv8n's arithmetic, and nearly all its output is thrown away. Here
its convolutions become matrix products over just the cells that a passing anchor can see. The
result is the same. So it is with the third branch, for masks, keypoints or angles.
"""

from collections.abc import Sequence

import numpy as np
import torch.nn.functional as F
from torch import nn

from onelook.backends.to_onnx.graph import Graph, Value
from onelook.backends.to_onnx.tracing import trace
from onelook.models.blocks import Conv
from onelook.models.head import Branch
from onelook.models.yolov8 import YOLOv8

BORDER = [0, 1, 1, 0, 0, 1, 1, 0]  # padding of one cell around a (1, H, W, channels) map


def build_sparse_graph(model: YOLOv8) -> bytes:
    """Convert a model to ONNX.

    The inputs are `image` (1, H, W, 3) uint8 and `threshold` (1,), a class logit. Each level has
    three outputs about its K anchors over the threshold: their cells (K,), counted row by row,
    their box logits (K, 4R) and their class logits (K, C). Then come the third branch's outputs
    (all K, E) and the prototypes (1, E, H / 4, W / 4), if the model has them.
    """
    spec = model.spec
    model = model.fused()
    graph = Graph()
    image = graph.input("image", np.uint8, (1, "height", "width", 3))
    threshold = graph.input("threshold", np.float32, (1,))

    stem_output = _stem_convolution(graph, model.backbone.stem.conv, image)
    model.backbone.stem.add_module("conv", nn.Identity())  # which leaves the stem only its SiLU
    features = trace(graph, model.backbone, stem_output)
    levels = trace(graph, model.neck, *features)

    head = model.head
    extras = []
    for index, (stride, level) in enumerate(zip(spec.strides, levels, strict=True)):
        class_map = _channels_last(graph, trace(graph, head.cls[index], level))  # (1, H, W, C)
        best_logits = graph.op("ReduceMax", class_map, axes=[3])
        passes = graph.op("Greater", best_logits, threshold)  # (1, H, W, 1)

        branches = [by_level[index] for by_level in (head.box, head.extra) if by_level]
        box_logits, *extra = _sparse_branches(graph, branches, _channels_last(graph, level), passes)
        extras += extra
        cells = graph.op("NonZero", graph.op("Reshape", passes, [-1]))
        cells = graph.op("Reshape", cells, [-1])
        class_rows = graph.op("Reshape", class_map, [-1, spec.num_classes])
        class_logits = graph.op("Gather", class_rows, cells)

        count = f"count{stride}"
        graph.output(f"anchors{stride}", cells, np.int64, (count,))
        graph.output(f"box{stride}", box_logits, np.float32, (count, 4 * spec.reg_max))
        graph.output(f"class{stride}", class_logits, np.float32, (count, spec.num_classes))

    if extras:
        all_extras = graph.op("Concat", *extras, axis=0)
        graph.output("extras", all_extras, np.float32, ("count", spec.extra_outputs))
    if head.prototypes:
        prototypes = trace(graph, head.prototypes, levels[0])
        shape = (1, spec.extra_outputs, "rows", "columns")
        graph.output("prototypes", prototypes, np.float32, shape)
    return graph.serialise(spec.to_strings())


def _stem_convolution(graph: Graph, layer: nn.Conv2d, image: Value) -> Value:
    """Apply the first convolution straight to a (1, H, W, 3) uint8 image.

    Its weights take over the division by 255. It reads pixels in pairs: (H, W / 2, 6) is the same
    memory as (H, W, 3), which spares two passes over the image and suits instructions that
    multiply in pairs.
    """
    _require_plain(layer, kernel_size=3, stride=2)
    weight = F.pad(layer.weight / 255, (1, 0))  # (out, 3, 3, 4): as wide as two pairs
    weight = weight.unflatten(3, (2, 2))  # (out, colour, row, pair, pixel of the pair)
    weight = weight.permute(0, 4, 1, 2, 3).flatten(1, 2)  # (out, 6, 3, 2)
    pairs = graph.op("Reshape", graph.cast(image, np.float32), [1, 0, -1, 6])
    planes = graph.op("Transpose", pairs, perm=[0, 3, 1, 2])
    return graph.op(
        "Conv", planes, weight, layer.bias, kernel_shape=[3, 2], strides=[2, 1], pads=[1, 1, 1, 0]
    )


def _sparse_branches(
    graph: Graph, branches: Sequence[nn.Module], features: Value, passes: Value
) -> list[Value]:
    """Run branches on (1, H, W, channels) features, for the K cells of a mask: (K, outputs) each.

    The second 3x3 convolution is needed at the cells that pass, so the first is needed at those
    and their neighbours. A map is held as a matrix, with a row for each cell in some mask.
    """
    shape = graph.op("Shape", passes)
    all_cells = _flat_mask(graph, graph.op("Expand", 1, shape))
    neighbour_cells = _flat_mask(graph, _dilate(graph, passes))
    passing_cells = _flat_mask(graph, passes)

    # The steps from a cell of a flat mask to the nine cells of its window.
    bordered_width = graph.op("Add", graph.op("Gather", shape, 2), 2)
    row_steps = graph.op("Mul", np.repeat([-1, 0, 1], 3), bordered_width)
    window_steps = graph.op("Add", row_steps, np.tile([-1, 0, 1], 3))

    def window_rows(known: Value, wanted: Value) -> Value:
        """List for each cell in the mask `wanted` its window's nine rows among those of `known`."""
        row_of_cell = graph.op("Mul", graph.op("CumSum", known, 0), known)  # 0 on the border
        centres = graph.op("Reshape", graph.op("NonZero", wanted), [-1, 1])
        return graph.op("Gather", row_of_cell, graph.op("Add", centres, window_steps))

    def windows(rows: Value, indices: Value, channels: int) -> Value:
        zero_padded = graph.op("Concat", np.zeros((1, channels)), rows, axis=0)
        return graph.op("Gather", zero_padded, indices)

    def convolve(block: Conv, inputs: Value) -> Value:
        _require_plain(block.conv, kernel_size=3, stride=1)
        output = _multiply_windows(graph, block.conv, inputs)
        return graph.silu(output) if block.activation else output

    channels = branches[0].get_parameter("first.conv.weight").shape[1]
    rows = graph.op("Reshape", features, [-1, channels])
    first_windows = windows(rows, window_rows(all_cells, neighbour_cells), channels)
    second_indices = window_rows(neighbour_cells, passing_cells)
    outputs = []
    for branch in branches:
        assert isinstance(branch, Branch)
        rows = convolve(branch.first, first_windows)
        rows = convolve(
            branch.second, windows(rows, second_indices, branch.second.conv.in_channels)
        )
        _require_plain(branch.logits, kernel_size=1, stride=1)
        outputs.append(_multiply_windows(graph, branch.logits, rows))
    return outputs


def _multiply_windows(graph: Graph, layer: nn.Conv2d, windows: Value) -> Value:
    """Apply a convolution to K windows of (cells, channels), as one matrix product."""
    matrix = layer.weight.permute(2, 3, 1, 0).flatten(0, 2)
    rows = graph.op("Reshape", windows, [-1, len(matrix)])
    return graph.op("Add", graph.op("MatMul", rows, matrix), layer.bias)


def _flat_mask(graph: Graph, mask: Value) -> Value:
    """Flatten a (1, H, W, 1) mask to ones and zeros, after giving it a border of zeros."""
    bordered = graph.op("Pad", graph.cast(mask, np.int64), BORDER)
    return graph.op("Reshape", bordered, [-1])


def _dilate(graph: Graph, mask: Value) -> Value:
    """Grow a (1, H, W, 1) mask by one cell in every direction."""
    plane = graph.op("Transpose", graph.cast(mask, np.float32), perm=[0, 3, 1, 2])
    grown = graph.op("MaxPool", plane, kernel_shape=[3, 3], pads=[1, 1, 1, 1])
    return _channels_last(graph, grown)


def _channels_last(graph: Graph, maps: Value) -> Value:
    return graph.op("Transpose", maps, perm=[0, 2, 3, 1])


def _require_plain(layer: nn.Conv2d, kernel_size: int, stride: int) -> None:
    """Refuse a convolution that differs from the one that is rewritten here."""
    padding = kernel_size // 2
    is_plain = (
        layer.kernel_size == (kernel_size, kernel_size)
        and layer.stride == (stride, stride)
        and layer.padding == (padding, padding)
        and layer.padding_mode == "zeros"
        and layer.dilation == (1, 1)
        and layer.groups == 1
    )
    if not is_plain:
        raise NotImplementedError(f"no sparse translation of {layer}")
