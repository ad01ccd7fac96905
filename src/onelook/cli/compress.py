"""`onelook compress`: make a trained model faster."""

from typing import Any

from onelook.compression.compress import MAX_AP_LOSS, compress
from onelook.compression.settings import CompressSettings
from onelook.console import format_table, printable
from onelook.machine import keep_freed_memory


def run(**options: Any) -> None:
    keep_freed_memory()
    result = compress(**options)
    forms = {
        "original": result.original,
        "original, INT8": result.original_int8,
        "pruned": result.pruned,
        "pruned, INT8": result.pruned_int8,
    }
    rows = [
        (name, f"{form.megabytes:.1f}", f"{form.milliseconds:.1f}", f"{form.ap:.3f}")
        for name, form in forms.items()
    ]
    print(format_table(("model", "MB", "ms", "AP"), rows))

    print(f"\nIn INT8 it is {result.speedup:.2f} times as fast as the original in INT8.")
    asked = options.get("speedup", CompressSettings.speedup)
    if result.speedup < asked:
        print(f"That is short of {asked:g}. A smaller --imgsz is the next way to gain speed.")
    if not result.holds_ap:
        print(
            f"Its AP could not be held within {MAX_AP_LOSS} of the original's, and this is the "
            "best that was found. More --epochs or a lower --speedup will lose less."
        )
    print(printable(f"Weights: {result.run.best}\nINT8:    {result.path}"))
