"""Save predictions in an output folder, in which nothing is overwritten unasked."""

from collections.abc import Collection, Sequence
from contextlib import ExitStack
from pathlib import Path

from onelook.inference.outputs.labels import LabelWriter
from onelook.inference.outputs.names import name_outputs
from onelook.inference.outputs.pictures import PictureWriter
from onelook.inference.outputs.tables import csv_table, json_list
from onelook.inference.pipeline import Prediction
from onelook.inference.sources import Source
from onelook.io.writing import EarlierOutputs, create_numbered, make_output_folder
from onelook.tasks import task_named


class OutputFolder(ExitStack):
    """Saves the predictions of `sources`. Leaving it as a context finishes every file.

    `kinds` are any of drawn, labels, crops, csv and coco. `overwrite` replaces earlier outputs.
    """

    def __init__(
        self,
        folder: Path,
        kinds: Collection[str],
        sources: Sequence[Source],
        class_names: Sequence[str],
        task: str = "detect",
        overwrite: bool = False,
    ) -> None:
        super().__init__()
        make_output_folder(folder)
        self._kinds = kinds
        self._names = name_outputs(sources)
        files = (source.location for source in sources if isinstance(source.location, Path))
        earlier = EarlierOutputs(folder, overwrite, files)
        if "labels" in kinds:  # first, since it may refuse
            self._labels = LabelWriter(folder, self._names, class_names, earlier)
        if "csv" in kinds:
            earlier.make_room(folder / "detections.csv")
            table = create_numbered(folder / "detections.csv")
            self._add_rows = self.enter_context(csv_table(table, task_named(task).geometry_name))
        if "coco" in kinds:
            earlier.make_room(folder / "detections.json")
            self._add_coco_results = self.enter_context(
                json_list(create_numbered(folder / "detections.json"))
            )
        self._pictures = PictureWriter(folder, self._names, earlier)
        self.callback(self._pictures.close)

    @property
    def renamed(self) -> int:
        """How many pictures, videos and folders of crops got a number, as their name was taken."""
        return len(self._pictures.renamed)

    def add(self, prediction: Prediction) -> None:
        """Save one frame's detections."""
        origin, found = prediction
        if origin.source not in self._names:  # the file was given twice
            return
        name = self._names[origin.source]
        if origin.kind == "image":
            stem = name.key
            image_id = name.image_id
        else:
            sequence = f"{name.full}-pages" if origin.kind == "page" else name.key
            stem = Path(sequence, f"{origin.number:06d}")
            image_id = stem.as_posix()

        if "labels" in self._kinds:
            label_stem = name.full.with_suffix("") if origin.kind == "image" else stem
            self._labels.write(label_stem, found.to_yolo())
        if "csv" in self._kinds:
            self._add_rows(found)
        if "coco" in self._kinds:
            self._add_coco_results(found.to_coco(image_id))
        if "crops" in self._kinds:
            self._pictures.save_crops(found, stem)
        if "drawn" in self._kinds:
            self._pictures.save_drawn(prediction, stem)
