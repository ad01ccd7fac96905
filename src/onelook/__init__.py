"""YOLOv8 object detection. Each name is imported when it is first used."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from onelook.datasets.check import check_dataset as check_dataset
    from onelook.datasets.dataset import Dataset as Dataset
    from onelook.datasets.dataset import Sample as Sample
    from onelook.datasets.load import load_dataset as load_dataset
    from onelook.errors import InputError as InputError
    from onelook.evaluation.result import Evaluation as Evaluation
    from onelook.export.exporter import export_model as export_model
    from onelook.inference.detector import Detector as Detector
    from onelook.structures.detections import Detections as Detections
    from onelook.training.run import Epoch as Epoch
    from onelook.training.run import Run as Run
    from onelook.training.start import train as train

__version__ = "0.1.0"

_HOMES = {
    "Dataset": "datasets.dataset",
    "Detections": "structures.detections",
    "Detector": "inference.detector",
    "Epoch": "training.run",
    "Evaluation": "evaluation.result",
    "InputError": "errors",
    "Run": "training.run",
    "Sample": "datasets.dataset",
    "check_dataset": "datasets.check",
    "export_model": "export.exporter",
    "load_dataset": "datasets.load",
    "train": "training.start",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'onelook' has no attribute '{name}'")
    return getattr(import_module(f"onelook.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
