"""`onelook predict`: print, and on request save, what a model finds in the sources."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from json import dumps
from pathlib import Path
from typing import Any

from onelook.cli.main import FAILED, outliving_readers
from onelook.console import format_table, note, printable
from onelook.errors import InputError, require
from onelook.inference.detector import Detector
from onelook.inference.pipeline import Prediction
from onelook.inference.sources import Source, expand, with_distinct_labels, without_outputs
from onelook.machine import keep_freed_memory
from onelook.structures.detections import Detections
from onelook.weights.hub import STARTER

MAX_SOURCE_WIDTH = 60  # characters in the first column


def run(
    sources: Sequence[str],
    model: str = STARTER,
    out: str = "",
    save: Sequence[str] = (),
    track: bool = False,
    json: bool = False,
    **options: Any,
) -> int:
    """Predict on every source that can be read. The status is FAILED if any cannot."""
    require(out or not save, "--save needs --out, the folder to save in.")
    failures: list[str] = []

    def report(error: InputError) -> None:
        failures.append(str(error))
        note(f"onelook: {error}")

    folder = Path(out).expanduser()
    # While files are being saved, `| head` or a closed terminal must not stop the work.
    with outliving_readers() if out else nullcontext():
        inputs = _expand_all(sources, report)
        if not inputs:
            return FAILED
        if out:  # the shell expands `*.jpg` to the drawings of an earlier run too
            inputs = without_outputs(inputs, folder)
        keep_freed_memory()  # each large photo would otherwise fault in its buffers anew
        detector = Detector(model, **options)
        predictions = detector.predictions(inputs, track=track, on_error=report)
        show = _printer(inputs, json)
        if not out:
            for prediction in predictions:
                show(prediction)
        else:
            from onelook.inference.outputs.folder import OutputFolder

            kinds = save or ["drawn"]
            with OutputFolder(folder, kinds, inputs, detector.names, detector.task) as outputs:
                for prediction in predictions:
                    outputs.add(prediction)
                    show(prediction)
            note(f"Saved in {out}.")
            if outputs.renamed:
                note(f"{outputs.renamed} names were taken, so those files have a number added.")
    return FAILED if failures else 0


def _expand_all(sources: Sequence[str], report: Callable[[InputError], None]) -> list[Source]:
    inputs: list[Source] = []
    for source in sources:
        try:
            inputs += expand(source)
        except InputError as error:
            report(error)
    return with_distinct_labels(inputs)


def _printer(inputs: Sequence[Source], as_json: bool) -> Callable[[Prediction], None]:
    """Return a function that prints a line for each frame, and for a lone image a table too."""
    source_width = min(MAX_SOURCE_WIDTH, max(len(source.label) for source in inputs))

    def show(prediction: Prediction) -> None:
        origin, found = prediction
        if as_json:
            text = dumps(found.to_dict())
        else:
            text = _summary(prediction, source_width)
            if len(inputs) == 1 and origin.kind == "image" and len(found):
                text += f"\n{_table(found)}"
        print(text, flush=origin.kind == "live")

    return show


def _summary(prediction: Prediction, source_width: int) -> str:
    origin, found = prediction
    columns = [f"{found.source:<{source_width}}"]
    if origin.kind != "image":
        columns.append(f"frame {found.frame:<6}")
    columns.append(f"{found.width}x{found.height}".rjust(9))
    counts = Counter(found.class_names).most_common()
    columns.append(", ".join(f"{count} {name}" for name, count in counts) or "nothing")
    return printable("  ".join(columns))


def _table(found: Detections) -> str:
    rows = []
    for name, score, box in zip(found.class_names, found.scores, found.xyxy, strict=True):
        corners = [f"{value:.0f}" for value in box]
        rows.append([name, f"{score:.2f}", *corners])
    return format_table(["class", "score", "x1", "y1", "x2", "y2"], rows)
