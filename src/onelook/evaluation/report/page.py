"""Write the report: one self-contained page, with no scripts and nothing to fetch."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import jinja2
import numpy as np

from onelook.evaluation.report import pictures
from onelook.evaluation.report.charts import Chart, confusion_table, epoch_chart, unit_chart
from onelook.evaluation.result import Evaluation
from onelook.io.writing import write_atomically


class EpochLike(Protocol):
    """What the report reads of an epoch. `ap` and `ap50` are None if it was not validated."""

    @property
    def epoch(self) -> int: ...
    @property
    def box_loss(self) -> float: ...
    @property
    def class_loss(self) -> float: ...
    @property
    def dfl_loss(self) -> float: ...
    @property
    def extra_losses(self) -> Mapping[str, float]: ...
    @property
    def ap(self) -> float | None: ...
    @property
    def ap50(self) -> float | None: ...


class TrainingRecord(NamedTuple):
    """What a training run adds to its report."""

    epochs: Sequence[EpochLike]
    settings: Mapping[str, object]
    samples: Sequence[pictures.AugmentedSample]


def write_report(
    path: Path, evaluation: Evaluation, model: str, training: TrainingRecord | None = None
) -> None:
    """Write the page to `path`, in place of any earlier one. `model` is the model's file."""
    names = evaluation.dataset.names
    sections: dict[str, object] = {
        "precision_charts": _precision_charts(evaluation),
        "matrix": confusion_table(evaluation.mistakes.confusion, names),
        "false_negatives": pictures.worst_false_negatives(evaluation),
        "false_positives": pictures.worst_false_positives(evaluation),
    }
    if training:
        sections["training_charts"] = _training_charts(training.epochs)
        sections["settings"] = training.settings
        sections["augmented"] = [pictures.labelled(sample, names) for sample in training.samples]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("onelook.evaluation.report", "."),
        autoescape=True,  # class names and file names are the user's text
        trim_blocks=True,
        lstrip_blocks=True,
    )
    template = environment.get_template("page.html.jinja")
    page = template.render(evaluation=evaluation, model=Path(model).name, **sections)
    write_atomically(path, page)


def _precision_charts(evaluation: Evaluation) -> list[Chart]:
    sweep = evaluation.mistakes.sweep
    # Above the highest score there are no detections, and precision has no meaning.
    precision = np.where(sweep.recall > 0, sweep.precision, np.nan)
    by_threshold = {
        "precision": precision[::10],
        "recall": sweep.recall[::10],
        "F1": sweep.f1[::10],
    }
    by_recall = {"mean over classes": np.mean(list(evaluation.curves.values()), axis=0)}
    return [
        unit_chart("Choosing a score threshold", "threshold", by_threshold),
        unit_chart(f"Precision at {evaluation.task.similarity} 0.5", "recall", by_recall),
    ]


def _training_charts(epochs: Sequence[EpochLike]) -> list[Chart]:
    numbers = [row.epoch for row in epochs]
    losses = {
        "box": np.array([row.box_loss for row in epochs]),
        "class": np.array([row.class_loss for row in epochs]),
        "DFL": np.array([row.dfl_loss for row in epochs]),
    }
    for column in epochs[-1].extra_losses:
        losses[column.removesuffix("_loss")] = np.array(
            [row.extra_losses[column] for row in epochs]
        )
    validation = {  # None becomes NaN
        "AP": np.array([row.ap for row in epochs], float),
        "AP50": np.array([row.ap50 for row in epochs], float),
    }
    return [
        epoch_chart("Training loss", numbers, losses),
        epoch_chart("Validation", numbers, validation),
    ]
