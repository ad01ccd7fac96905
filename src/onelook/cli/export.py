"""`onelook export`: write a model in another format."""

from typing import Any

from onelook.console import printable
from onelook.export.exporter import export_model


def run(**options: Any) -> None:
    export = export_model(**options)
    if export.ap is None:
        verdict = "It gives the same answers as the model."
    else:
        verdict = f"AP: {export.ap:.4f} in INT8, {export.original_ap:.4f} for the original."
    print(printable(f"Wrote {export.path}. {verdict}"))
