"""One self-contained page: no scripts, and nothing to fetch."""

from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np

from onelook.evaluation.mistakes import find_mistakes
from onelook.evaluation.report import pictures
from onelook.evaluation.report.charts import confusion_table, line_chart
from onelook.evaluation.result import Evaluation
from onelook.io.writing import write_atomically
from onelook.structures.boxes import Array


class TrainingRecord(NamedTuple):
    history: (
        Array  # (epochs, 7): epoch; box, class and DFL loss; learning rate; AP and AP50, or NaN
    )
    settings: dict[str, Any]
    batch: list[tuple[Array, Array, Array]]  # augmented samples: pixels, boxes, class ids


def write_report(
    path: Path, evaluation: Evaluation, model: str, training: TrainingRecord | None = None
) -> None:
    mistakes, names, unit = (
        find_mistakes(evaluation),
        evaluation.dataset.names,
        np.linspace(0, 1, 101),
    )
    sweep = dict(zip(("precision", "recall", "F1"), mistakes.sweep.T, strict=True))
    mean_curve = {"mean over classes": np.mean(list(evaluation.curves.values()), axis=0)}
    parts: dict[str, Any] = {
        "charts": [
            line_chart("Choosing a score threshold", "threshold", unit, sweep, top=1),
            line_chart("Precision at IoU 0.5", "recall", unit, mean_curve, top=1),
        ],
        "matrix": confusion_table(mistakes.confusion, names),
        "misses": pictures.worst(mistakes.images, lambda image: image.missed.sum()),
        "alarms": pictures.worst(
            mistakes.images, lambda image: image.found.scores[image.false].sum()
        ),
    }
    if training:
        epoch, box, cls, dfl, _, ap, ap50 = training.history.T
        parts["settings"] = training.settings
        parts["batch"] = [pictures.augmented(*sample, names) for sample in training.batch]
        parts["progress"] = [
            line_chart("Training loss", "epoch", epoch, {"box": box, "class": cls, "DFL": dfl}),
            line_chart("Validation", "epoch", epoch, {"AP": ap, "AP50": ap50}),
        ]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("onelook.evaluation.report", "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    template = environment.get_template("page.html.jinja")
    write_atomically(
        path,
        template.render(evaluation=evaluation, mistakes=mistakes, model=Path(model).name, **parts),
    )
