"""Find, pair and group overlapping boxes, without comparing every box with every other."""

from typing import NamedTuple

import numpy as np

from onelook.structures.boxes import Array, paired_iou, sides

ROWS_AT_ONCE = 4096  # bounds the memory of `overlapping` in a crowded image


class Overlaps(NamedTuple):
    """K entries of an IoU matrix, in the order of their rows."""

    rows: Array  # (K,) indices into the first set of boxes
    columns: Array  # (K,) indices into the second
    ious: Array  # (K,)

    @classmethod
    def of_matrix(cls, ious: Array, min_iou: float) -> "Overlaps":
        """Take the entries of a whole matrix that are at least `min_iou`."""
        rows, columns = np.nonzero(ious >= min_iou)
        return cls(rows, columns, ious[rows, columns])

    def where(self, mask: Array) -> "Overlaps":
        """Return the entries that a (K,) mask selects."""
        return Overlaps(self.rows[mask], self.columns[mask], self.ious[mask])


def overlapping(first: Array, second: Array, min_iou: float) -> Overlaps:
    """Return the entries of `iou(first, second)` that are positive and at least `min_iou`.

    `first` is (N, 4) and `second` is (M, 4). Boxes with a high IoU have their left edges close
    together, so `second` is sorted by that edge, and each box is compared with one stretch of it.
    """
    order = np.argsort(second[:, 0])
    sorted_second = second.take(order, axis=0)
    pieces = []
    for start in range(0, max(len(first), 1), ROWS_AT_ONCE):
        block = first[start : start + ROWS_AT_ONCE]
        rows, positions = _neighbours(block, sorted_second, min_iou)
        ious = paired_iou(block.take(rows, axis=0), sorted_second.take(positions, axis=0))
        piece = Overlaps(start + rows, order[positions], ious)
        pieces.append(piece.where((ious >= min_iou) & (ious > 0)))
    if len(pieces) == 1:
        return pieces[0]
    return Overlaps(*(np.concatenate(column) for column in zip(*pieces, strict=True)))


def _neighbours(first: Array, second: Array, min_iou: float) -> tuple[Array, Array]:
    """Return the rows and columns of the pairs that lie close enough to reach `min_iou`.

    `second` is sorted by its left edges.
    """
    widths = first[:, 2] - first[:, 0]
    widest = sides(second)[:, 0].max(initial=0)
    # How far a partner's left edge can lie from a box's own, with 1% of margin for rounding.
    reach_left = np.minimum(widths * (1 / max(min_iou, 1e-9) - 1), widest)
    reach_right = (1.01 - min_iou) * widths
    starts = np.searchsorted(second[:, 0], first[:, 0] - reach_left - 0.01 * widths)
    ends = np.searchsorted(second[:, 0], first[:, 0] + reach_right)
    counts = np.maximum(ends - starts, 0)
    columns, rows = runs(starts, counts)

    tops = second[:, 1].copy()  # contiguous, which makes the lookups faster
    bottoms = second[:, 3].copy()
    starts_above_bottom = tops[columns] < first[:, 3].repeat(counts)
    ends_below_top = bottoms[columns] > first[:, 1].repeat(counts)
    overlaps_in_y = starts_above_bottom & ends_below_top
    return rows[overlaps_in_y], columns[overlaps_in_y]


def runs(starts: Array, counts: Array) -> tuple[Array, Array]:
    """Concatenate every `range(start, start + count)`.

    Returns the numbers, and for each the index of the range that it came from.
    """
    range_ids = np.arange(len(counts)).repeat(counts)
    first_positions = np.cumsum(counts) - counts
    numbers = np.arange(len(range_ids)) + (starts - first_positions).repeat(counts)
    return numbers, range_ids


def greedy_pairs(left: Array, right: Array, order: Array) -> list[int]:
    """Choose pairs (left[i], right[i]) so that no member is used twice, and return their i.

    The candidates are tried in `order`, and each is taken if both of its members are still free.
    """
    used_left: set[int] = set()
    used_right: set[int] = set()
    chosen = []
    candidates = zip(order.tolist(), left[order].tolist(), right[order].tolist(), strict=True)
    for index, left_member, right_member in candidates:
        if left_member not in used_left and right_member not in used_right:
            used_left.add(left_member)
            used_right.add(right_member)
            chosen.append(index)
    return chosen


def connected(count: int, links: Array) -> Array:
    """Label the connected components of a graph of `count` nodes and (K, 2) `links`.

    Returns (count,): for each node, the lowest index in its component.
    """
    labels = np.arange(count)
    while (labels[links[:, 0]] != labels[links[:, 1]]).any():
        lower_labels = labels[links].min(axis=1, keepdims=True)
        np.minimum.at(labels, links, lower_labels)
    return labels
