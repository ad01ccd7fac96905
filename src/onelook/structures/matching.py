"""Which boxes belong together, without comparing each with all."""

import numpy as np

from onelook.structures.boxes import Array, paired_iou, sides


def overlapping(first: Array, second: Array, least: float) -> tuple[Array, Array, Array]:
    """The entries of `iou(first, second)` that are positive and at least `least`: their rows, columns and values.

    Such boxes have their left edges close together, so only neighbours in that order are compared.
    """
    order = np.argsort(second[:, 0])
    lefts, tops, bottoms = (second[order, side] for side in (0, 1, 3))
    widths = first[:, 2] - first[:, 0]
    behind = np.minimum(widths * (1 / max(least, 1e-9) - 1), sides(second)[:, 0].max(initial=0))
    starts = np.searchsorted(
        lefts, first[:, 0] - behind - 0.01 * widths
    )  # the margin is for rounding
    counts = np.maximum(np.searchsorted(lefts, first[:, 0] + (1.01 - least) * widths) - starts, 0)
    places, rows = runs(starts, counts)
    level = (tops[places] < first[:, 3].repeat(counts)) & (
        bottoms[places] > first[:, 1].repeat(counts)
    )
    rows, columns = rows[level], order[places[level]]
    values = paired_iou(first.take(rows, axis=0), second.take(columns, axis=0))
    enough = (values >= least) & (values > 0)
    return rows[enough], columns[enough], values[enough]


def runs(starts: Array, counts: Array) -> tuple[Array, Array]:
    """Every `range(start, start + count)` in one array, and for each number, which range it is from."""
    origin = np.arange(len(counts)).repeat(counts)
    return np.arange(len(origin)) + (starts - np.cumsum(counts) + counts).repeat(counts), origin


def greedy_pairs(left: Array, right: Array, order: Array) -> list[int]:
    """Goes through the candidate pairs (left[i], right[i]) in `order`, and takes each whose members are both free."""
    taken_left, taken_right, taken = set(), set(), []
    for index, one, other in zip(
        order.tolist(), left[order].tolist(), right[order].tolist(), strict=True
    ):
        if one not in taken_left and other not in taken_right:
            taken_left.add(one)
            taken_right.add(other)
            taken.append(index)
    return taken


def connected(count: int, links: Array) -> Array:
    """For each of `count` boxes, the lowest index in the group that the (K, 2) `links` join it to."""
    group = np.arange(count)
    while (group[links[:, 0]] != group[links[:, 1]]).any():
        np.minimum.at(group, links, group[links].min(axis=1, keepdims=True))
    return group
