"""`onelook check`: print what a data set holds, and its problems."""

from json import dumps

from onelook.console import format_table, printable
from onelook.datasets.check import Findings, check_dataset


def run(data: str, imgsz: int = 640, json: bool = False) -> None:
    findings = check_dataset(data, imgsz)
    print(dumps(findings.to_dict()) if json else printable(_as_text(findings)))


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
