"""`onelook val`: evaluate models, print their metrics, and save the report and the detections."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from json import dumps
from pathlib import Path
from typing import Any

from onelook.console import format_table, note
from onelook.datasets.dataset import Dataset
from onelook.datasets.load import load_dataset
from onelook.errors import require
from onelook.evaluation.report.charts import comparison_rows, confusion_table
from onelook.evaluation.result import Evaluation
from onelook.inference.detector import Detector
from onelook.inference.outputs.tables import json_list
from onelook.io.writing import (
    EarlierOutputs,
    drafting,
    make_output_folder,
    publish_numbered,
    replacing,
)

MAX_MATRIX_CLASSES = 10  # more would not fit a terminal


def run(
    models: Sequence[str],
    data: str = "",
    split: str = "val",
    out: str = "",
    overwrite: bool = False,
    rename: Sequence[str] | None = None,
    classes: Sequence[str] | None = None,
    json: bool = False,
    **options: Any,
) -> None:
    """Run the command. `options` are the detector's, as the parser gives them."""
    if not data:  # in `--model M DATA`, the option takes both
        *models, data = models
    require(models, "Give a data set, and a model with --model.")
    detectors = {model: Detector(model, **options) for model in models}
    datasets: dict[str, Dataset] = {}
    for task in {detector.task for detector in detectors.values()}:
        datasets[task] = load_dataset(data, only=split, task=task, rename=rename, classes=classes)
    folder = make_output_folder(Path(out)) if out else None
    for remark in dict.fromkeys(line for each in datasets.values() for line in each.remarks()):
        note(remark)

    evaluations = {}
    for model, detector in detectors.items():
        evaluations[model] = detector.evaluate(datasets[detector.task], split)
        for remark in evaluations[model].notes:
            note(remark if len(detectors) == 1 else f"{model}: {remark}")

    if folder:
        _save(evaluations, folder, overwrite)
    if json:
        summaries = [_summary(model, each) for model, each in evaluations.items()]
        print(dumps(summaries[0] if len(summaries) == 1 else summaries))
    elif len(evaluations) == 1:
        _print_table(*evaluations.values())
    else:
        print(format_table(("", *evaluations), comparison_rows(list(evaluations.values()))))


def _save(evaluations: Mapping[str, Evaluation], folder: Path, overwrite: bool) -> None:
    """Save the report and the COCO results, each under a name that is free once it is whole."""
    from onelook.evaluation.report.page import write_report

    earlier = EarlierOutputs(folder, overwrite)
    with ExitStack() as stack:
        report = folder / "report.html"
        drafts = {report: stack.enter_context(drafting(report))}
        write_report(drafts[report], evaluations)
        for number, evaluation in enumerate(evaluations.values(), start=1):
            name = "detections.json" if len(evaluations) == 1 else f"detections-model{number}.json"
            drafts[folder / name] = stack.enter_context(drafting(folder / name))
            with replacing(drafts[folder / name]) as partial, json_list(partial) as extend:
                for entries in evaluation.coco_by_image():
                    extend(entries)
        written = []
        for path, draft in drafts.items():
            earlier.make_room(path)
            written.append(str(publish_numbered(draft, path)))
    note(f"Wrote {' and '.join(written)}.")


def _summary(model: str, evaluation: Evaluation) -> dict[str, Any]:
    summary = evaluation.to_dict()
    if summary["confusion"] is None:
        note("There are too many classes to print the confusion matrix, so `confusion` is null.")
    return {"model": model, **summary}


def _print_table(evaluation: Evaluation) -> None:
    columns = (
        evaluation.per_class,
        evaluation.per_class_ap50,
        evaluation.per_class_precision,
        evaluation.per_class_recall,
    )
    rows = []
    for name, count in evaluation.objects.items():
        rows.append((name, count, *_formatted([column[name] for column in columns])))
    totals = (evaluation.ap, evaluation.ap50, evaluation.precision, evaluation.recall)
    title = f"all ({len(evaluation.samples)} images)"
    rows.append((title, sum(evaluation.objects.values()), *_formatted(totals)))
    print(format_table(("class", "objects", "AP", "AP50", "precision", "recall"), rows))
    if evaluation.box:
        print(
            f"\nThese go by {evaluation.task.similarity}. The boxes alone have "
            f"AP {evaluation.box['AP']:.4f}, AP50 {evaluation.box['AP50']:.4f}"
        )
    print(
        f"\nBest F1 {evaluation.f1:.4f} at conf {evaluation.conf:g}: "
        f"precision {evaluation.precision:.4f}, recall {evaluation.recall:.4f}\n"
    )
    _print_confusion(evaluation)


def _print_confusion(evaluation: Evaluation) -> None:
    table = confusion_table(evaluation.mistakes.confusion, evaluation.dataset.names)
    if len(table.names) <= MAX_MATRIX_CLASSES + 1:
        rows = [(name, *counts) for name, counts in zip(table.names, table.rows, strict=True)]
        print(format_table(("true \\ predicted", *table.names), rows))
    else:
        print(format_table(("most often confused", "predicted as", "times"), table.confused_pairs))


def _formatted(values: Sequence[float]) -> list[str]:
    return [f"{value:.4f}" for value in values]
