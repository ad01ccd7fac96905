"""`onelook predict`: print, and on request save, what a model finds in the sources."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, nullcontext
from json import dumps
from pathlib import Path
from typing import Any

from onelook.cli.main import FAILED, outliving_readers
from onelook.cli.progress import with_video_progress
from onelook.console import format_table, note, printable
from onelook.errors import InputError, require
from onelook.inference.detector import Detector
from onelook.inference.outputs.folder import OutputFolder
from onelook.inference.outputs.window import Window
from onelook.inference.pipeline import Prediction
from onelook.inference.sources import Source, expand, with_distinct_labels, without_outputs
from onelook.machine import keep_freed_memory
from onelook.structures.detections import Detections
from onelook.weights.hub import STARTER

MAX_SOURCE_WIDTH = 60  # characters in the first column


class Failures:
    """Reports the sources that cannot be read, so that the others can go on."""

    status = 0

    def report(self, error: InputError) -> None:
        self.status = FAILED
        note(f"onelook: {error}")


def run(
    sources: Sequence[str],
    model: str = STARTER,
    out: str = "",
    save: Sequence[str] = (),
    overwrite: bool = False,
    track: bool = False,
    stride: int = 1,
    show: bool = False,
    json: bool = False,
    **options: Any,
) -> int:
    """Predict on every source that can be read. The status is FAILED if any cannot."""
    require(out or not save, "--save needs --out, the folder to save in.")
    failures = Failures()
    folder = Path(out).expanduser()
    # While files are being saved, `| head` or a closed terminal must not stop the work.
    with outliving_readers() if out else nullcontext():
        inputs = expand_all(sources, failures)
        if not inputs:
            return FAILED
        if out:  # the shell expands `*.jpg` to the drawings of an earlier run too
            inputs = without_outputs(inputs, folder)
        keep_freed_memory()  # each large photo would otherwise fault in its buffers anew
        detector = Detector(model, **options)
        predictions = detector.predictions(
            inputs, track=track, stride=stride, on_error=failures.report
        )
        print_result = _printer(inputs, json)

        with ExitStack() as stack:
            window = stack.enter_context(closing(Window())) if show else None
            outputs = None
            if out:
                kinds = save or ["drawn"]
                outputs = OutputFolder(
                    folder, kinds, inputs, detector.names, detector.task, overwrite
                )
                stack.enter_context(outputs)
            for prediction in stack.enter_context(closing(with_video_progress(predictions))):
                if outputs:
                    outputs.add(prediction)
                print_result(prediction)
                if window:
                    window.show(prediction)
                    if not window.is_open:
                        break
        if outputs:
            note(f"Saved in {out}.")
            if outputs.renamed:
                note(f"{outputs.renamed} names were taken, so those files have a number added.")
    return failures.status


def expand_all(sources: Sequence[str], failures: Failures) -> list[Source]:
    inputs: list[Source] = []
    for source in sources:
        try:
            inputs += expand(source)
        except InputError as error:
            failures.report(error)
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
