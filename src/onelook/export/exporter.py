"""Write an export under a hidden name, check it, and only then give it its own."""

import os
import tempfile
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path

from onelook.backends.choose import open_backend
from onelook.backends.litert import MODEL_IN_FOLDER
from onelook.backends.runtimes import import_nncf
from onelook.backends.to_onnx.sparse_graph import build_sparse_graph
from onelook.datasets.dataset import Dataset
from onelook.datasets.load import Data, load_dataset
from onelook.errors import InputError, require
from onelook.export.folder import start_folder
from onelook.export.int8 import read_calibration_images
from onelook.export.litert import write_litert
from onelook.export.ncnn import write_ncnn
from onelook.export.onnx_graph import build_standard_graph
from onelook.export.openvino import STANDARD_GRAPH, write_openvino
from onelook.export.settings import ExportSettings
from onelook.export.verify import require_same_answers
from onelook.inference.detector import Detector
from onelook.io.reading import WHOLE_FOLDER, read_marker
from onelook.io.writing import make_output_folder, publish, publish_numbered
from onelook.models.yolov8 import YOLOv8
from onelook.options import PathLike, build, refuse_unknown, takes_fields_of
from onelook.structures.boxes import Array
from onelook.structures.letterbox import round_up
from onelook.tasks import task_of
from onelook.weights.files import load_model, save_model
from onelook.weights.hub import NAMED_MODELS, find_weights

# INT8 may lose this share of the original's AP, and a little more, which is noise at a low AP.
MAX_AP_LOSS = 0.2
AP_NOISE = 0.01
NAME_ENDINGS = {
    "onnx": ".onnx",
    "openvino": "_openvino_model",
    "ncnn": "_ncnn_model",
    "litert": ".tflite",
}
FLOAT16_FORMATS = ("ncnn", "litert")  # for phones and small boards; these take one input size

Size = tuple[int, int]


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
    """Write a weight file in another format, if the result gives the same answers.

    `out` defaults to a free name beside the model. `int8` is a data set to calibrate INT8 on.
    """
    refuse_unknown(options, ExportArguments)
    settings = build(ExportSettings, options)
    is_for_edge = settings.format in FLOAT16_FORMATS
    require(
        not (is_for_edge and settings.nms), f"nms is for onnx and openvino, not {settings.format}."
    )
    if int8:
        require(
            settings.format in ("openvino", "litert"),
            "INT8 is for the formats openvino and litert. Add --format openvino.",
        )
        require(not settings.nms, "INT8 and nms cannot be combined: its AP could not be measured.")
        if settings.format == "openvino":
            import_nncf()  # a missing package is reported before any work is done
    settings = replace(settings, static=settings.static or is_for_edge)

    weights = find_weights(model)
    # A named model's own folder is the package, or the hub's cache.
    beside = Path(weights.name) if model in NAMED_MODELS else weights
    path = _destination(beside, out, settings)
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
        draft = Path(scratch, "draft" + path.suffix if _is_file(path, settings) else "draft")
        try:
            export = _write_and_check(draft, network, settings, dataset)
        except OSError as error:
            raise InputError(f"{path}: cannot write it ({error.strerror}).") from error
        if settings.overwrite and os.path.lexists(path):
            path.rename(Path(scratch, "replaced"))
        if out:
            publish(draft, path)
        else:
            path = publish_numbered(draft, path)
    return replace(export, path=path)


def _destination(weights: Path, out: PathLike | None, settings: ExportSettings) -> Path:
    """Choose the export's name. A name that the user gave must be free."""
    path = weights.with_name(weights.stem + NAME_ENDINGS[settings.format])
    if out:
        given = Path(out).expanduser()
        path = given / path.name if settings.format == "onnx" and given.is_dir() else given
    require(
        settings.format != "onnx" or path.suffix == ".onnx",
        f"{path}: the name of an ONNX file must end in .onnx.",
    )
    is_file = _is_file(path, settings)
    is_empty_folder = not is_file and path.is_dir() and not any(path.iterdir())
    if is_empty_folder or not os.path.lexists(path):
        return path
    if settings.overwrite:
        is_export = path.is_file() if is_file else _is_exported_folder(path)
        require(is_export, f"{path} exists, and is not an export. Choose another name.")
    else:
        require(not out, f"{path} exists already. Choose another name, or add --overwrite.")
    return path


def _is_file(path: Path, settings: ExportSettings) -> bool:
    """Tell a single file from a folder. LiteRT's file gets a folder if the name is a folder's."""
    return path.suffix == NAME_ENDINGS[settings.format]


def _is_exported_folder(path: Path) -> bool:
    return WHOLE_FOLDER in read_marker(path) and (path / "metadata.yaml").is_file()


def _write(
    path: Path, model: YOLOv8, settings: ExportSettings, size: Size | None, images: Sequence[Array]
) -> list[Path]:
    """Write the export, in INT8 if there are `images`. Returns each way to open it."""
    if settings.format == "litert":
        assert size
        if not _is_file(path, settings):
            start_folder(path, model.spec)
            path = path / MODEL_IN_FOLDER
        write_litert(path, model, size, images)
        return [path]

    graph = build_standard_graph(model, settings, size)
    if settings.format == "onnx":
        path.write_bytes(graph)
    elif settings.format == "ncnn":
        write_ncnn(path, graph, model.spec)
    else:
        has_sparse_form = not settings.static and not settings.nms
        sparse_graph = build_sparse_graph(model) if has_sparse_form else None
        write_openvino(path, graph, sparse_graph, model.spec, images)
        if has_sparse_form:
            return [path / STANDARD_GRAPH, path]  # as other programs open it, and as onelook does
    return [path]


def _write_and_check(
    path: Path, model: YOLOv8, settings: ExportSettings, dataset: Dataset | None
) -> Export:
    """Write the export, in INT8 if there is a `dataset`, and raise if it is not good enough."""
    imgsz = model.spec.imgsz
    stride = model.spec.max_stride
    side = round_up(imgsz, stride)
    fixed_size = (side, side) if settings.static else None
    if settings.static:
        model.spec = replace(model.spec, imgsz=side)
    if settings.format in FLOAT16_FORMATS and not dataset:
        model = _with_float16_weights(model)
    images = read_calibration_images(dataset, imgsz, stride, fixed_size) if dataset else []
    forms = _write(path, model, settings, fixed_size, images)

    if dataset:
        original = path.with_name("original.safetensors")  # the user's file may change meanwhile
        save_model(model, original)
        return Export(path, *_measure_int8(forms, original, dataset, fixed_size))
    require_same_answers(forms, model, settings, fixed_size)
    return Export(path)


def _with_float16_weights(model: YOLOv8) -> YOLOv8:
    """Round the weights as the format will, so that the check need not allow for it."""
    model = model.fused()
    for name, values in model.named_parameters():
        if name.endswith("weight"):
            values.copy_(values.half())
    return model


def _measure_int8(
    forms: list[Path], original: Path, dataset: Dataset, fixed_size: Size | None
) -> tuple[float, float]:
    """Return the AP of the export's worse form and the original's, or raise if much is lost."""
    backend = open_backend(original, "cpu", "auto", full_precision=False)
    backend.fixed_size = fixed_size  # padding alone can move the AP, so both get the same
    original_ap = Detector(backend).evaluate(dataset).ap
    ap = min(Detector(form).evaluate(dataset).ap for form in forms)
    require(
        original_ap - ap <= MAX_AP_LOSS * original_ap + AP_NOISE,
        f"INT8 takes AP from {original_ap:.3f} to {ap:.3f}, so nothing was saved. "
        "Export without it.",
    )
    return ap, original_ap
