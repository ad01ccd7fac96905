"""The graph that exports hold, with the inputs and outputs that YOLOv8 deployments expect."""

import numpy as np

from onelook.backends.onnx_builder import Graph
from onelook.models.head import make_anchors
from onelook.models.yolov8 import YOLOv8


def standard_graph(
    model: YOLOv8, size: tuple[int, int] | None = None, nms: tuple[float, float] | None = None
) -> bytes:
    """`images` (B, 3, H, W) in 0..1 -> `output0` (B, 4 + C, A): centre x, centre y, width, height, then scores.

    `size` fixes (width, height), and the batch at 1. With `nms`, a (conf, iou) pair, the output is
    `detections` (N, 7) instead: image index, x1, y1, x2, y2, score, class id.
    """
    graph, network, classes = Graph(), model.fused(), len(model.spec.names)
    images = graph.input(
        "images", np.float32, (1, 3, size[1], size[0]) if size else ("batch", 3, "height", "width")
    )
    levels = graph.module(network.neck, *graph.module(network.backbone, images))

    def per_anchor(branches: list, channels: int) -> str:
        maps = [graph.module(branch, level) for branch, level in zip(branches, levels, strict=True)]
        return graph.op(
            "Concat", *(graph.op("Reshape", logits, [0, channels, -1]) for logits in maps), axis=2
        )

    scores = graph.op("Sigmoid", per_anchor(list(network.head.cls), classes))
    bins = graph.op(
        "Reshape",
        per_anchor(list(network.head.box), 4 * model.spec.reg_max),
        [0, 4, model.spec.reg_max, -1],
    )
    shares = graph.op("Softmax", graph.op("Transpose", bins, perm=[0, 2, 1, 3]), axis=1)
    expectation = graph.op(
        "Conv",
        shares,
        np.arange(float(model.spec.reg_max)).reshape(1, -1, 1, 1),
        kernel_shape=[1, 1],
    )
    if size:
        points, strides = (
            tensor.T[None] for tensor in make_anchors(size[1], size[0], model.spec.strides)
        )
    else:
        points, strides = _anchors(graph, levels, model.spec.strides)  # type: ignore[assignment]
    before, after = graph.ops(
        2, "Split", graph.op("Mul", graph.op("Reshape", expectation, [0, 4, -1]), strides), axis=1
    )
    low, high = graph.op("Sub", points, before), graph.op("Add", points, after)

    if nms:
        rows = _suppress(graph, graph.op("Concat", low, high, axis=1), scores, *nms)
        graph.output("detections", rows, np.float32, ("detections", 7))
    else:
        centres = graph.op("Mul", graph.op("Add", low, high), 0.5)
        output = graph.op("Concat", centres, graph.op("Add", before, after), scores, axis=1)
        shape = (1, 4 + classes, points.shape[2]) if size else ("batch", 4 + classes, "anchors")
        graph.output("output0", output, np.float32, shape)
    return graph.serialise(model.spec.to_strings())


def _anchors(graph: Graph, levels: list[str], level_strides: tuple[int, ...]) -> tuple[str, str]:
    """`make_anchors` for a size that is known only at run time: points (1, 2, A) and strides (1, 1, A)."""
    grids = []
    for level, stride in zip(levels, level_strides, strict=True):
        shape = graph.op("Shape", level)
        height, width = graph.op("Gather", shape, 2), graph.op("Gather", shape, 3)
        cell = graph.op("Range", 0, graph.op("Mul", height, width), 1)
        row = graph.op("Div", cell, width)
        column = graph.op("Sub", cell, graph.op("Mul", row, width))
        # Whole numbers until the end: engines may run floats at half precision.
        rows = [
            graph.op("Reshape", part, [1, 1, -1])
            for part in (column, row, graph.op("Sub", cell, cell))
        ]
        scaled = graph.op("Mul", graph.op("Concat", *rows, axis=1), stride)
        grids.append(graph.op("Add", scaled, [[[stride // 2], [stride // 2], [stride]]]))
    points, strides = graph.ops(
        2, "Split", graph.cast(graph.op("Concat", *grids, axis=2), np.float32), [2, 1], axis=1
    )
    return points, strides


def _suppress(graph: Graph, xyxy: str, scores: str, conf: float, iou: float) -> str:
    """(B, 4, A) and (B, C, A) -> (N, 7). As in prediction, each anchor offers only its best class."""
    xyxy = graph.op("Transpose", xyxy, perm=[0, 2, 1])
    is_best = graph.op("Equal", scores, graph.op("ReduceMax", scores, axes=[1]))
    offered = graph.op("Mul", scores, graph.cast(is_best, np.float32))
    kept = graph.op(
        "NonMaxSuppression", xyxy, offered, [2**31 - 1], [iou], [conf]
    )  # (N, 3): image, class, anchor

    def columns(*indices: int) -> str:
        return graph.op("Gather", kept, indices, axis=1)

    score = graph.op("Unsqueeze", graph.op("GatherND", scores, kept), [1])
    image, class_id = (graph.cast(columns(index), np.float32) for index in (0, 1))
    return graph.op(
        "Concat", image, graph.op("GatherND", xyxy, columns(0, 2)), score, class_id, axis=1
    )
