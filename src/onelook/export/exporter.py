"""Writes an export, and checks it against its source before it gets its name."""

import os
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from onelook.backends.runtimes import import_nncf
from onelook.backends.sparse_graph import sparse_graph
from onelook.datasets.dataset import Dataset
from onelook.datasets.load import Data, load_dataset
from onelook.errors import InputError, require
from onelook.export.onnx_graph import standard_graph
from onelook.export.openvino import write_openvino
from onelook.export.settings import ExportSettings
from onelook.export.verify import require_same_answers
from onelook.inference.detector import Detector
from onelook.io.images import read_for_size
from onelook.io.writing import make_output_folder, unused_name
from onelook.models.yolov8 import YOLOv8
from onelook.options import build, refuse_unknown
from onelook.structures.boxes import Array
from onelook.structures.letterbox import Letterbox, round_up
from onelook.weights.files import load_model
from onelook.weights.hub import PUBLISHED, find_weights

CALIBRATION_IMAGES = 200


@dataclass(frozen=True)
class Export:
    path: Path
    ap: float | None = None  # of an INT8 export, on its data's val split
    original_ap: float | None = None


def export_model(
    model: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    int8: Data | None = None,
    **options: Any,
) -> Export:
    """`options` are the fields of `ExportSettings`. `int8` is the data set to calibrate on."""
    refuse_unknown(options, ExportSettings)
    settings = build(ExportSettings, options)
    require(
        not int8 or settings.format == "openvino",
        "INT8 is for the openvino format. Add --format openvino.",
    )
    require(
        not (int8 and settings.nms),
        "INT8 and nms cannot be combined: its AP could not be measured.",
    )
    weights = find_weights(model)
    path = _destination(Path(weights.name) if model in PUBLISHED else weights, out, settings.format)
    source = load_model(weights)
    source.spec = replace(source.spec, imgsz=settings.imgsz or source.spec.imgsz)
    side = round_up(source.spec.imgsz)
    size = (side, side) if settings.static else None

    with tempfile.TemporaryDirectory(
        dir=make_output_folder(path.parent), prefix=".export"
    ) as scratch:
        dataset = load_dataset(int8) if int8 and import_nncf() else None
        draft = Path(scratch, path.name)
        try:
            forms = _write(draft, source, settings, size, dataset)
        except OSError as error:
            raise InputError(f"{path}: cannot write it ({error.strerror}).") from error
        if dataset:
            export = Export(path, *_measure_int8(forms, weights, source.spec.imgsz, dataset))
        else:
            export = Export(path)
            for form in forms:
                require_same_answers(form, source, settings, size)
        if path.is_dir():  # and empty
            path.rmdir()
        draft.rename(path)
    return export


def _write(
    path: Path,
    source: YOLOv8,
    settings: ExportSettings,
    size: tuple[int, int] | None,
    int8: Dataset | None,
) -> list[Path]:
    """Returns the forms in which it can be opened: as onelook runs it, and as other programs do."""
    graph = standard_graph(source, size, (settings.conf, settings.iou) if settings.nms else None)
    if settings.format == "onnx":
        path.write_bytes(graph)
        return [path]
    sparse = None if settings.static or settings.nms else sparse_graph(source)
    calibration = _calibration_images(int8, source.spec.imgsz, size) if int8 else []
    write_openvino(path, graph, sparse, source.spec, calibration)
    return [path, path / "model.xml"]


def _measure_int8(
    forms: list[Path], weights: Path, imgsz: int, dataset: Dataset
) -> tuple[float, float]:
    """The AP of the worse form, and the original's."""
    original = Detector(weights, device="cpu", imgsz=imgsz).evaluate(dataset).ap
    ap = min(Detector(form).evaluate(dataset).ap for form in forms)
    require(
        ap >= 0.8 * original - 0.01,
        f"INT8 takes AP from {original:.3f} to {ap:.3f}, so nothing was saved. Export without it.",
    )
    return ap, original


def _destination(weights: Path, out: str | os.PathLike[str] | None, format: str) -> Path:
    default = (
        weights.with_suffix(".onnx")
        if format == "onnx"
        else weights.with_name(f"{weights.stem}_openvino_model")
    )
    path = Path(out).expanduser() if out else unused_name(default)
    if format == "onnx":
        path = path / default.name if path.is_dir() else path
        require(path.suffix == ".onnx", f"{path}: the name of an ONNX file must end in .onnx.")
    is_free = not path.exists() or (
        format == "openvino" and path.is_dir() and not any(path.iterdir())
    )
    require(is_free, f"{path} exists already. Remove it, or choose another name.")
    return path


def _calibration_images(dataset: Dataset, imgsz: int, size: tuple[int, int] | None) -> list[Array]:
    samples = dataset.splits.get("train") or dataset.split("all")
    chosen = np.random.default_rng(0).permutation(len(samples))[:CALIBRATION_IMAGES]
    images = (read_for_size(samples[index].path, imgsz) for index in chosen)
    return [
        Letterbox.plan(header.width, header.height, imgsz, size).apply(pixels)
        for pixels, header in images
    ]
