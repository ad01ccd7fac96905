"""`onelook val`: evaluate a model, print its metrics, and save the report and the detections."""

from json import dumps
from pathlib import Path
from typing import Any

from onelook.console import format_table, note
from onelook.datasets.load import load_dataset
from onelook.evaluation.result import Evaluation
from onelook.inference.detector import Detector
from onelook.inference.outputs.tables import json_list
from onelook.io.writing import drafting, make_output_folder, publish_numbered, replacing


def run(
    data: str, model: str, split: str = "val", out: str = "", json: bool = False, **options: Any
) -> None:
    """Run the command. `options` are the detector's, as the parser gives them."""
    detector = Detector(model, **options)
    dataset = load_dataset(data, only=split, task=detector.task)
    folder = make_output_folder(Path(out)) if out else None
    for remark in dataset.remarks():
        note(remark)
    evaluation = detector.evaluate(dataset, split)
    for remark in evaluation.notes:
        note(remark)

    if folder:
        _save(evaluation, model, folder)
    if json:
        _print_json(evaluation)
    else:
        _print_table(evaluation)


def _save(evaluation: Evaluation, model: str, folder: Path) -> None:
    """Save the report and the COCO results, each under a name that is free once it is whole."""
    from onelook.evaluation.report.page import write_report

    report = folder / "report.html"
    results = folder / "detections.json"
    with drafting(report) as report_draft, drafting(results) as results_draft:
        write_report(report_draft, evaluation, model)
        with replacing(results_draft) as partial, json_list(partial) as extend:
            for entries in evaluation.coco_by_image():
                extend(entries)
        report = publish_numbered(report_draft, report)
        results = publish_numbered(results_draft, results)
    note(f"Wrote {report} and {results}.")


def _print_json(evaluation: Evaluation) -> None:
    summary = evaluation.to_dict()
    if summary["confusion"] is None:
        note("There are too many classes to print the confusion matrix, so `confusion` is null.")
    print(dumps(summary))


def _print_table(evaluation: Evaluation) -> None:
    rows = []
    for name, count in evaluation.objects.items():
        ap = evaluation.per_class[name]
        ap50 = evaluation.per_class_ap50[name]
        rows.append((name, count, f"{ap:.4f}", f"{ap50:.4f}"))
    title = f"all ({len(evaluation.samples)} images)"
    total = sum(evaluation.objects.values())
    rows.append((title, total, f"{evaluation.ap:.4f}", f"{evaluation.ap50:.4f}"))
    print(format_table(("class", "objects", "AP", "AP50"), rows))
    if evaluation.box:
        print(
            f"\nThese go by {evaluation.task.similarity}. The boxes alone have "
            f"AP {evaluation.box['AP']:.4f}, AP50 {evaluation.box['AP50']:.4f}"
        )
    print(
        f"\nBest F1 {evaluation.f1:.4f} at conf {evaluation.conf:g}: "
        f"precision {evaluation.precision:.4f}, recall {evaluation.recall:.4f}"
    )
