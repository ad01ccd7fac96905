"""YOLOv8 object detection. Each name is imported when it is first used."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.2.0"

_MODULE_OF = {
    "Dataset": "datasets.dataset",
    "DetectionLoss": "losses.detection",
    "Detections": "structures.detections",
    "Detector": "inference.detector",
    "Epoch": "training.run",
    "Evaluation": "evaluation.result",
    "InputError": "errors",
    "Run": "training.run",
    "Sample": "datasets.dataset",
    "Targets": "losses.assigner",
    "check_dataset": "datasets.check",
    "compress": "compression.compress",
    "export_model": "export.exporter",
    "load_dataset": "datasets.load",
    "load_model": "weights.files",
    "save_model": "weights.files",
    "train": "training.train",
}

if TYPE_CHECKING:
    from onelook.compression.compress import compress as compress
    from onelook.datasets.check import check_dataset as check_dataset
    from onelook.datasets.dataset import Dataset as Dataset
    from onelook.datasets.dataset import Sample as Sample
    from onelook.datasets.load import load_dataset as load_dataset
    from onelook.errors import InputError as InputError
    from onelook.evaluation.result import Evaluation as Evaluation
    from onelook.export.exporter import export_model as export_model
    from onelook.inference.detector import Detector as Detector
    from onelook.losses.assigner import Targets as Targets
    from onelook.losses.detection import DetectionLoss as DetectionLoss
    from onelook.structures.detections import Detections as Detections
    from onelook.training.run import Epoch as Epoch
    from onelook.training.run import Run as Run
    from onelook.training.train import train as train
    from onelook.weights.files import load_model as load_model
    from onelook.weights.files import save_model as save_model
else:
    __all__ = list(_MODULE_OF)

    def __getattr__(name: str) -> object:
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'onelook' has no attribute '{name}'")
        with import_module("onelook.errors").needs_full_install(f"onelook.{name}"):
            return getattr(import_module(f"onelook.{_MODULE_OF[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
