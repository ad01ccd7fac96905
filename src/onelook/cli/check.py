"""`onelook check`: print what a data set holds, and its problems."""

from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING

from onelook.console import format_table, note, printable
from onelook.datasets.check import Findings, check_dataset
from onelook.datasets.dataset import Dataset
from onelook.datasets.load import load_dataset
from onelook.errors import require
from onelook.io.writing import EarlierOutputs, drafting, make_output_folder, publish_numbered
from onelook.options import DEFAULT_IMGSZ

if TYPE_CHECKING:
    from onelook.evaluation.label_mistakes import LabelMistake

MAX_PRINTED_MISTAKES = 20


def run(
    data: str,
    imgsz: int = DEFAULT_IMGSZ,
    model: str = "",
    out: str = "",
    overwrite: bool = False,
    json: bool = False,
) -> None:
    require(model or not out, "--out is for the pictures of likely label mistakes. Add --model.")
    if not model:
        findings = check_dataset(data, imgsz)
        print(dumps(findings.to_dict()) if json else printable(_as_text(findings)))
        return

    from onelook.inference.detector import Detector

    detector = Detector(model)
    folder = make_output_folder(Path(out).expanduser()) if out else None
    findings = check_dataset(load_dataset(data, task=detector.task), imgsz)
    mistakes = detector.find_label_mistakes(findings.dataset)
    if folder:
        _save_pictures(mistakes, findings.dataset, folder, overwrite)
    if json:
        print(
            dumps({**findings.to_dict(), "label_mistakes": [each.to_dict() for each in mistakes]})
        )
    else:
        print(printable(f"{_as_text(findings)}\n\n{_mistakes_as_text(mistakes)}"))


def _save_pictures(
    mistakes: "list[LabelMistake]", dataset: Dataset, folder: Path, overwrite: bool
) -> None:
    from onelook.evaluation.report.page import write_label_report

    page = folder / "label-mistakes.html"
    with drafting(page) as draft:
        write_label_report(draft, dataset.root.name, mistakes)
        EarlierOutputs(folder, overwrite).make_room(page)
        note(f"Wrote {publish_numbered(draft, page)}.")


def _mistakes_as_text(mistakes: "list[LabelMistake]") -> str:
    likely = sum(mistake.score > 0.5 for mistake in mistakes)
    lines = [
        f"The model finds {likely} likely mistakes. --out shows pictures, and --json lists all."
    ]
    for mistake in mistakes[:MAX_PRINTED_MISTAKES]:
        x, y = mistake.xyxy[:2]
        lines.append(
            f"{mistake.score:.2f}  {mistake.path}: {mistake.describe()}, at {x:.0f}, {y:.0f}"
        )
    return "\n".join(lines)


def _as_text(findings: Findings) -> str:
    dataset = findings.dataset
    summary = findings.to_dict()
    heading = [
        f"{dataset.root}: {dataset.format}, {len(dataset.names)} classes",
        f"The labels can teach: {', '.join(summary['tasks'])}",
    ]
    if dataset.skeleton:
        heading.append(f"Keypoints: {', '.join(dataset.skeleton.names)}")

    split_rows = [
        (name, split["images"], split["backgrounds"], split["objects"])
        for name, split in summary["splits"].items()
    ]
    class_rows = []
    for name in dataset.names:
        counts = [per_class[name] for per_class in findings.objects.values()]
        class_rows.append((name, *counts))
    size_header = (f"shorter side at imgsz {findings.imgsz}, px", "objects")

    count = len(findings.problems)
    verdict = "1 problem found." if count == 1 else f"{count or 'No'} problems found."
    sections = [
        "\n".join([*heading, *dataset.notes]),
        format_table(("split", "images", "backgrounds", "objects"), split_rows),
        format_table(("class", *findings.objects), class_rows),
        format_table(size_header, findings.box_sizes.items()),
        "\n".join([verdict, *map(str, findings.problems)]),
    ]
    return "\n\n".join(sections)
