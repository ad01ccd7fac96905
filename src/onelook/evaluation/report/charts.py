"""The numbers behind the report's charts. The template turns them into SVG, so the browser draws all the text."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from onelook.structures.boxes import Array

COLOURS = ("#2563eb", "#d97706", "#059669")
MATRIX_CLASSES = 100  # more than this cannot be read as a grid


class Line(NamedTuple):
    name: str
    colour: str
    points: list[tuple[float, float]]  # in a unit square whose y runs down


class Chart(NamedTuple):
    title: str
    x_label: str
    lines: list[Line]
    x_ticks: list[tuple[float, str]]  # (position, text)
    y_ticks: list[tuple[float, str]]


def line_chart(
    title: str, x_label: str, x: Array, series: Mapping[str, Array], top: float | None = None
) -> Chart:
    """Both axes start at 0. A NaN is a point that was not measured."""
    right = float(x.max())
    highest = top or max(float(np.nanmax(values, initial=0.01)) for values in series.values())
    y_step, x_step = (
        _round_step(highest),
        _round_step(right) if right == 1 and x.min() == 0 else max(1, _round_step(right)),
    )
    top = y_step * math.ceil(highest / y_step - 1e-9)
    lines = [
        Line(
            name,
            colour,
            [(a / right, 1 - b / top) for a, b in zip(x, values, strict=True) if not math.isnan(b)],
        )
        for (name, values), colour in zip(series.items(), COLOURS, strict=False)
    ]
    x_ticks = [(value / right, f"{value:g}") for value in np.arange(0, right + 1e-9, x_step)]
    y_ticks = [(1 - value / top, f"{value:g}") for value in np.arange(0, top + 1e-9, y_step)]
    return Chart(title, x_label, lines, x_ticks, y_ticks)


def _round_step(span: float) -> float:
    """1, 2 or 5 times a power of ten, giving at most six intervals."""
    power = 10.0 ** math.floor(math.log10(span / 6))
    return next(factor * power for factor in (1, 2, 5, 10) if span / (factor * power) <= 6)


class Matrix(NamedTuple):
    names: list[str]  # of the rows and columns; the last stands for nothing
    counts: list[list[int]]
    left_out: int  # classes that are not shown
    confusions: list[
        tuple[str, str, int]
    ]  # the commonest (true, predicted, count) among all classes


def confusion_table(confusion: Array, names: list[str]) -> Matrix:
    errors = confusion.sum(axis=0) + confusion.sum(axis=1) - 2 * confusion.diagonal()
    active = np.flatnonzero((errors + confusion.diagonal())[:-1])
    shown = [
        *np.sort(active[np.argsort(-errors[active], kind="stable")[:MATRIX_CLASSES]]),
        len(names),
    ]
    mixed = [
        (int(confusion[a, b]), a, b)
        for a, b in zip(*np.nonzero(confusion[:-1, :-1]), strict=True)
        if a != b
    ]
    commonest = [(names[a], names[b], count) for count, a, b in sorted(mixed, reverse=True)[:10]]
    counts = confusion[np.ix_(shown, shown)].tolist()
    return Matrix(
        [*(names[index] for index in shown[:-1]), "(nothing)"],
        counts,
        len(active) + 1 - len(shown),
        commonest,
    )
