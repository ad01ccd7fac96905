"""`onelook predict`."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from json import dumps
from pathlib import Path
from typing import Any

from onelook.console import format_table, note, printable
from onelook.errors import InputError, require
from onelook.inference.detector import Detector
from onelook.inference.sources import Source, expand
from onelook.machine import keep_freed_memory
from onelook.structures.detections import Detections


def run(
    sources: Sequence[str],
    model: str,
    out: str = "",
    save: Sequence[str] = (),
    track: bool = False,
    json: bool = False,
    **options: Any,
) -> int:
    require(out or not save, "--save needs --out, the folder to save in.")
    failures = []

    def report(error: InputError) -> None:
        failures.append(str(error))
        note(f"onelook: {error}")

    found_sources: list[Source] = []
    for source in sources:
        try:
            found_sources += expand(source)
        except InputError as error:
            report(error)
    if not found_sources:
        return 2
    keep_freed_memory()  # large photos would each fault in their buffers anew
    detector = Detector(model, **options)

    with ExitStack() as stack:
        folder = None
        if out:
            from onelook.inference.outputs.folder import OutputFolder

            folder = stack.enter_context(OutputFolder(Path(out), save or ["drawn"], detector.names))
        is_one_image = [source.kind for source in found_sources] == ["image"]
        width = min(60, max(len(source.label) for source in found_sources))
        upcoming, current = iter(found_sources), None
        for found in detector.stream(found_sources, track=track, on_error=report):
            if current is None or current.label != found.source or (found.frame == 0):
                current = next(source for source in upcoming if source.label == found.source)
            if folder:
                folder.add(current, found)
            text = (
                dumps(found.to_dict())
                if json
                else _table(found)
                if is_one_image
                else _row(found, width)
            )
            print(text, flush=current.kind == "live")
    if folder:
        renamed = (
            f" {folder.renamed} names were taken, so those files have a number added."
            if folder.renamed
            else ""
        )
        note(f"Saved in {out}.{renamed}")
    return 2 if failures else 0


def _table(found: Detections) -> str:
    rows = zip(found.class_names, found.scores, found.xyxy, strict=True)
    cells = [
        (name, f"{score:.2f}", *(f"{value:.0f}" for value in box)) for name, score, box in rows
    ]
    return f"{_row(found, 0)}\n{format_table(('class', 'score', 'x1', 'y1', 'x2', 'y2'), cells) if cells else ''}".strip()


def _row(found: Detections, width: int) -> str:
    counts = (
        ", ".join(f"{count} {name}" for name, count in Counter(found.class_names).most_common())
        or "nothing"
    )
    frame = "" if found.time is None else f"  frame {found.frame:<6}"
    return printable(
        f"{found.source:<{width}}{frame}  {f'{found.width}x{found.height}':>9}  {counts}"
    )
