"""The default backend on a CPU. It computes boxes only for the anchors whose score can pass.

`to_onnx/sparse_graph.py` builds its graph. Once that is in the cache, PyTorch is not needed.
"""

import functools
import json
import math
from pathlib import Path

import numpy as np

from onelook import __version__
from onelook.backends.protocol import GraphSource, SerialisedGraph, Session
from onelook.errors import needs_full_install
from onelook.io import cache, limits
from onelook.io.reading import read_bytes
from onelook.models.spec import Metadata
from onelook.structures.boxes import Array
from onelook.structures.candidates import Candidates
from onelook.tasks import task_of

GRAPH_VERSION = 1  # raise it when the graph's inputs, outputs or answers change
EXPORTED_GRAPH = Path(f"onelook-{GRAPH_VERSION}", "model.xml")  # within an OpenVINO folder
OUTWARD = np.array([-1, -1, 1, 1], np.float32)  # the direction of left, top, right and bottom


class SparseBackend:
    fixed_size: tuple[int, int] | None = None
    batch = 1

    def __init__(self, session: Session, metadata: Metadata) -> None:
        self.name = session.name
        self.workers = session.workers
        self.metadata = metadata
        self._session = session
        self._task = task_of(metadata)
        self._level_strides = np.array(metadata.strides)

    def __call__(self, images: Array, conf: float, *, bulk: bool = False) -> list[Candidates]:
        return [self._run(image, conf, bulk) for image in images]

    def _run(self, image: Array, conf: float, bulk: bool) -> Candidates:
        outputs = self._session.run(sparse_inputs(image, conf), bulk)
        # Each level has three outputs, with a row for each anchor that passed.
        detection_outputs = outputs[: 3 * len(self._level_strides)]
        cells_by_level = detection_outputs[0::3]
        box_logits = np.concatenate(detection_outputs[1::3])
        scores = _sigmoid(np.concatenate(detection_outputs[2::3]))

        strides = self._level_strides.repeat([len(cells) for cells in cells_by_level])
        rows, columns = np.divmod(np.concatenate(cells_by_level), image.shape[1] // strides)
        xyxy = decode_boxes(box_logits, columns, rows, strides)
        if not self._task.extra_outputs:
            return Candidates(xyxy, scores)

        third_branch, *prototypes = outputs[len(detection_outputs) :]
        points = ((np.column_stack([columns, rows]) + 0.5) * strides[:, None]).astype(np.float32)
        xyxy, extras = self._task.decode_anchors(
            np, xyxy, third_branch, points, strides[:, None].astype(np.float32)
        )
        extras = extras.reshape(third_branch.shape)
        return Candidates(xyxy, scores, extras, prototypes[0][0] if prototypes else None)


def sparse_inputs(image: Array, conf: float) -> list[Array]:
    """Make the graph's inputs: the image as a batch of one, and `conf` as a logit."""
    logit = math.log(conf / max(1 - conf, 1e-9)) if conf > 0 else -1e30
    # A little low, because the graph may compare in bfloat16. NMS applies the exact threshold.
    threshold = logit - 0.01 * abs(logit) - 0.01
    return [image[None], np.array([threshold], np.float32)]


def decode_boxes(box_logits: Array, columns: Array, rows: Array, strides: Array) -> Array:
    """Turn box logits (K, 4R) and their anchors' cells (K,) into boxes (K, 4), in pixels.

    This is the NumPy twin of `models.head.decode_boxes`. It is not in the graph, where it might
    run in bfloat16.
    """
    reg_max = box_logits.shape[1] // 4
    logits = box_logits.reshape(-1, reg_max).T.copy()  # (R, 4K): NumPy reduces long rows faster
    weights = np.exp(logits - logits.max(axis=0))  # a softmax, not yet normalised
    distances = np.arange(reg_max, dtype=np.float32) @ weights / weights.sum(axis=0)
    xyxy = 0.5 + distances.reshape(-1, 4) * OUTWARD  # from the cell's corner, in strides
    xyxy[:, 0::2] += columns[:, None]
    xyxy[:, 1::2] += rows[:, None]
    xyxy *= strides[:, None]
    return xyxy


def _sigmoid(logits: Array) -> Array:
    with np.errstate(over="ignore"):  # an overflow gives 0, which is right
        return 1 / (1 + np.exp(-logits))


def read_weights(path: Path) -> tuple[GraphSource, Metadata]:
    """Read a weight file. It is converted only if the cache lacks something that is needed."""
    content = read_bytes(path, limits.CHECKPOINT_BYTES)
    key = f"{cache.digest(content)} {__version__} {GRAPH_VERSION}"

    @functools.cache
    def convert() -> tuple[bytes, Metadata]:
        with needs_full_install(f"{path}: a weight file"):
            from onelook.backends.to_onnx.sparse_graph import build_sparse_graph
            from onelook.weights.files import parse_model

        model = parse_model(content, path)
        graph = build_sparse_graph(model)
        cache.store(f"{key} graph", graph)
        cache.store(f"{key} entries", json.dumps(model.spec.to_strings()).encode())
        return graph, model.spec

    def load_graph() -> SerialisedGraph:
        graph = cache.load(f"{key} graph")
        if not graph:
            graph, _ = convert()
        return SerialisedGraph(graph)

    if entry := cache.load(f"{key} entries"):
        metadata = Metadata.from_entries(json.loads(entry), path)
    else:
        _, metadata = convert()
    return GraphSource(key, load_graph), metadata
