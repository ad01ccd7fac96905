"""`compress`: prune a model to a speed, train it with the original as teacher, and quantise it."""

import functools
import math
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from onelook.backends.runtimes import import_nncf
from onelook.backends.sparse import EXPORTED_GRAPH
from onelook.backends.to_onnx.sparse_graph import build_sparse_graph
from onelook.compression.pruning import Pruner
from onelook.compression.settings import CompressSettings
from onelook.compression.widths import first_fast_enough, latencies, narrower_specs
from onelook.console import note
from onelook.datasets.dataset import Dataset
from onelook.datasets.editing import with_classes_of
from onelook.datasets.load import Data, load_dataset
from onelook.errors import require
from onelook.export.exporter import export_model
from onelook.export.int8 import read_calibration_images
from onelook.export.openvino import write_openvino
from onelook.inference.detector import Detector
from onelook.models.spec import ModelSpec
from onelook.models.yolov8 import YOLOv8
from onelook.options import PathLike, build, refuse_unknown, takes_fields_of
from onelook.structures.boxes import Array
from onelook.structures.letterbox import round_up
from onelook.training.run import Run
from onelook.training.train import train
from onelook.training.validation_split import load_held_out
from onelook.weights.files import load_model, save_model
from onelook.weights.hub import find_weights

MAX_AP_LOSS = 0.01
# Timings are noisy, and until it is trained a pruned model has fewer boxes to work out.
SPEED_MARGIN = 1.1
PRUNING_PIXELS = 6_000_000  # of all the images that pruning looks at; this bounds its memory
MIMIC_WEIGHT = 4.0
TIMED_IMAGES = 8
DEFAULT_EPOCHS = 30  # for a model whose own run is not known


@dataclass(frozen=True)
class CompressArguments(CompressSettings):
    """The parameters of `compress`."""

    model: PathLike
    data: Data
    _: KW_ONLY
    out: PathLike | None = None  # the run folder


class Figures(NamedTuple):
    """One form of a model."""

    megabytes: float
    milliseconds: float  # from an array of the model's size to its detections, on this CPU
    ap: float


@dataclass(frozen=True)
class Compression:
    """What `compress` wrote, and how that compares with the original."""

    run: Run  # its best weights are the pruned model
    path: Path  # the INT8 export of those
    original: Figures
    original_int8: Figures
    pruned: Figures
    pruned_int8: Figures

    @property
    def speedup(self) -> float:
        return self.original_int8.milliseconds / self.pruned_int8.milliseconds

    @property
    def holds_ap(self) -> bool:
        return self.pruned_int8.ap >= self.original.ap - MAX_AP_LOSS


@takes_fields_of(CompressArguments)
def compress(model: PathLike, data: Data, **keywords: object) -> Compression:
    """Make a trained model faster, given the data that it was trained on."""
    refuse_unknown(keywords, CompressArguments)
    arguments = build(CompressArguments, {"model": model, "data": data, **keywords})
    import_nncf()  # this and the next are reported before any work is done
    _require_free(arguments.out)

    weights = find_weights(model)
    original = load_model(weights)
    imgsz = round_up(arguments.imgsz or original.spec.imgsz, original.spec.max_stride)
    original.spec = replace(original.spec, imgsz=imgsz)
    own_run = Run(weights.parent)
    dataset = _load_data(data, original.spec, own_run)
    images = _images_of_one_shape(dataset, original.spec)

    with tempfile.TemporaryDirectory(prefix="onelook-") as scratch:
        note("Quantising the original, and measuring how many channels have to go.")
        original_int8 = _quantised(original, images, Path(scratch, "original"))
        pruned = _prune(original, original_int8, images, arguments.speedup, Path(scratch))
        note(f"The channels go from {original.spec.channels} to {pruned.spec.channels}.")
        start = Path(scratch, "pruned.safetensors")
        save_model(pruned, start)
        run = train(
            dataset,
            model=start,
            teacher=weights,
            mimic=MIMIC_WEIGHT,
            mixup=0.0,  # that is for a model with room to spare
            out=arguments.out,
            epochs=arguments.epochs or _recovery_epochs(own_run),
            device=arguments.device,
            seed=arguments.seed,
        )
        path = export_model(run.best, run.folder / "openvino", format="openvino", int8=dataset).path
        forms = [weights, original_int8, run.best, path]
        return Compression(run, path, *_measure(forms, dataset, images, imgsz))


def _require_free(out: PathLike | None) -> None:
    folder = Path(out).expanduser() if out else None
    is_taken = folder and folder.exists() and (folder.is_file() or any(folder.glob("[!.]*")))
    require(not is_taken, f"{folder} exists, and is not an empty folder. Choose another.")


def _load_data(data: Data, spec: ModelSpec, own_run: Run) -> Dataset:
    """Load the data as the model knows it: its classes, and the images that its run held out."""
    hold_out = load_held_out(own_run.held_out) if own_run.held_out.exists() else None
    return with_classes_of(load_dataset(data, task=spec.task, hold_out=hold_out), spec.names)


def _images_of_one_shape(dataset: Dataset, spec: ModelSpec) -> list[Array]:
    """Letterbox some training images, all to the shape that most of them have."""
    images = read_calibration_images(dataset, spec.imgsz, spec.max_stride, None)
    ((height, width, _), _), *_ = Counter(image.shape for image in images).most_common()
    count = math.ceil(PRUNING_PIXELS / (height * width))
    return read_calibration_images(dataset, spec.imgsz, spec.max_stride, (width, height), count)


def _prune(
    original: YOLOv8, original_int8: Path, images: list[Array], speedup: float, scratch: Path
) -> YOLOv8:
    """Narrow the model until it is `speedup` times as fast in INT8."""
    pruner = Pruner(original, torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2) / 255)
    narrow = functools.cache(pruner.narrow)
    specs = narrower_specs(original.spec, pruner.estimate)
    reference = Detector(original_int8)

    def is_fast_enough(spec: ModelSpec) -> bool:
        folder = _quantised(narrow(spec), images[:2], scratch / str(specs.index(spec)))
        before, after = latencies([reference, Detector(folder)], images[:TIMED_IMAGES])
        return before / after >= SPEED_MARGIN * speedup

    return narrow(first_fast_enough(specs, is_fast_enough))


def _quantised(model: YOLOv8, images: Sequence[Array], folder: Path) -> Path:
    """Write just that part of an INT8 export which onelook itself runs."""
    write_openvino(folder, None, build_sparse_graph(model), model.spec, images)
    return folder


def _recovery_epochs(own_run: Run) -> int:
    """An epoch takes 0.7 of the original's, teacher included, which leaves time for the rest."""
    is_run = own_run.config.exists() and own_run.metrics.exists()
    return len(own_run.history) if is_run else DEFAULT_EPOCHS


def _measure(
    forms: Sequence[Path], dataset: Dataset, images: Sequence[Array], imgsz: int
) -> list[Figures]:
    detectors = [Detector(form, imgsz=imgsz, device="cpu") for form in forms]
    times = latencies(detectors, images[:TIMED_IMAGES])
    figures = []
    for form, detector, milliseconds in zip(forms, detectors, times, strict=True):
        file = form / EXPORTED_GRAPH.with_suffix(".bin") if form.is_dir() else form
        ap = detector.evaluate(dataset).ap
        figures.append(Figures(file.stat().st_size / 1e6, milliseconds, ap))
    return figures
