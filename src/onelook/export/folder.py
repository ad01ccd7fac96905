"""What the exports that are folders share."""

from pathlib import Path

import yaml

from onelook.io.writing import mark_as_output
from onelook.models.spec import Metadata


def start_folder(folder: Path, metadata: Metadata) -> None:
    """Create the folder, with the `metadata.yaml` that tools for Ultralytics' exports read."""
    folder.mkdir()
    mark_as_output(folder, "*")  # or XML files would pass for labels in a data set's folder
    entries = {**metadata.to_entries(), "batch": 1}
    text = yaml.safe_dump(entries, allow_unicode=True, sort_keys=False)
    (folder / "metadata.yaml").write_text(text, encoding="utf-8")
