"""A bar with the time that is left of a video, on a terminal."""

import sys
from collections.abc import Generator, Iterable, Iterator
from itertools import chain

from onelook.console import printable
from onelook.inference.pipeline import Prediction


def with_video_progress(predictions: Iterable[Prediction]) -> Generator[Prediction]:
    """Pass the predictions on, and show how far each video file has come."""
    remaining = iter(predictions)
    for first in remaining:
        if first.origin.kind == "video" and sys.stderr.isatty():
            yield from _with_bar(chain([first], remaining))
        else:
            yield first


def _with_bar(predictions: Iterable[Prediction]) -> Iterator[Prediction]:
    from rich import progress
    from rich.console import Console

    with progress.Progress(
        progress.BarColumn(None),
        progress.TextColumn("{task.description}", markup=False),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("left"),
        console=Console(stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),  # lines go above the bar, unless they are piped
    ) as bar:
        task = None
        for prediction in predictions:
            origin = prediction.origin
            if task is not None and (origin.number == 0 or origin.kind != "video"):
                bar.remove_task(task)
                task = None
            if origin.kind == "video" and origin.source:
                if task is None:
                    task = bar.add_task(printable(origin.source.name.name), total=origin.length)
                bar.update(task, completed=origin.number + 1)
            yield prediction
