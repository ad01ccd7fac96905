"""Find objects in images, videos and streams with a trained model."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from onelook.backends.protocol import Backend
from onelook.errors import InputError
from onelook.inference.frames import Frame, ImageLike, read_frames, read_sample
from onelook.inference.nms import NmsSettings
from onelook.inference.pipeline import Pipeline, Prediction
from onelook.inference.processes import ModelFile, prepare_to_predict
from onelook.inference.settings import EngineSettings, FilterSettings
from onelook.inference.sources import Source, expand
from onelook.inference.streaming import ErrorHandler, SourceLike, predict_sources
from onelook.options import PathLike, build, init_takes_fields_of, refuse_unknown
from onelook.structures.boxes import Array
from onelook.structures.detections import Detections
from onelook.structures.names import match_names
from onelook.tasks import task_of
from onelook.weights.hub import STARTER, find_model

if TYPE_CHECKING:
    from onelook.datasets.load import Data
    from onelook.evaluation.result import Evaluation


@dataclass(frozen=True)
class DetectorArguments(FilterSettings, EngineSettings):
    """What `Detector` takes: a model, and every setting as a keyword."""

    model: PathLike | Backend = STARTER


class Detector:
    """A trained model, ready to predict.

    `model` is a weight file, an export, or a name: `starter`, or one such as `yolov8n-seg`.
    A detector may be called from several threads, and sent to a spawned process.
    """

    @init_takes_fields_of(DetectorArguments)
    def __init__(self, model: PathLike | Backend = STARTER, **options: object) -> None:
        refuse_unknown(options, EngineSettings, FilterSettings)
        settings = build(EngineSettings, options)
        filters = build(FilterSettings, options)

        self._model: ModelFile | Backend
        if isinstance(model, str | os.PathLike):
            self._model = ModelFile(find_model(model), settings)
        else:
            self._model = model
        backend = self._backend()
        if backend.fixed_size and settings.imgsz not in (None, max(backend.fixed_size)):
            raise InputError(
                f"This export takes one size only, {backend.fixed_size}. "
                "Leave imgsz out, or export it again."
            )

        self.names = list(backend.metadata.names)
        self.imgsz = settings.imgsz or backend.metadata.imgsz
        self.engine = backend.name
        self._task = task_of(backend.metadata)
        self.task = self._task.name
        skeleton = backend.metadata.skeleton
        self.keypoint_names = list(skeleton.names) if skeleton else []
        self._tile = settings.tile
        class_ids = None if filters.classes is None else _class_ids(filters.classes, self.names)
        self._nms = NmsSettings(filters.conf, settings.iou, class_ids, filters.agnostic)

    def predict(self, image: ImageLike) -> Detections:
        """Find the objects in one image: a path, a file's bytes, a PIL image or an RGB array."""
        pipeline = self._pipeline(self._nms)
        single = _one_image_file(image) if isinstance(image, str | os.PathLike) else image
        frame = next(read_frames(single, pipeline.read_size))
        if isinstance(frame, Frame) and frame.origin.kind == "page":
            name = single.label if isinstance(single, Source) else "The given bytes"
            raise InputError(f"{name}: the image has several pages or frames. Use stream.")
        prediction = pipeline.predict_one(frame)
        if isinstance(prediction, InputError):
            raise prediction
        return prediction.detections

    def stream(
        self,
        source: SourceLike | Iterable[SourceLike],
        *,
        track: bool = False,
        on_error: ErrorHandler | None = None,
    ) -> Iterator[Detections]:
        """Yield the detections of every image, page and frame, lazily and in order.

        `source` is a video, a folder, a camera's number, a URL, or an iterable of those or of
        images. The live sources of a list come last, and side by side. An unreadable file raises
        `InputError`, or goes to `on_error` and is skipped.
        """
        predictions = self.predictions(source, track=track, on_error=on_error)
        return (prediction.detections for prediction in predictions)

    def predictions(
        self,
        source: SourceLike | Iterable[SourceLike],
        *,
        track: bool = False,
        on_error: ErrorHandler | None = None,
    ) -> Iterator[Prediction]:
        """Do as `stream` does, and give each result's origin too, which saving it needs."""
        predictions = predict_sources(self._pipeline(self._nms), source, on_error)
        if not track:
            return predictions
        from onelook.inference.tracking import with_track_ids

        return with_track_ids(predictions)

    def evaluate(self, data: "Data", split: str = "val") -> "Evaluation":
        """Measure COCO's metrics on one split of a data set, or on "all" of it.

        Classes are matched by name. A detector of chosen `classes` is scored on those alone.
        """
        from onelook.datasets.load import load_dataset
        from onelook.evaluation.evaluator import EVALUATION_CONF, Evaluator

        evaluator = Evaluator(
            load_dataset(data, only=split, task=self.task),
            split,
            self.names,
            classes=self._nms.classes,
            task=self._task,
            iou=self._nms.iou,
        )
        nms = NmsSettings(
            EVALUATION_CONF,
            self._nms.iou,
            evaluator.model_classes,
            max_per_class=evaluator.max_per_class,
        )
        pipeline = self._pipeline(nms)
        inputs = (read_sample(sample.path, pipeline.read_size) for sample in evaluator.samples)
        return evaluator.score(
            result if isinstance(result, InputError) else result.detections
            for result in pipeline.predict_many(inputs)
        )

    def _backend(self) -> Backend:
        return self._model.backend() if isinstance(self._model, ModelFile) else self._model

    def _pipeline(self, nms: NmsSettings) -> Pipeline:
        prepare_to_predict()
        return Pipeline(self._backend(), self._task, self.imgsz, nms, self._tile)


def _class_ids(classes: Iterable[str | int] | str | int, names: Sequence[str]) -> Array:
    """Look up classes that are given by name or by id. A name comes first, even if it is digits."""
    if isinstance(classes, str | int):
        classes = [classes]
    class_ids = []
    for wanted in map(str, classes):
        (class_id,) = match_names([wanted], names)
        if class_id < 0 and wanted.isdecimal():
            class_id = int(wanted)
        if not 0 <= class_id < len(names):
            raise InputError(f"The model has no class '{wanted}': {', '.join(names)}.")
        class_ids.append(class_id)
        class_ids += [other for other, name in enumerate(names) if name == wanted]  # namesakes
    return np.unique(np.array(class_ids, np.int64))


def _one_image_file(path: PathLike) -> Source:
    full_path = os.path.expanduser(path)
    if not os.path.isdir(full_path):
        source = expand(path)[0]
        if source.kind == "image" and os.path.exists(full_path):
            return replace(source, label=os.fspath(path))
    raise InputError("predict takes one image. For a folder, a pattern or a video, use stream.")
