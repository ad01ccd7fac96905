"""The public face of prediction."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from onelook.backends.choose import open_backend
from onelook.backends.protocol import Backend
from onelook.errors import InputError, require
from onelook.inference.frames import ImageLike
from onelook.inference.nms import NmsSettings
from onelook.inference.pipeline import Item, Pipeline
from onelook.inference.settings import EngineSettings, FilterSettings
from onelook.inference.sources import Source, expand
from onelook.options import build, refuse_unknown
from onelook.structures.detections import Detections
from onelook.structures.names import match_names
from onelook.weights.hub import find_model

if TYPE_CHECKING:
    from onelook.datasets.load import Data
    from onelook.evaluation.result import Evaluation

SourceLike = ImageLike | int | Source


class Detector:
    """A trained model, ready to predict. Safe to call from several threads.

    `model` is a weight file, an export, or `yolov8n` ... `yolov8x`. `classes` lists the names or ids to report.
    The other options are the fields of `EngineSettings` and `FilterSettings`: `device`, `imgsz`, `conf`, `iou`,
    `tile`, `agnostic`, `engine` and `precision`.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | Backend,
        *,
        classes: Iterable[str | int] | None = None,
        **options: Any,
    ) -> None:
        refuse_unknown(options, EngineSettings, FilterSettings)
        settings, filters = build(EngineSettings, options), build(FilterSettings, options)
        if isinstance(model, str | os.PathLike):
            model = open_backend(
                find_model(model), settings.device, settings.engine, settings.precision == "float32"
            )
        require(
            not model.fixed_size or settings.imgsz in (None, max(model.fixed_size)),
            f"This export takes one size only, {model.fixed_size}. Leave imgsz out, or export it again.",
        )
        self.names = list(model.metadata.names)
        self.imgsz = settings.imgsz or model.metadata.imgsz
        self.engine = model.name
        wanted = None if classes is None else np.array(self._class_ids(classes))
        rules = NmsSettings(filters.conf, settings.iou, wanted, filters.agnostic)
        self._pipeline = Pipeline(model, self.imgsz, rules, settings.tile)

    def predict(self, image: ImageLike) -> Detections:
        """One image: a path, a PIL image or an RGB array."""
        if isinstance(image, str | os.PathLike):
            is_one_image = not os.path.isdir(image) and expand(image)[0].kind == "image"
            require(
                is_one_image,
                "predict takes one image. For a folder, a video or a stream, use stream.",
            )
        return self._pipeline.one(image)

    def stream(
        self,
        source: SourceLike | Iterable[SourceLike],
        *,
        track: bool = False,
        on_error: Callable[[InputError], object] | None = None,
    ) -> Iterator[Detections]:
        """A video, a folder, a camera's number, a stream's URL, or an iterable of those or of images.

        Lazy and in order. An unreadable file raises `InputError`, or goes to `on_error` and is skipped.
        """
        is_single = isinstance(source, str | os.PathLike | int | Source | Image.Image | np.ndarray)
        is_stack = isinstance(source, np.ndarray) and source.ndim == 4
        results = _delivered(
            self._results([source] if is_single and not is_stack else source), on_error
        )  # type: ignore[list-item, arg-type]
        if track:
            from onelook.inference.tracking import track as with_track_ids

            return with_track_ids(results)
        return results

    def evaluate(self, data: "Data", split: str = "val") -> "Evaluation":
        """COCO's metrics on one split of a data set, or on "all" of it. Classes are matched by name."""
        from onelook.datasets.load import load_dataset
        from onelook.evaluation.evaluator import EVALUATION_CONF, Evaluator

        benchmark = Evaluator(load_dataset(data, only=split), split, self.names)
        rules = NmsSettings(
            EVALUATION_CONF,
            self._pipeline.rules.iou,
            benchmark.model_classes,
            max_per_class=benchmark.most,
        )
        results = replace(self._pipeline, rules=rules).many(
            sample.path for sample in benchmark.samples
        )
        return benchmark.score(results)

    def _results(self, sources: Iterable[SourceLike]) -> Iterator[Detections | InputError]:
        # A list is all there already. A generator may be a camera's, and reading ahead in it would add lag.
        for group in (
            [sources]
            if isinstance(sources, Sequence | np.ndarray)
            else ([source] for source in sources)
        ):
            entries = [entry for source in group for entry in _expanded(source)]
            kinds = [entry.kind if isinstance(entry, Source) else "image" for entry in entries]
            if "live" in kinds or kinds == ["image"]:
                yield from map(self._one_or_error, _items(entries))
            else:
                yield from self._pipeline.many(_items(entries))

    def _one_or_error(self, item: Item) -> Detections | InputError:
        try:
            return item if isinstance(item, InputError) else self._pipeline.one(item)
        except InputError as error:
            return error

    def _class_ids(self, classes: Iterable[str | int]) -> list[int]:
        class_ids = []
        for entry in map(str, [classes] if isinstance(classes, str | int) else classes):
            (found,) = match_names([entry], self.names)
            class_ids.append(int(entry) if found < 0 and entry.isdecimal() else found)
            require(
                0 <= class_ids[-1] < len(self.names),
                f"The model has no class '{entry}': {', '.join(self.names)}.",
            )
        return class_ids


def _expanded(source: SourceLike) -> Sequence[Source | Item]:
    try:
        return expand(source) if isinstance(source, str | os.PathLike | int) else [source]
    except InputError as error:
        return [error]


def _items(entries: Iterable[Source | Item]) -> Iterator[Item]:
    for entry in entries:
        if not isinstance(entry, Source):
            yield entry
        elif entry.kind == "image":
            yield entry.location
        else:
            from onelook.inference.video import read_frames

            try:
                yield from read_frames(entry)
            except InputError as error:
                yield error


def _delivered(
    results: Iterator[Detections | InputError], on_error: Callable[[InputError], object] | None
) -> Iterator[Detections]:
    for result in results:
        if isinstance(result, Detections):
            yield result
        elif on_error:
            on_error(result)
        else:
            raise result
