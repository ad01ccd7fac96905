"""Write an export under a hidden name, check it, and only then give it its own."""

import os
import tempfile
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path

from onelook.backends.choose import open_backend
from onelook.backends.runtimes import import_nncf
from onelook.backends.to_onnx.sparse_graph import build_sparse_graph
from onelook.datasets.dataset import Dataset
from onelook.datasets.load import Data, load_dataset
from onelook.errors import InputError, require
from onelook.export.int8 import read_calibration_images
from onelook.export.onnx_graph import build_standard_graph
from onelook.export.openvino import STANDARD_GRAPH, write_openvino
from onelook.export.settings import ExportSettings
from onelook.export.verify import require_same_answers
from onelook.inference.detector import Detector
from onelook.io.writing import make_output_folder, publish, publish_numbered
from onelook.models.yolov8 import YOLOv8
from onelook.options import PathLike, build, refuse_unknown, takes_fields_of
from onelook.structures.letterbox import round_up
from onelook.tasks import task_of
from onelook.weights.files import load_model, save_model
from onelook.weights.hub import NAMED_MODELS, find_weights

# INT8 may lose this share of the original's AP, and a little more, which is noise at a low AP.
MAX_AP_LOSS = 0.2
AP_NOISE = 0.01


@dataclass(frozen=True)
class ExportArguments(ExportSettings):
    """The parameters of `export_model`."""

    model: PathLike
    out: PathLike | None = None
    _: KW_ONLY
    int8: Data | None = None


@dataclass(frozen=True)
class Export:
    """What `export_model` wrote."""

    path: Path
    ap: float | None = None  # of an INT8 export, on its data set's val split
    original_ap: float | None = None


@takes_fields_of(ExportArguments)
def export_model(
    model: PathLike, out: PathLike | None = None, *, int8: Data | None = None, **options: object
) -> Export:
    """Write a weight file as ONNX or OpenVINO, if the result gives the same answers.

    `out` defaults to a free name beside the model. `int8` is a data set to calibrate INT8 on.
    """
    refuse_unknown(options, ExportArguments)
    settings = build(ExportSettings, options)
    if int8:
        is_openvino = settings.format == "openvino"
        require(is_openvino, "INT8 is for the openvino format. Add --format openvino.")
        require(not settings.nms, "INT8 and nms cannot be combined: its AP could not be measured.")
        import_nncf()  # a missing package is reported before any work is done

    weights = find_weights(model)
    # A named model's own folder is the package, or the hub's cache.
    beside = Path(weights.name) if model in NAMED_MODELS else weights
    path = _destination(beside, out, settings.format)
    network = load_model(weights)
    task = task_of(network.spec)
    require(
        not (settings.nms and task.is_rotated),
        "ONNX has no NMS for rotated boxes. Export without nms.",
    )
    network.spec = replace(network.spec, imgsz=settings.imgsz or network.spec.imgsz)
    dataset = load_dataset(int8, task=task.name) if int8 else None

    folder = make_output_folder(path.parent)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".export") as scratch:
        draft = Path(scratch, "draft.onnx" if settings.format == "onnx" else "draft")
        try:
            export = _write_and_check(draft, network, settings, dataset)
        except OSError as error:
            raise InputError(f"{path}: cannot write it ({error.strerror}).") from error
        if out:
            publish(draft, path)
        else:
            path = publish_numbered(draft, path)
    return replace(export, path=path)


def _destination(weights: Path, out: PathLike | None, format: str) -> Path:
    """Choose the export's name. A name that the user gave must be free."""
    suffix = ".onnx" if format == "onnx" else "_openvino_model"
    default = weights.with_name(weights.stem + suffix)
    if not out:
        return default

    path = Path(out).expanduser()
    if format == "onnx":
        if path.is_dir():
            path = path / default.name
        require(path.suffix == ".onnx", f"{path}: the name of an ONNX file must end in .onnx.")
    can_fill = format == "openvino" and path.is_dir() and not any(path.iterdir())
    require(
        can_fill or not os.path.lexists(path),
        f"{path} exists already. Remove it, or choose another name.",
    )
    return path


def _write_and_check(
    path: Path, model: YOLOv8, settings: ExportSettings, dataset: Dataset | None
) -> Export:
    """Write the export, in INT8 if there is a `dataset`, and raise if it is not good enough."""
    imgsz = model.spec.imgsz
    side = round_up(imgsz, model.spec.max_stride)
    fixed_size = (side, side) if settings.static else None
    graph = build_standard_graph(model, settings, fixed_size)

    if settings.format == "onnx":
        path.write_bytes(graph)
        forms = [path]
    else:
        has_sparse_form = not settings.static and not settings.nms
        sparse_graph = build_sparse_graph(model) if has_sparse_form else None
        stride = model.spec.max_stride
        images = read_calibration_images(dataset, imgsz, stride, fixed_size) if dataset else []
        write_openvino(path, graph, sparse_graph, model.spec, images)
        forms = [path / STANDARD_GRAPH]  # as other programs open it
        if has_sparse_form:
            forms.append(path)  # as onelook opens it

    if dataset:
        original = path.with_name("original.safetensors")  # the user's file may change meanwhile
        save_model(model, original)
        return Export(path, *_measure_int8(forms, original, dataset, fixed_size))
    require_same_answers(forms, model, settings, fixed_size)
    return Export(path)


def _measure_int8(
    forms: list[Path], original: Path, dataset: Dataset, fixed_size: tuple[int, int] | None
) -> tuple[float, float]:
    """Return the AP of the export's worse form and the original's, or raise if much is lost."""
    backend = open_backend(original, "cpu", "openvino", full_precision=False)
    backend.fixed_size = fixed_size  # padding alone can move the AP, so both get the same
    original_ap = Detector(backend).evaluate(dataset).ap
    ap = min(Detector(form).evaluate(dataset).ap for form in forms)
    require(
        original_ap - ap <= MAX_AP_LOSS * original_ap + AP_NOISE,
        f"INT8 takes AP from {original_ap:.3f} to {ap:.3f}, so nothing was saved. "
        "Export without it.",
    )
    return ap, original_ap
