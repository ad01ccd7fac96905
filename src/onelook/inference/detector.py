"""Find objects in images, videos and streams with a trained model."""

import os
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from onelook.backends.protocol import Backend
from onelook.errors import InputError, require
from onelook.inference.frames import Frame, ImageLike, read_frames, read_sample
from onelook.inference.nms import NmsSettings
from onelook.inference.pipeline import Pipeline, Prediction
from onelook.inference.processes import ModelFile, prepare_to_predict
from onelook.inference.settings import Classes, EngineSettings, FilterSettings, TrackSettings
from onelook.inference.sources import Source, expand
from onelook.inference.streaming import ErrorHandler, SourceLike, predict_sources
from onelook.inference.tracking import with_track_ids
from onelook.options import PathLike, build, init_takes_fields_of, refuse_unknown
from onelook.structures.detections import Detections
from onelook.structures.names import find_classes
from onelook.tasks import task_of
from onelook.weights.hub import STARTER, find_model

if TYPE_CHECKING:
    from onelook.datasets.load import Data
    from onelook.evaluation.label_mistakes import LabelMistake
    from onelook.evaluation.result import Evaluation


@dataclass(frozen=True)
class DetectorArguments(TrackSettings, FilterSettings, EngineSettings):
    """What `Detector` takes: a model, and every setting as a keyword."""

    model: PathLike | Backend = STARTER


class Detector:
    """A trained model, ready to predict.

    `model` is a weight file, an export, or a name: `starter`, or one such as `yolov8n-seg`.
    A detector may be called from several threads, and sent to a spawned process.
    """

    @init_takes_fields_of(DetectorArguments)
    def __init__(self, model: PathLike | Backend = STARTER, **options: object) -> None:
        refuse_unknown(options, EngineSettings, FilterSettings, TrackSettings)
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

        self.metadata = backend.metadata
        self.names = list(backend.metadata.names)
        self.imgsz = settings.imgsz or backend.metadata.imgsz
        self.engine = backend.name
        self._task = task_of(backend.metadata)
        self.task = self._task.name
        skeleton = backend.metadata.skeleton
        self.keypoint_names = list(skeleton.names) if skeleton else []
        self._tile = settings.tile
        self._tracking = build(TrackSettings, options)
        self._nms = NmsSettings(filters.conf, settings.iou, None, filters.agnostic)
        self._nms = self._nms_with(classes=filters.classes)
        self._calls_under_way: set[int] = set()  # their threads

    @property
    def conf(self) -> float:
        return self._nms.conf

    def predict(
        self,
        image: ImageLike,
        *,
        conf: float | None = None,
        iou: float | None = None,
        classes: Classes | None = None,
    ) -> Detections:
        """Find the objects in one image: a path, a file's bytes, a PIL image or an RGB array.

        `conf`, `iou` and `classes` replace the detector's own, for this call.
        """
        thread = threading.get_ident()
        self._calls_under_way.add(thread)
        try:
            return self._predict(image, self._pipeline(self._nms_with(conf, iou, classes)))
        finally:
            self._calls_under_way.discard(thread)

    def _predict(self, image: ImageLike, pipeline: Pipeline) -> Detections:
        single = _one_image_file(image) if isinstance(image, str | os.PathLike) else image
        frame = next(read_frames(single, pipeline.read_size))
        if isinstance(frame, Frame) and frame.origin.kind == "page":
            name = single.label if isinstance(single, Source) else "The given bytes"
            raise InputError(f"{name}: the image has several pages or frames. Use stream.")
        # Calls from several threads get more done with a core each than by sharing all cores.
        prediction = pipeline.predict_one(frame, bulk=len(self._calls_under_way) > 1)
        if isinstance(prediction, InputError):
            raise prediction
        return prediction.detections

    def stream(
        self,
        source: SourceLike | Iterable[SourceLike],
        *,
        track: bool = False,
        stride: int = 1,
        on_error: ErrorHandler | None = None,
        conf: float | None = None,
        iou: float | None = None,
        classes: Classes | None = None,
    ) -> Iterator[Detections]:
        """Yield the detections of every image, page and frame, lazily and in order.

        `source` is a video, a folder, a camera's number, a URL, or an iterable of those or of
        images. The live sources of a list come last, and side by side. An unreadable file raises
        `InputError`, or goes to `on_error` and is skipped.
        `stride` takes every Nth frame of a video.
        """
        nms = self._nms_with(conf, iou, classes)
        predictions = self.predictions(
            source, track=track, stride=stride, on_error=on_error, nms=nms
        )
        return (prediction.detections for prediction in predictions)

    def predictions(
        self,
        source: SourceLike | Iterable[SourceLike],
        *,
        track: bool = False,
        stride: int = 1,
        on_error: ErrorHandler | None = None,
        nms: NmsSettings | None = None,
    ) -> Iterator[Prediction]:
        """Do as `stream` does, and give each result's origin too, which saving it needs."""
        is_valid = isinstance(stride, int) and stride > 0
        require(is_valid, f"stride must be a whole number of at least 1, not {stride!r}.")
        predictions = predict_sources(self._pipeline(nms or self._nms), source, stride, on_error)
        return with_track_ids(predictions, self._tracking) if track else predictions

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

    def find_label_mistakes(self, data: "Data", split: str = "all") -> "list[LabelMistake]":
        """List labels that seem missing, of the wrong class or loose, the likeliest first."""
        from onelook.evaluation.label_mistakes import find_label_mistakes

        return find_label_mistakes(self.evaluate(data, split))

    def _nms_with(
        self, conf: float | None = None, iou: float | None = None, classes: Classes | None = None
    ) -> NmsSettings:
        nms = self._nms
        if conf is not None:
            nms = replace(nms, conf=build(FilterSettings, {"conf": conf}).conf)
        if iou is not None:
            nms = replace(nms, iou=build(EngineSettings, {"iou": iou}).iou)
        if classes is not None:
            class_ids = find_classes(classes, self.names, "The model")
            nms = replace(nms, classes=np.array(class_ids, np.int64))
        return nms

    def _backend(self) -> Backend:
        return self._model.backend() if isinstance(self._model, ModelFile) else self._model

    def _pipeline(self, nms: NmsSettings) -> Pipeline:
        prepare_to_predict()
        return Pipeline(self._backend(), self._task, self.imgsz, nms, self._tile)


def _one_image_file(path: PathLike) -> Source:
    full_path = os.path.expanduser(path)
    if not os.path.isdir(full_path):
        source = expand(path)[0]
        if source.kind == "image" and os.path.exists(full_path):
            return replace(source, label=os.fspath(path))
    raise InputError("predict takes one image. For a folder, a pattern or a video, use stream.")
