"""Run an export in any format, and read an ONNX file or an OpenVINO folder: ours or Ultralytics'.

The input is always (B, 3, H, W) RGB in 0..1. The first output has one of three layouts:

    (B, 4 + C, A)  raw: centre x, centre y, width, height and the scores of every anchor
    (B, N, 6)      Ultralytics' detections, padded or cut to N: x1, y1, x2, y2, score, class id
    (N, 7)         our detections: the image's index, then the same six

In each, another task's E numbers follow: mask coefficients, keypoints or an angle. A second output
holds the mask prototypes.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from onelook.backends.protocol import GraphSource, SerialisedGraph, Session
from onelook.backends.runtimes import model_errors, openvino_core
from onelook.console import note
from onelook.errors import InputError, require
from onelook.io import cache, limits
from onelook.io.reading import read_bytes, read_yaml
from onelook.models.spec import Metadata
from onelook.structures.boxes import Array, from_centres
from onelook.structures.candidates import Candidates
from onelook.tasks import task_of

USUAL_EXPORT_CONF = 0.25


class ExportedModel(NamedTuple):
    path: Path  # for messages
    metadata: Metadata
    input_shape: list[int]  # 0 where any size will do
    input_dtype: np.dtype[np.generic]


class ExportedBackend:
    batch = 1

    def __init__(self, session: Session, model: ExportedModel) -> None:
        takes_images = len(model.input_shape) == 4 and model.input_shape[1] == 3
        require(takes_images, f"{model.path}: its input is not (B, 3, H, W).")
        fixed_batch, _, height, width = model.input_shape
        self.name = session.name
        self.workers = session.workers
        self.metadata = model.metadata
        self.fixed_size = (width, height) if width and height else None
        self._session = session
        self._task = task_of(model.metadata)
        self._path = model.path
        self._input_dtype = model.input_dtype
        self._fixed_batch = fixed_batch
        self._notes: set[str] = set()

    def __call__(self, images: Array, conf: float, *, bulk: bool = False) -> list[Candidates]:
        return [self._run(image, conf, bulk) for image in images]

    def _run(self, image: Array, conf: float, bulk: bool) -> Candidates:
        batch = standard_input(image).astype(self._input_dtype, copy=False)
        if self._fixed_batch > 1:
            batch = batch.repeat(self._fixed_batch, axis=0)
        with model_errors(f"{self._path}: cannot run it"):
            outputs = self._session.run([batch], bulk)
        output, *others = (values.astype(np.float32, copy=False) for values in outputs)
        if not self._task.has_prototypes:
            return self._read_output(output, self._task.extra_outputs, conf)
        require(others and others[0].ndim == 4, f"{self._path}: it gives no mask prototypes.")
        prototypes = others[0][0]
        return self._read_output(output, len(prototypes), conf)._replace(prototypes=prototypes)

    def _read_output(self, output: Array, num_extras: int, conf: float) -> Candidates:
        """Tell the output's layout, and read the first image's part of it."""
        num_classes = self.metadata.num_classes
        if output.ndim == 2 and _are_detections(output[:, 1:], num_classes, num_extras):
            rows = output[output[:, 0] == 0, 1:]
            self._note_missing_detections(rows, conf, is_capped=False)
            return _from_detections(rows, num_classes, conf)
        if output.ndim == 3 and _are_detections(output[0], num_classes, num_extras):
            self._note_missing_detections(output[0], conf, is_capped=True)
            found = _from_detections(output[0], num_classes, conf)
            # Their rotated boxes are a centre and a size here too.
            return found._replace(xyxy=from_centres(found.xyxy)) if self._task.is_rotated else found
        channels = 4 + num_classes + num_extras
        if output.ndim == 3 and output.shape[1] == channels:
            return _from_raw(output[0], num_classes, conf)
        raise InputError(
            f"{self._path}: its output, of shape {output.shape}, is neither YOLO's raw "
            f"(B, {channels}, anchors) nor rows of x1, y1, x2, y2 in pixels, score and class. "
            "Export a YOLO model."
        )

    def _note_missing_detections(self, rows: Array, conf: float, is_capped: bool) -> None:
        """Say so if the export may have dropped detections that the caller asked for."""
        scores = rows[:, 4]
        if is_capped and len(rows) > 0 and scores.min() > conf:
            self._note_once(
                f"an image reached this export's cap of {len(rows)} detections, so some may be "
                "missing. Export it again with a higher max_det."
            )
        has_threshold = not is_capped or (scores == 0).any()  # NMS pads with zeros
        if has_threshold and 0 <= conf < USUAL_EXPORT_CONF:
            self._note_once(
                "NMS is inside, and drops every score under the conf that it was exported with, "
                f"usually {USUAL_EXPORT_CONF}. To validate a model, export it without NMS."
            )

    def _note_once(self, message: str) -> None:
        if message not in self._notes:
            self._notes.add(message)
            note(f"{self._path}: {message}")


def standard_input(image: Array) -> Array:
    """Turn an (H, W, 3) uint8 image into (1, 3, H, W) float32 in 0..1."""
    return np.multiply(image.transpose(2, 0, 1)[None], np.float32(1 / 255), order="C")


def _are_detections(rows: Array, num_classes: int, num_extras: int) -> bool:
    """Tell whether each row is x1, y1, x2, y2 in pixels, a score, a class id and the extras.

    The shape does not settle it. Six columns are also a box and the scores of two classes, or
    RT-DETR's rows, whose boxes are fractions of the image. Metadata does not either: old
    exports have none about it.
    """
    if rows.shape[1] != 6 + num_extras:
        return False
    found = rows[rows[:, 4] > 0]  # the other rows are padding
    if len(found) == 0:
        return True
    has_class_ids = np.isin(found[:, 5], np.arange(num_classes)).all()
    has_scores = found[:, 4].max() < 1.01  # INT8 can overshoot a little
    is_in_pixels = np.abs(found[:, :4]).max() > 1
    return bool(has_class_ids and has_scores and is_in_pixels)


def _from_detections(rows: Array, num_classes: int, conf: float) -> Candidates:
    """Give each of the rows over `conf` its score for its own class, and 0 for the rest."""
    rows = rows[rows[:, 4] > max(conf, 0)]
    scores = np.zeros((len(rows), num_classes), np.float32)
    scores[np.arange(len(rows)), rows[:, 5].astype(np.int64)] = rows[:, 4]
    return Candidates(rows[:, :4], scores, rows[:, 6:], is_final=True)


def _from_raw(output: Array, num_classes: int, conf: float) -> Candidates:
    """Take the anchors of a (4 + C + E, A) output that have a score over `conf`."""
    passes = output[4 : 4 + num_classes].max(axis=0) > conf
    cxcywh, scores, extras = np.split(output[:, passes].T, [4, 4 + num_classes], axis=1)
    return Candidates(from_centres(cxcywh), scores, extras)


def read_onnx(path: Path) -> tuple[GraphSource, ExportedModel]:
    import onnx

    content = read_bytes(path, limits.CHECKPOINT_BYTES)
    try:
        model = onnx.load_model_from_string(content)
        input_type = model.graph.input[0].type.tensor_type
        input_dtype = onnx.helper.tensor_dtype_to_np_dtype(input_type.elem_type)
    except Exception as error:  # protobuf's errors, or a graph without inputs
        raise InputError(f"{path}: cannot read it as ONNX. It is damaged or cut short.") from error
    require(
        not any(constant.external_data for constant in model.graph.initializer),
        f"{path}: its weights are in another file. Export it as a single file.",
    )
    entries = {entry.key: entry.value for entry in model.metadata_props}
    input_shape = [max(0, side.dim_value) for side in input_type.shape.dim]
    metadata = Metadata.from_entries(entries, path)
    return _source_of(SerialisedGraph(content)), ExportedModel(
        path, metadata, input_shape, input_dtype
    )


def read_openvino(path: Path) -> tuple[GraphSource, ExportedModel]:
    """Read an OpenVINO model, given its folder or its XML file."""
    if path.is_dir():
        xml_files = sorted(path.glob("*.xml"))
        require(xml_files, f"{path}: this folder holds neither an export nor best.safetensors.")
        path = xml_files[0]
    source = read_openvino_graph(path)
    serialised = source.load()
    try:
        model = openvino_core().read_model(serialised.graph, serialised.weights)
        port = model.input(0)
    except RuntimeError as error:
        message = f"{path}: cannot read it as an OpenVINO model. It is damaged or cut short."
        raise InputError(message) from error
    input_shape = [side.get_length() if side.is_static else 0 for side in port.partial_shape]
    metadata = read_folder_metadata(path.parent)
    return source, ExportedModel(path, metadata, input_shape, port.element_type.to_dtype())


def read_openvino_graph(xml_path: Path) -> GraphSource:
    graph = read_bytes(xml_path, limits.CHECKPOINT_BYTES)
    weights = read_bytes(xml_path.with_suffix(".bin"), limits.CHECKPOINT_BYTES)
    return _source_of(SerialisedGraph(graph, weights))


def read_folder_metadata(folder: Path) -> Metadata:
    path = folder / "metadata.yaml"
    return Metadata.from_entries(read_yaml(path), path)


def _source_of(serialised: SerialisedGraph) -> GraphSource:
    key = cache.digest(serialised.graph) + cache.digest(serialised.weights)
    return GraphSource(key, lambda: serialised)
