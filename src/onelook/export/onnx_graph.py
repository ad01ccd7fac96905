"""The graph that exports hold, with the input and output that YOLOv8 deployments expect."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from onelook.backends.to_onnx.graph import Graph, Value
from onelook.backends.to_onnx.tracing import trace
from onelook.export.settings import ExportSettings
from onelook.models.head import Anchors, decode_boxes, make_anchors
from onelook.models.yolov8 import YOLOv8
from onelook.tasks import Task, task_of

NO_CAP = 2**31 - 1  # as the number of boxes that NMS may keep


def build_standard_graph(
    model: YOLOv8, settings: ExportSettings, fixed_size: tuple[int, int] | None
) -> bytes:
    """Convert a model to ONNX. `fixed_size` fixes (width, height), and the batch at 1.

    The input is `images` (B, 3, H, W) in 0..1. The output is `output0` (B, 4 + C, A): centre x,
    centre y, width, height, then the scores. With NMS it is `detections` (N, 7) instead: the
    image's index, x1, y1, x2, y2, score, class id.

    Another task's E numbers follow the scores, or the class id. Mask prototypes are `output1`.
    """
    spec = model.spec
    model = model.fused()
    graph = Graph()
    batch = 1 if fixed_size else "batch"
    width, height = fixed_size or ("width", "height")
    images = graph.input("images", np.float32, (batch, 3, height, width))

    features = trace(graph, model.backbone, images)
    levels = trace(graph, model.neck, *features)
    class_logits = _per_anchor(graph, model.head.cls, levels, spec.num_classes)
    scores = graph.op("Sigmoid", class_logits)  # (B, C, A)

    anchors: Sequence[Tensor | Value]
    num_anchors: int | str
    if fixed_size:
        anchors = make_anchors(fixed_size[1], fixed_size[0], spec.strides)
        num_anchors = len(anchors.points)
    else:
        anchors = _make_anchors_at_run_time(graph, levels, spec.strides)
        num_anchors = "anchors"
    box_logits = _per_anchor(graph, model.head.box, levels, 4 * spec.reg_max)
    box_logits = graph.op("Transpose", box_logits, perm=[0, 2, 1])
    box_logits = replace(box_logits, shape=(batch, num_anchors, 4 * spec.reg_max))
    xyxy = trace(graph, _decode_boxes, box_logits, *anchors)  # (B, A, 4)

    extras = []  # none, or (B, A, E)
    if spec.extra_outputs:
        outputs = _per_anchor(graph, model.head.extra, levels, spec.extra_outputs)
        outputs = graph.op("Transpose", outputs, perm=[0, 2, 1])
        outputs = replace(outputs, shape=(batch, num_anchors, spec.extra_outputs))
        xyxy, decoded = trace(graph, _anchor_decoder(task_of(spec)), xyxy, outputs, *anchors)
        extras.append(graph.op("Reshape", decoded, [0, 0, spec.extra_outputs]))

    if settings.nms:
        detections = _nms(graph, xyxy, scores, extras, spec.num_classes, settings)
        graph.output("detections", detections, np.float32, ("detections", 7 + spec.extra_outputs))
    else:
        channels = 4 + spec.num_classes + spec.extra_outputs
        output = _raw_output(graph, xyxy, scores, extras)
        graph.output("output0", output, np.float32, (batch, channels, num_anchors))
    if model.head.prototypes:
        stride = spec.strides[0] // 2
        cells = [side // stride for side in fixed_size[::-1]] if fixed_size else ["rows", "columns"]
        prototypes = trace(graph, model.head.prototypes, levels[0])
        graph.output("output1", prototypes, np.float32, (batch, spec.extra_outputs, *cells))
    return graph.serialise(spec.to_strings())


def _per_anchor(
    graph: Graph, branches: nn.ModuleList, levels: Sequence[Value], channels: int
) -> Value:
    """Run each level's branch, and list the cells row by row, P3 first: (B, channels, A)."""
    maps = [trace(graph, branch, level) for branch, level in zip(branches, levels, strict=True)]
    flat_maps = [graph.op("Reshape", logits, [0, channels, -1]) for logits in maps]
    return graph.op("Concat", *flat_maps, axis=2)


def _decode_boxes(box_logits: Tensor, points: Tensor, strides: Tensor) -> Tensor:
    """Call the model's own decoding. A traced function takes tensors only."""
    return decode_boxes(box_logits, Anchors(points, strides))


def _anchor_decoder(task: Task) -> Callable[..., object]:
    """Wrap the task's own decoding in a function of tensors only."""

    def decode(xyxy: Tensor, outputs: Tensor, points: Tensor, strides: Tensor) -> object:
        return task.decode_anchors(torch, xyxy, outputs, points, strides)

    return decode


def _make_anchors_at_run_time(
    graph: Graph, levels: Sequence[Value], level_strides: Sequence[int]
) -> tuple[Value, Value]:
    """Do what `make_anchors` does, for any input size: points (A, 2) and strides (A, 1).

    This counts in whole numbers until the end, because runtimes may use half precision for floats.
    """
    points = []
    strides = []
    for level, stride in zip(levels, level_strides, strict=True):
        shape = graph.op("Shape", level)
        height = graph.op("Gather", shape, 2)
        width = graph.op("Gather", shape, 3)
        cells = graph.op("Range", 0, graph.op("Mul", height, width), 1)
        cells = graph.op("Reshape", cells, [-1, 1])
        rows = graph.op("Div", cells, width)
        columns = graph.op("Sub", cells, graph.op("Mul", rows, width))
        corners = graph.op("Mul", graph.op("Concat", columns, rows, axis=1), stride)
        points.append(graph.op("Add", corners, stride // 2))
        zeros = graph.op("Sub", cells, cells)
        strides.append(graph.op("Add", zeros, stride))
    all_points = graph.op("Concat", *points, axis=0)
    all_strides = graph.op("Concat", *strides, axis=0)
    return graph.cast(all_points, np.float32), graph.cast(all_strides, np.float32)


def _raw_output(graph: Graph, xyxy: Value, scores: Value, extras: Sequence[Value]) -> Value:
    """Join boxes (B, A, 4), scores (B, C, A) and extras as (B, 4 + C + E, A)."""
    coordinates = graph.op("Transpose", xyxy, perm=[0, 2, 1])
    top_left, bottom_right = graph.split(coordinates, 2, axis=1)
    centres = graph.op("Mul", graph.op("Add", top_left, bottom_right), 0.5)
    sizes = graph.op("Sub", bottom_right, top_left)
    by_channel = [graph.op("Transpose", values, perm=[0, 2, 1]) for values in extras]
    return graph.op("Concat", centres, sizes, scores, *by_channel, axis=1)


def _nms(
    graph: Graph,
    xyxy: Value,
    scores: Value,
    extras: Sequence[Value],
    num_classes: int,
    settings: ExportSettings,
) -> Value:
    """Turn boxes (B, A, 4), scores (B, C, A) and extras into detections (N, 7 + E).

    As in prediction, each anchor offers only its best class.
    """
    best_class = graph.op("ArgMax", scores, axis=1)  # (B, 1, A)
    is_best = graph.op("Equal", best_class, np.arange(num_classes).reshape(1, -1, 1))
    offered = graph.op("Mul", scores, graph.cast(is_best, np.float32))
    # Each row is an image's index, a class id and an anchor.
    kept = graph.op("NonMaxSuppression", xyxy, offered, [NO_CAP], [settings.iou], [settings.conf])

    image_index = graph.cast(graph.op("Gather", kept, [0], axis=1), np.float32)
    class_ids = graph.cast(graph.op("Gather", kept, [1], axis=1), np.float32)
    kept_anchors = graph.op("Gather", kept, [0, 2], axis=1)
    kept_xyxy = graph.op("GatherND", xyxy, kept_anchors)
    kept_extras = [graph.op("GatherND", values, kept_anchors) for values in extras]
    kept_scores = graph.op("Unsqueeze", graph.op("GatherND", scores, kept), [1])
    return graph.op("Concat", image_index, kept_xyxy, kept_scores, class_ids, *kept_extras, axis=1)
