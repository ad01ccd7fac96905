"""`onelook val`."""

from json import dumps
from pathlib import Path
from typing import Any

from onelook.console import format_table, note
from onelook.datasets.load import load_dataset
from onelook.inference.detector import Detector
from onelook.inference.outputs.tables import json_list
from onelook.io.writing import make_output_folder, replacing, unused_name


def run(
    data: str, model: str, split: str = "val", out: str = "", json: bool = False, **options: Any
) -> None:
    detector, dataset = Detector(model, **options), load_dataset(data, only=split)
    folder = make_output_folder(Path(out)) if out else None
    for remark in dataset.remarks():
        note(remark)
    evaluation = detector.evaluate(dataset, split)
    for remark in evaluation.notes:
        note(remark)

    if folder:
        from onelook.evaluation.report.page import write_report

        report, results = (
            unused_name(folder / "report.html"),
            unused_name(folder / "detections.json"),
        )
        write_report(report, evaluation, model)
        with replacing(results) as partial, json_list(partial) as extend:
            for entries in evaluation.coco_by_image():
                extend(entries)
        note(f"Wrote {report} and {results}.")
    if json:
        print(dumps(evaluation.to_dict()))
        return
    rows = [
        (name, count, evaluation.per_class[name], evaluation.per_class_ap50[name])
        for name, count in evaluation.objects.items()
    ]
    rows.append(
        (
            f"all ({len(evaluation.samples)} images)",
            sum(evaluation.objects.values()),
            evaluation.ap,
            evaluation.ap50,
        )
    )
    cells = [(name, count, f"{ap:.4f}", f"{ap50:.4f}") for name, count, ap, ap50 in rows]
    print(format_table(("class", "objects", "AP", "AP50"), cells))
