"""`onelook check`."""

from json import dumps

from onelook.console import format_table, printable
from onelook.datasets.check import check_dataset


def run(data: str, imgsz: int = 640, json: bool = False) -> None:
    findings = check_dataset(data, imgsz)
    summary, dataset = findings.to_dict(), findings.dataset
    if json:
        print(dumps(summary))
        return
    columns = ("images", "backgrounds", "objects")
    splits = [
        (name, *(split[column] for column in columns)) for name, split in summary["splits"].items()
    ]
    classes = [
        (name, *(counts[name] for counts in findings.objects.values())) for name in dataset.names
    ]
    count = len(findings.problems)
    sections = [
        "\n".join(
            [f"{dataset.root}: {dataset.format}, {len(dataset.names)} classes", *dataset.notes]
        ),
        format_table(("split", *columns), splits),
        format_table(("class", *findings.objects), classes),
        format_table((f"shorter side at imgsz {imgsz}, px", "objects"), findings.box_sizes.items()),
        "\n".join(
            [f"{count or 'No'} problem{'s' * (count != 1)} found.", *map(str, findings.problems)]
        ),
    ]
    print(printable("\n\n".join(sections)))
