"""Find images that show the same picture: copies, resized copies and neighbouring video frames.

Each image is reduced to a signature: the low frequencies of the edges in a small grey thumbnail,
scaled to one length. The similarity of two images is the dot product of their signatures, from -1
to 1. The sums are of whole numbers, and so exact: every machine finds the same duplicates.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import numpy as np

from onelook.datasets.dataset import Sample
from onelook.errors import InputError
from onelook.io.images import read_header, read_thumbnail
from onelook.parallel import map_in_threads
from onelook.structures.boxes import Array

SIMILAR = 0.92  # from this similarity on, two images are near-duplicates
SIMILAR_NEIGHBOURS = 0.8  # the same, for files whose names follow each other
THUMBNAIL_SIDE = 24
EDGE_CAP = 8  # grey levels between neighbouring pixels of a thumbnail
FREQUENCIES = 9  # along each axis
VECTOR_SIZE = 2 * FREQUENCIES**2
LENGTH = 1024  # of a signature; small enough for float32 to hold every dot product exactly
SHADING_WINDOW = 0.12
BLOCK = 512  # signatures that are compared in one matrix product

NO_MATCH = -1


class Signatures(NamedTuple):
    """What is compared of N images. The row of an unreadable image is zero, and matches nothing."""

    vectors: Array  # (N, VECTOR_SIZE) float32
    # (N,) from -1 to 1: how much brighter the top is than the bottom. Near-duplicates differ by
    # less than SHADING_WINDOW, so sorting by it spares most comparisons.
    shading: Array

    @classmethod
    def of(cls, thumbnails: Sequence[Array | None]) -> "Signatures":
        """Compute the signatures of grey thumbnails. None stands for an unreadable image."""
        vectors = np.zeros((len(thumbnails), VECTOR_SIZE), np.float32)
        shading = np.zeros(len(thumbnails))
        readable = [row for row, thumbnail in enumerate(thumbnails) if thumbnail is not None]
        for rows in map(list, batched(readable, BLOCK)):
            pixels = np.array([thumbnails[row] for row in rows], float)
            vectors[rows], shading[rows] = _describe(pixels)
        return cls(vectors, shading)

    def unreadable(self) -> list[int]:
        """List the rows of the images that could not be decoded."""
        return np.flatnonzero(~self.vectors.any(axis=1)).tolist()

    def take(self, rows: Array | slice) -> "Signatures":
        return Signatures(self.vectors[rows], self.shading[rows])


def have_near_duplicates(images: Sequence[Path], others: Sequence[Path]) -> list[bool]:
    """Tell for each of `images` whether one of `others` shows the same picture.

    A copy is found across a change of size, format, compression or brightness, but not across a
    flip or a crop of more than a few percent. An unreadable image has no duplicate.
    """
    ours = Signatures.of(map_in_threads(_thumbnail_of_file, images))
    theirs = Signatures.of(map_in_threads(_thumbnail_of_file, others))
    return (best_matches(ours, theirs) != NO_MATCH).tolist()


def similarity(first: Path, second: Path) -> float:
    """Measure how alike two images look: 1 for the same picture, and about 0 for unrelated ones."""
    vectors = Signatures.of([_thumbnail_of_file(first), _thumbnail_of_file(second)]).vectors
    return float(vectors[0] @ vectors[1]) / LENGTH**2


def read_signatures(samples: Sequence[Sample]) -> Signatures:
    """Decode the images, on every core, and compute their signatures."""

    def thumbnail(sample: Sample) -> Array | None:
        with suppress(InputError):
            return read_thumbnail(sample.path, (sample.width, sample.height), THUMBNAIL_SIDE)
        return None

    return Signatures.of(map_in_threads(thumbnail, samples))


def best_matches(queries: Signatures, known: Signatures) -> Array:
    """Return for each query the row of its closest near-duplicate in `known`, or NO_MATCH."""
    matches = np.full(len(queries.vectors), NO_MATCH)
    for rows, columns, products in _compare(queries, known):
        is_match = products.max(axis=1) >= SIMILAR * LENGTH**2
        matches[rows[is_match]] = columns[products[is_match].argmax(axis=1)]
    return matches


class Groups:
    """A partition of N items, which starts with each in a group of its own."""

    def __init__(self, count: int) -> None:
        self.group_of = np.arange(count)
        self._members = {item: [item] for item in range(count)}

    def join(self, items: Array | list[int]) -> None:
        """Merge the groups of these items."""
        groups = np.unique(self.group_of[items]).tolist()
        largest = max(groups, key=lambda group: len(self._members[group]))
        for group in groups:
            if group != largest:
                moved = self._members.pop(group)
                self.group_of[moved] = largest
                self._members[largest] += moved

    def members(self) -> list[list[int]]:
        """List each group's items, all in ascending order."""
        return sorted(sorted(items) for items in self._members.values())


def group_near_duplicates(signatures: Signatures, paths: Sequence[Path]) -> Groups:
    """Group the images so that near-duplicates, and chains of them, share a group."""
    groups = Groups(len(paths))
    for rows, columns, products in _compare(signatures, signatures, each_pair_once=True):
        is_similar = products >= SIMILAR * LENGTH**2
        for position in np.flatnonzero(is_similar.sum(axis=1) > 1):  # one match is the image itself
            row = rows[position]
            similar = columns[is_similar[position]]
            strangers = similar[groups.group_of[similar] != groups.group_of[row]]
            if len(strangers):
                groups.join(np.append(strangers, row))

    # Between two frames of a video, more may move than a chance likeness elsewhere would allow.
    order = natural_order(paths)
    vectors = signatures.vectors[order]
    products = np.einsum("ij,ij->i", vectors[:-1], vectors[1:])
    for position in np.flatnonzero(products >= SIMILAR_NEIGHBOURS * LENGTH**2):
        groups.join(order[position : position + 2])
    return groups


def natural_order(paths: Sequence[Path]) -> list[int]:
    """Return the indices that sort the paths, with `frame9` before `frame10`."""
    keys = [re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.as_posix()) for path in paths]
    return sorted(range(len(paths)), key=keys.__getitem__)


def _thumbnail_of_file(path: Path) -> Array | None:
    with suppress(InputError):
        return read_thumbnail(path, read_header(path).size, THUMBNAIL_SIDE)
    return None


def _describe(thumbnails: Array) -> tuple[Array, Array]:
    """Compute the vectors and the shading of (N, side, side) thumbnails."""
    count = len(thumbnails)
    across = np.diff(thumbnails, axis=2)[:, 1:]
    down = np.diff(thumbnails, axis=1)[:, :, 1:]
    # Capped, so that a few hard edges, such as those of black bars, do not outweigh the picture.
    edges = np.stack([across, down], axis=1).clip(-EDGE_CAP, EDGE_CAP)

    centres = (np.arange(THUMBNAIL_SIDE - 1) + 0.5) / (THUMBNAIL_SIDE - 1)
    cosines = np.round(16 * np.cos(np.pi * np.arange(FREQUENCIES)[:, None] * centres))
    cosines[0] = 11  # gives the constant row the length of the others
    vectors = (cosines @ edges @ cosines.T).reshape(count, VECTOR_SIZE)

    # A blank image has no edges, and matches only blank images of its own brightness.
    brightness = thumbnails.mean(axis=(1, 2)).round()
    blank = np.flatnonzero(~vectors.any(axis=1))
    vectors[blank, brightness[blank].astype(int) * VECTOR_SIZE // 256] = 1

    contrast = (thumbnails - brightness[:, None, None]).reshape(count, -1)
    top, bottom = np.split(contrast, 2, axis=1)
    shading = (top - bottom).sum(axis=1) / (THUMBNAIL_SIDE * _lengths(contrast))
    return np.round(LENGTH * vectors / _lengths(vectors)[:, None]), shading


def _lengths(vectors: Array) -> Array:
    return np.sqrt(np.maximum((vectors**2).sum(axis=1), 1))


def _compare(
    queries: Signatures, known: Signatures, each_pair_once: bool = False
) -> Iterator[tuple[Array, Array, Array]]:
    """Yield blocks of query rows, the known rows of similar shading, and their dot products."""
    known_order = np.argsort(known.shading, kind="stable")
    known = known.take(known_order)
    query_order = np.argsort(queries.shading, kind="stable")
    for first in range(0, len(query_order), BLOCK):
        rows = query_order[first : first + BLOCK]
        window = queries.shading[rows[[0, -1]]] + (-SHADING_WINDOW, SHADING_WINDOW)
        start, stop = np.searchsorted(known.shading, window)
        if each_pair_once:
            start = first
        if start < stop:
            products = queries.vectors[rows] @ known.vectors[start:stop].T
            yield rows, known_order[start:stop], products
