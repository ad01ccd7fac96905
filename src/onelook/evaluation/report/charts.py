"""Lay out the report's charts. The template turns them into SVG, so the browser draws the text."""

import math
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import NamedTuple

import numpy as np

from onelook.evaluation.mistakes import Confusion
from onelook.evaluation.result import Evaluation
from onelook.structures.boxes import Array

COLOURS = ("#2563eb", "#d97706", "#059669", "#db2777", "#7c3aed", "#4b5563")
MAX_INTERVALS = 6  # between the ticks of an axis
MAX_MATRIX_CLASSES = 100  # a larger grid cannot be read
MAX_CONFUSED_PAIRS = 10


class Line(NamedTuple):
    name: str
    colour: str
    points: list[tuple[float, float]]  # (x, y) in a unit square whose y runs down


class Tick(NamedTuple):
    position: float  # in that square
    label: str


class Chart(NamedTuple):
    title: str
    x_label: str
    lines: list[Line]
    x_ticks: list[Tick]
    y_ticks: list[Tick]


class ConfusedPair(NamedTuple):
    true_name: str
    predicted_name: str
    times: int


class ConfusionTable(NamedTuple):
    names: list[str]  # of the rows and of the columns; the last is the background
    rows: list[list[int]]
    hidden_classes: int  # how many did not fit
    confused_pairs: list[ConfusedPair]  # the most common, among all classes


def unit_chart(title: str, x_label: str, series: Mapping[str, Array]) -> Chart:
    """Plot values from 0 to 1 that were measured at evenly spaced x from 0 to 1."""
    lines = []
    for (name, values), colour in zip(series.items(), cycle(COLOURS)):
        lines.append(_line(name, colour, np.linspace(0, 1, len(values)), values))
    step = _tick_step(1)
    return Chart(title, x_label, lines, _x_ticks(1, step), _y_ticks(1, step))


def epoch_chart(title: str, epochs: Sequence[int], series: Mapping[str, Array]) -> Chart:
    """Plot values against the epoch. Both axes start at 0."""
    last_epoch = max(epochs)
    x_step = max(1, _tick_step(last_epoch))
    highest = max(float(np.nanmax(values, initial=0.01)) for values in series.values())
    y_step = _tick_step(highest)
    top = y_step * math.ceil(highest / y_step - 1e-9)
    lines = []
    for (name, values), colour in zip(series.items(), COLOURS, strict=False):
        lines.append(_line(name, colour, np.divide(epochs, last_epoch), values / top))
    return Chart(title, "epoch", lines, _x_ticks(last_epoch, x_step), _y_ticks(top, y_step))


def _line(name: str, colour: str, xs: Array, ys: Array) -> Line:
    """Join points in the unit square. A NaN is a point that was not measured."""
    points = [(x, 1 - y) for x, y in zip(xs, ys, strict=True) if not math.isnan(y)]
    return Line(name, colour, points)


def _x_ticks(end: float, step: float) -> list[Tick]:
    return [Tick(value / end, f"{value:g}") for value in np.arange(0, end + 1e-9, step)]


def _y_ticks(end: float, step: float) -> list[Tick]:
    return [Tick(1 - tick.position, tick.label) for tick in _x_ticks(end, step)]


def _tick_step(span: float) -> float:
    """Choose the finest step of 1, 2 or 5 times a power of ten that gives few enough intervals."""
    power = 10.0 ** math.floor(math.log10(span / MAX_INTERVALS))
    steps = [factor * power for factor in (1, 2, 5, 10)]
    return next(step for step in steps if span / step <= MAX_INTERVALS)


def comparison_rows(evaluations: Sequence[Evaluation]) -> list[list[str]]:
    """Lay out several models' metrics, a column for each: the totals, then each class's AP."""
    columns = []
    for each in evaluations:
        totals = {"AP": each.ap, "AP50": each.ap50, "AP75": each.ap75, "precision": each.precision}
        totals |= {"recall": each.recall, "F1": each.f1, "conf": each.conf}
        if each.box:
            totals["box AP"] = each.box["AP"]
        columns.append(totals | {f"AP of {name}": ap for name, ap in each.per_class.items()})
    titles = dict.fromkeys(title for column in columns for title in column)
    return [
        [title, *(f"{column[title]:.4f}" if title in column else "" for column in columns)]
        for title in titles
    ]


def confusion_table(confusion: Confusion, names: Sequence[str]) -> ConfusionTable:
    """Lay out the confusion matrix of the classes that occur, or of those with the most errors."""
    background = len(names)
    is_error = confusion.true_ids != confusion.predicted_ids
    errors = np.zeros(background + 1, np.int64)
    np.add.at(errors, confusion.true_ids[is_error], confusion.counts[is_error])
    np.add.at(errors, confusion.predicted_ids[is_error], confusion.counts[is_error])

    occurring = np.union1d(confusion.true_ids, confusion.predicted_ids)
    occurring = occurring[occurring != background]
    worst_first = occurring[np.argsort(-errors[occurring], kind="stable")]
    shown = np.sort(worst_first[:MAX_MATRIX_CLASSES])
    return ConfusionTable(
        names=[*(names[class_id] for class_id in shown), "(background)"],
        rows=confusion.matrix(np.append(shown, background)).tolist(),
        hidden_classes=len(occurring) - len(shown),
        confused_pairs=_confused_pairs(confusion, names),
    )


def _confused_pairs(confusion: Confusion, names: Sequence[str]) -> list[ConfusedPair]:
    """List the classes that are most often taken for another."""
    true_ids, predicted_ids, counts = confusion
    has_no_background = np.maximum(true_ids, predicted_ids) < len(names)
    cells = np.flatnonzero(has_no_background & (true_ids != predicted_ids))
    commonest = cells[np.argsort(-counts[cells], kind="stable")[:MAX_CONFUSED_PAIRS]]
    return [
        ConfusedPair(names[true_ids[cell]], names[predicted_ids[cell]], int(counts[cell]))
        for cell in commonest
    ]
