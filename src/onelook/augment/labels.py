"""Moving boxes, polygons and keypoints to where a plan puts their pixels."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import cv2
import numpy as np

from onelook.datasets.dataset import Outline, Sample
from onelook.structures import boxes, polygons
from onelook.structures.boxes import Array
from onelook.structures.letterbox import fitted_size
from onelook.structures.matching import runs

TILES = 4  # in a mosaic
MIRROR = np.array([-1.0, 1.0])  # left to right, about the canvas's centre


class Labels(NamedTuple):
    """The G objects of an augmented batch."""

    image_index: Array  # (G,) into the batch
    class_ids: Array  # (G,)
    xyxy: Array  # (G, 4)
    polygons: list[list[Array]]  # the parts of each outline that are in view, if it has one
    keypoints: Array  # (G, K, 3) x, y and visibility; K may be 0
    size: int  # the side of the batch's images

    def where(self, mask: Array) -> "Labels":
        """Keep the objects that a (G,) mask selects."""
        return Labels(
            self.image_index[mask],
            self.class_ids[mask],
            self.xyxy[mask],
            list(compress(self.polygons, mask)),
            self.keypoints[mask],
            self.size,
        )

    def resized(self, size: int) -> "Labels":
        """Scale the labels to images with another side."""
        zoom = size / self.size
        return self._replace(
            xyxy=self.xyxy * zoom,
            polygons=[[part * zoom for part in parts] for parts in self.polygons],
            keypoints=self.keypoints * (zoom, zoom, 1),
            size=size,
        )


class LabelTable:
    """The M objects of all N training images, as flat arrays.

    A whole batch is thus planned without a loop over its images. Coordinates are pixels of the
    image once its long side is `imgsz`.

    `flip_idx` names the keypoint that each becomes in a mirror. An object is dropped once less
    than `min_visible` of its box is in view.
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        imgsz: int,
        balance: float = 0.0,
        flip_idx: Sequence[int] = (),
        min_visible: float = 0.1,
    ) -> None:
        self.imgsz = imgsz
        self.min_visible = min_visible
        original_sizes = [(sample.width, sample.height) for sample in samples]
        self.image_sizes = np.array([fitted_size(*size, imgsz) for size in original_sizes])
        self._counts = np.array([len(sample.xyxy) for sample in samples])  # (N,)
        self._starts = np.cumsum(self._counts) - self._counts  # (N,) each image's first object
        image_of_object = np.repeat(np.arange(len(samples)), self._counts)  # (M,)

        self._scales = (self.image_sizes / original_sizes)[image_of_object]  # (M, 2)
        original_boxes = np.concatenate([sample.xyxy for sample in samples])
        self.xyxy = original_boxes * np.tile(self._scales, 2)  # (M, 4)
        self.class_ids = np.concatenate([sample.class_ids for sample in samples])  # (M,)

        self._outlines: list[Outline] = []
        for sample in samples:
            self._outlines += sample.outlines
        self.has_polygon = np.array([bool(outline) for outline in self._outlines], bool)  # (M,)

        keypoints = [sample.keypoints for sample in samples if sample.keypoints is not None]
        self.keypoints = np.concatenate(keypoints or [np.zeros((len(self.xyxy), 0, 3))])
        self.keypoints[..., :2] *= self._scales[:, None]  # (M, K, 3)
        self.flip_idx = np.array(flip_idx or range(self.keypoints.shape[1]), int)

        # An object of a rare class is drawn more often. The floor keeps a class of two or three
        # objects from turning up in every mosaic.
        class_sizes = np.bincount(self.class_ids)[self.class_ids]
        frequencies = np.maximum(class_sizes / class_sizes.max(initial=1), 0.02)
        self.object_weights = frequencies**-balance  # (M,) from 1 up
        self.image_weights = np.ones(len(samples))  # (N,) that of the image's rarest object
        np.maximum.at(self.image_weights, image_of_object, self.object_weights)

    def objects_of(self, images: Array) -> tuple[Array, Array]:
        """List the objects of some images, and for each, its image's position in `images`."""
        return runs(self._starts[images], self._counts[images])

    def polygons(self, index: int) -> list[Array]:
        """Return the parts of one object's outline, each (P, 2)."""
        return [part * self._scales[index] for part in self._outlines[index]]


class CanvasObjects(NamedTuple):
    """N objects, in the coordinates of their views' canvases."""

    view: Array  # (N,)
    class_ids: Array  # (N,)
    full_boxes: Array  # (N, 4) before anything is cut off
    visible_boxes: Array  # (N, 4) the part inside the object's tile
    polygons: dict[int, list[Array]]  # row -> the parts of its outline inside the tile
    keypoints: Array  # (N, K, 3)


def place_objects(table: LabelTable, images: Array, origins: Array, cells: Array) -> CanvasObjects:
    """Put each tile's objects on the canvas, and cut them at the tile's edges.

    For each tile, `images` (V, 4) names its image, `origins` (V, 4, 2) gives that image's top left
    corner, and `cells` (V, 4, 4) the part of the canvas that belongs to the tile.
    """
    objects, tiles = table.objects_of(images.ravel())
    origins = origins.reshape(-1, 2)[tiles]
    cells = cells.reshape(-1, 4)[tiles]
    full_boxes = table.xyxy[objects] + np.tile(origins, 2)
    visible_boxes = np.clip(full_boxes, np.tile(cells[:, :2], 2), np.tile(cells[:, 2:], 2))

    kept = np.flatnonzero(boxes.area(visible_boxes) > 0)
    outlines = {}
    for row in np.flatnonzero(table.has_polygon[objects[kept]]).tolist():
        index = kept[row]
        parts = [part + origins[index] for part in table.polygons(objects[index])]
        outlines[row] = polygons.clip(parts, visible_boxes[index])

    keypoints = table.keypoints[objects]
    _hide_outside(keypoints, 0, table.image_sizes[images.ravel()[tiles], None])
    keypoints[..., :2] += origins[:, None]
    _hide_outside(keypoints, cells[:, None, :2], cells[:, None, 2:])
    return CanvasObjects(
        view=tiles[kept] // TILES,
        class_ids=table.class_ids[objects[kept]],
        full_boxes=full_boxes[kept],
        visible_boxes=visible_boxes[kept],
        polygons=outlines,
        keypoints=keypoints[kept],
    )


def _hide_outside(keypoints: Array, low: Array | int, high: Array | int) -> None:
    """Mark as not labelled, in place, the keypoints (..., 3) outside a window."""
    points = keypoints[..., :2]
    keypoints[..., 2] *= ((points >= low) & (points <= high)).all(axis=-1)


def copy_paste(
    rng: np.random.Generator,
    objects: CanvasObjects,
    warps: Array,
    probability: float,
    table: LabelTable,
) -> tuple[CanvasObjects, Array]:
    """Add mirrored copies of objects that have polygons, where they hide little of the others.

    Also returns a (V, imgsz, imgsz) mask of the output pixels that show the mirrored canvas.
    """
    mask = np.zeros((len(warps), table.imgsz, table.imgsz), np.uint8)
    for row, parts in list(objects.polygons.items()):
        if rng.random() >= probability:
            continue
        view = objects.view[row]
        visible_box = _mirrored(objects.visible_boxes[row])
        others = objects.visible_boxes[objects.view == view]
        if (boxes.intersection(visible_box[None], others) >= 0.3 * boxes.area(others)).any():
            continue

        mirrored_parts = [part * MIRROR for part in parts]
        for part in mirrored_parts:
            # OpenCV counts from pixel centres, here in sixteenths of a pixel.
            points = (warp_points(warps[view], part) - 0.5) * 16
            cv2.fillPoly(mask[view], [points.round().astype(np.int32)], (1,), shift=4)
        keypoints = objects.keypoints[row, table.flip_idx] * (*MIRROR, 1)
        objects = CanvasObjects(
            view=np.append(objects.view, view),
            class_ids=np.append(objects.class_ids, objects.class_ids[row]),
            full_boxes=np.vstack([objects.full_boxes, _mirrored(objects.full_boxes[row])]),
            visible_boxes=np.vstack([objects.visible_boxes, visible_box]),
            polygons={**objects.polygons, len(objects.view): mirrored_parts},
            keypoints=np.concatenate([objects.keypoints, keypoints[None]]),
        )
    return objects, mask.view(bool)


def _mirrored(box: Array) -> Array:
    x1, y1, x2, y2 = box
    return np.array([-x2, y1, -x1, y2])


def warp_objects(objects: CanvasObjects, warps: Array, table: LabelTable) -> tuple[Labels, Array]:
    """Move the objects into their views. Also tells whether each is still worth learning (N,)."""
    imgsz = table.imgsz
    matrices = warps[objects.view]
    full_boxes = boxes.enclosing(warp_points(matrices, boxes.corners(objects.full_boxes)))
    xyxy = boxes.enclosing(warp_points(matrices, boxes.corners(objects.visible_boxes)))

    # After a rotation, a box around the corners is loose. A box around the polygon is tight.
    frame = np.array([0, 0, imgsz, imgsz])
    outlines: list[list[Array]] = [[]] * len(xyxy)
    for row, parts in objects.polygons.items():
        parts = polygons.clip([warp_points(matrices[row], part) for part in parts], frame)
        xyxy[row] = boxes.enclosing(np.concatenate(parts)) if parts else 0
        outlines[row] = parts
    xyxy = boxes.clip(xyxy, imgsz, imgsz)

    # In a mirror, what looks like the left eye is the right one.
    is_mirrored = (np.linalg.det(warps) < 0)[objects.view, None, None]
    keypoints = np.where(is_mirrored, objects.keypoints[:, table.flip_idx], objects.keypoints)
    keypoints[..., :2] = warp_points(matrices, keypoints[..., :2])
    _hide_outside(keypoints, 0, imgsz)

    short_side, long_side = np.sort(boxes.sides(xyxy), axis=1).T
    is_sliver = (short_side < 2) | (long_side > 100 * short_side)
    is_mostly_gone = boxes.area(xyxy) < table.min_visible * boxes.area(full_boxes)
    labels = Labels(objects.view, objects.class_ids, xyxy, outlines, keypoints, imgsz)
    return labels, ~is_sliver & ~is_mostly_gone


def warp_points(matrices: Array, points: Array) -> Array:
    """Apply (..., 3, 3) perspective matrices to (..., P, 2) points."""
    moved = points @ matrices[..., :2].swapaxes(-1, -2) + matrices[..., None, :, 2]
    return moved[..., :2] / np.maximum(moved[..., 2:], 1e-6)
