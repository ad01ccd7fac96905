"""Instance masks at the image's resolution, kept as runs of pixels.

A *mask* here is an (S, 3) integer array of vertical runs. The row (x, y1, y2) stands for the
pixels of column x with y1 <= y < y2. The runs are sorted by x and then by y, as COCO's are. A mask
thus takes memory by the length of its outline, and not by its area or by the image's.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import cv2
import hotcoco
import numpy as np

from onelook.structures import polygons
from onelook.structures.boxes import Array
from onelook.structures.geometry import Figure

Rle = dict[str, Any]  # COCO's run-length encoding: "size" and "counts"

EMPTY = np.zeros((0, 3), np.uint8)


def from_edges(columns: Array, edges: Array) -> Array:
    """Make a mask from the (2S,) places where its columns switch on and off in turn."""
    runs = np.column_stack([columns[0::2], edges[0::2], edges[1::2]])
    runs = runs[runs[:, 2] > runs[:, 1]]
    return runs.astype(np.min_scalar_type(int(runs.max(initial=0))))


def from_pixels(pixels: Array, left: int = 0, top: int = 0) -> Array:
    """Make a mask from (height, width) bool pixels, which lie at (left, top) in the image."""
    columns, rows = np.nonzero(np.diff(pixels.T, axis=1, prepend=False, append=False))
    return from_edges(columns + left, rows + top)


def from_rle(rle: Rle) -> Array:
    left, top, width, height = hotcoco.mask.to_bbox(rle).astype(int).tolist()
    pixels = hotcoco.mask.decode(rle)[top : top + height, left : left + width]
    return from_pixels(pixels.view(bool), left, top)


def from_polygons(parts: Sequence[Array], width: int, height: int) -> Array:
    """Fill an object's (P, 2) polygons, exactly as pycocotools does."""
    if not parts:
        return EMPTY
    # Rounding restores the decimals that a file stated, which float32 holds only nearly.
    flat_parts = [part.astype(float).round(3).ravel().tolist() for part in parts]
    filled = [hotcoco.mask.fr_poly(part, height, width) for part in flat_parts]
    return from_rle(hotcoco.mask.merge(filled))


def to_rle(mask: Array, width: int, height: int) -> Rle:
    """Encode a mask as COCO does, with its counts as a list."""
    edges = (mask[:, :1].astype(np.int64) * height + mask[:, 1:]).ravel()
    touching = np.flatnonzero(edges[1:] == edges[:-1])  # such runs are one
    edges = np.delete(edges, np.concatenate([touching, touching + 1]))
    counts = np.diff(edges, prepend=0, append=width * height)
    return {"size": [height, width], "counts": np.trim_zeros(counts, "b").tolist()}


def to_pixels(mask: Array) -> tuple[Array, int, int]:
    """Paint the box around a mask that is not empty: uint8 ones and zeros, its left and its top."""
    left = int(mask[0, 0])
    top = int(mask[:, 1].min())
    width = int(mask[-1, 0]) + 1 - left
    height = int(mask[:, 2].max()) - top
    in_box = mask - np.array([left, top, top])
    by_column = hotcoco.mask.decode(to_rle(in_box, width, height)).T
    return cv2.transpose(by_column), left, top


def to_polygons(mask: Array) -> list[Array]:
    """Outline a mask with a (P, 2) polygon for each part. Filling those gives the mask again."""
    if not len(mask):
        return []
    pixels, left, top = to_pixels(mask)
    return [ring + np.array([left, top], np.float32) for ring in polygons.trace(pixels)]


def area(mask: Array) -> int:
    return int((mask[:, 2] - mask[:, 1]).sum())


@dataclass(frozen=True, slots=True, eq=False)
class Masks:
    """The masks of N objects. `Geometry` describes the methods."""

    name: ClassVar[str] = "polygons"

    masks: Sequence[Array]

    def __len__(self) -> int:
        return len(self.masks)

    def __getitem__(self, rows: Array) -> Self:
        return type(self)([self.masks[row] for row in rows.tolist()])

    def followed_by(self, others: Sequence[Self]) -> Self:
        return type(self)([mask for part in (self, *others) for mask in part.masks])

    def moved(self, x: int, y: int) -> Self:
        return type(self)([mask + np.array([x, y, y], np.int32) for mask in self.masks])

    def united(self) -> Self:
        runs = np.concatenate(self.masks)
        width = int(runs[:, 0].max()) + 1
        height = int(runs[:, 2].max())
        return type(self)([from_rle(hotcoco.mask.merge(self.to_rles(width, height)))])

    def to_array(self, width: int, height: int) -> Array:
        """Paint each mask on an image of its own: (N, height, width) bool."""
        images = np.zeros((len(self), height, width), np.uint8)
        for image, mask in zip(images, self.masks, strict=True):
            if len(mask):
                pixels, left, top = to_pixels(mask)
                image[top : top + pixels.shape[0], left : left + pixels.shape[1]] = pixels
        return images.view(bool)

    def to_polygons(self) -> list[list[Array]]:
        return [to_polygons(mask) for mask in self.masks]

    def to_rles(self, width: int, height: int) -> list[Rle]:
        return [to_rle(mask, width, height) for mask in self.masks]

    def figures(self) -> list[Figure]:
        return [Figure(rings=_contours(mask)) for mask in self.masks]

    def to_json(self) -> list[Any]:
        return [[ring.tolist() for ring in rings] for rings in self.to_polygons()]

    def to_coco(self, width: int, height: int) -> list[dict[str, Any]]:
        return [
            {"segmentation": {"size": rle["size"], "counts": hotcoco.mask.rle_to_string(rle)}}
            for rle in self.to_rles(width, height)
        ]

    def to_yolo(self, xyxy: Array, width: int, height: int) -> list[Array]:
        return [(polygons.join(rings) / (width, height)).ravel() for rings in self.to_polygons()]


def _contours(mask: Array) -> list[Array]:
    """Outline a mask's parts and holes quickly, through the centres of its outer pixels."""
    if not len(mask):
        return []
    pixels, left, top = to_pixels(mask)
    contours, _ = cv2.findContours(pixels, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    return [contour[:, 0] + (left + 0.5, top + 0.5) for contour in contours]
