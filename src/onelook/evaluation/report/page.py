"""Write the report: one self-contained page, with no scripts and nothing to fetch."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import jinja2
import numpy as np

from onelook.evaluation.label_mistakes import LabelMistake
from onelook.evaluation.report import pictures
from onelook.evaluation.report.charts import (
    Chart,
    comparison_rows,
    confusion_table,
    epoch_chart,
    unit_chart,
)
from onelook.evaluation.result import Evaluation
from onelook.io.writing import write_atomically
from onelook.structures.boxes import Array

MAX_LABEL_PICTURES = 120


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
    path: Path, evaluations: Mapping[str, Evaluation], training: TrainingRecord | None = None
) -> None:
    """Write the page on one model or several, by their files, in place of any earlier page."""
    titles = _short_titles(list(evaluations))
    by_title = dict(zip(titles, evaluations.values(), strict=True))
    first = next(iter(evaluations.values()))
    parts: dict[str, object] = {
        "title": first.dataset.root.name,
        "sections": [_section(title, evaluation) for title, evaluation in by_title.items()],
    }
    if len(evaluations) > 1:
        curves = {title: _mean_curve(evaluation) for title, evaluation in by_title.items()}
        parts["comparison"] = comparison_rows(list(evaluations.values()))
        parts["comparison_chart"] = unit_chart("Precision", "recall", curves)
    if training:
        names = first.dataset.names
        parts["training_charts"] = _training_charts(training.epochs)
        parts["settings"] = training.settings
        parts["augmented"] = [pictures.labelled(sample, names) for sample in training.samples]
    _write_page(path, "page.html.jinja", parts)


def write_label_report(path: Path, title: str, mistakes: Sequence[LabelMistake]) -> None:
    """Write a page with pictures of the likeliest mistakes in a data set's labels."""
    shown = [pictures.label_mistake(mistake) for mistake in mistakes[:MAX_LABEL_PICTURES]]
    _write_page(path, "labels.html.jinja", {"title": title, "shown": shown})


def _write_page(path: Path, template: str, parts: Mapping[str, object]) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("onelook.evaluation.report", "."),
        autoescape=True,  # class names and file names are the user's text
        trim_blocks=True,
        lstrip_blocks=True,
    )
    write_atomically(path, environment.get_template(template).render(parts))


def _short_titles(models: Sequence[str]) -> list[str]:
    """Name each model by as few of its path's last parts as tell them apart. A report is shared."""
    paths = [Path(model).parts for model in models]
    for length in range(1, max(map(len, paths)) + 1):
        titles = ["/".join(parts[-length:]) for parts in paths]
        if len(set(titles)) == len(titles):
            return titles
    return list(models)


def _section(title: str, evaluation: Evaluation) -> dict[str, object]:
    return {
        "model": title,
        "evaluation": evaluation,
        "precision_charts": _precision_charts(evaluation),
        "matrix": confusion_table(evaluation.mistakes.confusion, evaluation.dataset.names),
        "false_negatives": pictures.worst_false_negatives(evaluation),
        "false_positives": pictures.worst_false_positives(evaluation),
    }


def _mean_curve(evaluation: Evaluation) -> Array:
    return np.mean(list(evaluation.curves.values()), axis=0)


def _precision_charts(evaluation: Evaluation) -> list[Chart]:
    sweep = evaluation.mistakes.sweep
    # Above the highest score there are no detections, and precision has no meaning.
    precision = np.where(sweep.recall > 0, sweep.precision, np.nan)
    by_threshold = {
        "precision": precision[::10],
        "recall": sweep.recall[::10],
        "F1": sweep.f1[::10],
    }
    by_recall = {"mean over classes": _mean_curve(evaluation)}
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
