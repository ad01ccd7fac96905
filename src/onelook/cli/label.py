"""`onelook label`: let a model pre-label photos and video frames, as a new data set."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from onelook.cli.predict import Failures, expand_all
from onelook.cli.progress import with_video_progress
from onelook.console import printable
from onelook.errors import require
from onelook.inference.detector import Detector
from onelook.inference.outputs.dataset import DatasetFormat, DatasetWriter
from onelook.inference.outputs.names import name_outputs
from onelook.io.writing import make_output_folder
from onelook.weights.hub import STARTER


def run(
    sources: Sequence[str],
    out: str,
    model: str = STARTER,
    format: DatasetFormat = "yolo",
    stride: int = 1,
    **options: Any,
) -> int:
    folder = Path(out).expanduser()
    require(
        not folder.is_dir() or not any(folder.iterdir()),
        f"{folder}: the folder is not empty, and labels are never overwritten. Choose another.",
    )
    failures = Failures()
    inputs = expand_all(sources, failures)
    if not inputs:
        return failures.status
    detector = Detector(model, **options)
    names = name_outputs(inputs)
    predictions = detector.predictions(list(names), stride=stride, on_error=failures.report)
    with DatasetWriter(make_output_folder(folder), format, detector.metadata) as writer:
        for prediction in with_video_progress(predictions):
            assert prediction.origin.source
            writer.add(prediction, names[prediction.origin.source])
    summary = f"Wrote {len(writer.images)} images with {writer.objects} objects to {folder}."
    print(printable(f"{summary} The labels are the model's: correct them before you train."))
    return failures.status
