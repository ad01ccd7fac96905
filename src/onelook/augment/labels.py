"""Moving boxes and polygons to where a plan puts their pixels."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from onelook.datasets.dataset import Sample
from onelook.structures import boxes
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


class LabelTable:
    """The M objects of all N training images, as flat arrays.

    A whole batch is thus planned without a loop over its images. Coordinates are pixels of the
    image once its long side is `imgsz`.
    """

    def __init__(self, samples: Sequence[Sample], imgsz: int, balance: float = 0.0) -> None:
        self.imgsz = imgsz
        original_sizes = [(sample.width, sample.height) for sample in samples]
        self.image_sizes = np.array([fitted_size(*size, imgsz) for size in original_sizes])
        self._counts = np.array([len(sample.xyxy) for sample in samples])  # (N,)
        self._starts = np.cumsum(self._counts) - self._counts  # (N,) each image's first object
        image_of_object = np.repeat(np.arange(len(samples)), self._counts)  # (M,)

        self._scales = (self.image_sizes / original_sizes)[image_of_object]  # (M, 2)
        original_boxes = np.concatenate([sample.xyxy for sample in samples])
        self.xyxy = original_boxes * np.tile(self._scales, 2)  # (M, 4)
        self.class_ids = np.concatenate([sample.class_ids for sample in samples])  # (M,)

        self._outlines: list[tuple[Array, ...]] = []
        for sample in samples:
            self._outlines += sample.polygons or [()] * len(sample.xyxy)
        self.has_polygon = np.array([bool(outline) for outline in self._outlines], bool)  # (M,)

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
    """K objects, in the coordinates of their views' canvases."""

    view: Array  # (K,)
    class_ids: Array  # (K,)
    full_boxes: Array  # (K, 4) before anything is cut off
    visible_boxes: Array  # (K, 4) the part inside the object's tile
    polygons: dict[int, list[Array]]  # row -> the parts of its outline inside the tile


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
    polygons = {}
    for row in np.flatnonzero(table.has_polygon[objects[kept]]).tolist():
        index = kept[row]
        parts = [part + origins[index] for part in table.polygons(objects[index])]
        polygons[row] = clip_polygons(parts, visible_boxes[index])
    return CanvasObjects(
        view=tiles[kept] // TILES,
        class_ids=table.class_ids[objects[kept]],
        full_boxes=full_boxes[kept],
        visible_boxes=visible_boxes[kept],
        polygons=polygons,
    )


def copy_paste(
    rng: np.random.Generator, objects: CanvasObjects, warps: Array, probability: float, imgsz: int
) -> tuple[CanvasObjects, Array]:
    """Add mirrored copies of objects that have polygons, where they hide little of the others.

    Also returns a (V, imgsz, imgsz) mask of the output pixels that show the mirrored canvas.
    """
    mask = np.zeros((len(warps), imgsz, imgsz), np.uint8)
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
        objects = CanvasObjects(
            view=np.append(objects.view, view),
            class_ids=np.append(objects.class_ids, objects.class_ids[row]),
            full_boxes=np.vstack([objects.full_boxes, _mirrored(objects.full_boxes[row])]),
            visible_boxes=np.vstack([objects.visible_boxes, visible_box]),
            polygons={**objects.polygons, len(objects.view): mirrored_parts},
        )
    return objects, mask.view(bool)


def _mirrored(box: Array) -> Array:
    x1, y1, x2, y2 = box
    return np.array([-x2, y1, -x1, y2])


def warp_objects(objects: CanvasObjects, warps: Array, imgsz: int) -> tuple[Array, Array]:
    """Return the boxes in the output (K, 4), and whether each is still worth learning (K,)."""
    matrices = warps[objects.view]
    full_boxes = boxes.enclosing(warp_points(matrices, boxes.corners(objects.full_boxes)))
    xyxy = boxes.enclosing(warp_points(matrices, boxes.corners(objects.visible_boxes)))

    # After a rotation, a box around the corners is loose. A box around the polygon is tight.
    frame = np.array([0, 0, imgsz, imgsz])
    for row, parts in objects.polygons.items():
        parts = clip_polygons([warp_points(matrices[row], part) for part in parts], frame)
        xyxy[row] = boxes.enclosing(np.concatenate(parts)) if parts else 0
    xyxy = boxes.clip(xyxy, imgsz, imgsz)

    short_side, long_side = np.sort(boxes.sides(xyxy), axis=1).T
    is_sliver = (short_side < 2) | (long_side > 100 * short_side)
    is_mostly_gone = boxes.area(xyxy) < 0.1 * boxes.area(full_boxes)
    return xyxy, ~is_sliver & ~is_mostly_gone


def warp_points(matrices: Array, points: Array) -> Array:
    """Apply (..., 3, 3) perspective matrices to (..., P, 2) points."""
    moved = points @ matrices[..., :2].swapaxes(-1, -2) + matrices[..., None, :, 2]
    return moved[..., :2] / np.maximum(moved[..., 2:], 1e-6)


def clip_polygons(polygons: list[Array], window: Array) -> list[Array]:
    """Keep what lies inside the box `window` of each (P, 2) polygon (Sutherland-Hodgman)."""
    clipped = []
    for points in polygons:
        for edge, inward in enumerate((1, 1, -1, -1)):
            depth = inward * (points[:, edge % 2] - window[edge])  # positive inside
            is_inside = depth >= 0
            if is_inside.all():
                continue
            # Each vertex that is inside stays. Each side that crosses the edge adds a vertex.
            next_points = np.roll(points, -1, axis=0)
            next_depth = np.roll(depth, -1)
            crosses = is_inside != (next_depth >= 0)
            fraction = depth / np.where(crosses, depth - next_depth, 1)
            crossings = points + (next_points - points) * fraction[:, None]
            points = np.stack([points, crossings], axis=1)[np.stack([is_inside, crosses], axis=1)]
        if len(points):
            clipped.append(points)
    return clipped
