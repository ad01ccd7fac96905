"""Instance segmentation: a mask for each object, made from the image's prototypes."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Self

import cv2
import hotcoco
import numpy as np

from onelook.datasets.dataset import Dataset, Outline, Sample
from onelook.datasets.ground_truth import GroundTruth
from onelook.errors import require
from onelook.losses.settings import LossSettings
from onelook.models.spec import ModelSpec
from onelook.structures import boxes, masks
from onelook.structures.boxes import Array
from onelook.structures.candidates import Candidates
from onelook.structures.detections import Detections
from onelook.structures.letterbox import Letterbox
from onelook.structures.masks import Masks
from onelook.structures.matching import Overlaps
from onelook.tasks.detection import DetectionTask, Loss, first_problem

if TYPE_CHECKING:
    from onelook.augment.labels import Labels

GRID = 32  # a mask is learned at GRID x GRID points
MAX_MARGIN = 0.15  # of a box's side, by which that grid may reach beyond the box
FINENESS = 9  # pixels to one step of the grid, where a polygon is filled; odd, to have a middle


class SegmentationTask(DetectionTask):
    """`DetectionTask` describes each method."""

    name = "segment"
    geometry_name = Masks.name
    extra_outputs = 32  # a coefficient for each prototype
    has_prototypes = True
    loss_names = ("box", "class", "dfl", "mask")
    min_visible = 0.01  # a thin object may fill little of its box
    bytes_per_object = 600_000
    iou_type = "segm"
    similarity = "mask IoU"
    has_box_metrics = True

    @classmethod
    def of_dataset(cls, dataset: Dataset) -> Self:
        require(
            dataset.has_polygons,
            f"{dataset.root}: the task segment needs polygons or masks, and these labels have "
            f"only boxes.{first_problem(dataset)}",
        )
        return cls()

    # Training

    def with_head(self, spec: ModelSpec) -> ModelSpec:
        return replace(super().with_head(spec), prototype_width=spec.channels[2])

    def for_training(self, sample: Sample) -> Sample:
        return replace(sample, keypoints=None)

    def geometry_of(self, labels: "Labels") -> Masks:
        size = labels.size
        return Masks([masks.from_polygons(parts, size, size) for parts in labels.polygons])

    def geometry_targets(self, labels: "Labels", rng: "np.random.Generator") -> Sequence[Array]:
        """Lay a grid over each object, as `losses.masks.MaskTargets` describes.

        A predicted box may be larger than the true one, so the grid reaches beyond that. Its
        margins are random, which also moves its points from step to step.
        """
        count = len(labels.xyxy)
        margins = rng.uniform(0, MAX_MARGIN, (count, 4)) * np.tile(boxes.sides(labels.xyxy), 2)
        windows = boxes.clip(labels.xyxy + margins * (-1, -1, 1, 1), labels.size, labels.size)
        steps = (np.arange(GRID) + 0.5) / GRID
        unit_grid = np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2)
        points = windows[:, None, :2] + unit_grid * boxes.sides(windows)[:, None]

        is_inside = np.zeros((count, GRID * GRID), np.float32)
        weights = np.zeros_like(is_inside)
        for row, parts in enumerate(labels.polygons):
            if parts:
                is_inside[row] = _fill_grid(parts, windows[row]).ravel()
                weights[row] = 1 / GRID**2
        return points, is_inside, weights

    def make_loss(self, spec: ModelSpec, settings: LossSettings) -> Loss:
        from onelook.losses.masks import MaskLoss

        return MaskLoss(spec, settings)

    # Prediction

    def decode_geometry(
        self, xyxy: Array, candidates: Candidates, anchors: Array, letterbox: Letterbox
    ) -> tuple[Array, Masks]:
        assert candidates.extras is not None and candidates.prototypes is not None
        decoder = MaskDecoder(candidates.prototypes, letterbox)
        # In evaluation an anchor may be kept for several classes. It has one mask.
        boxes_by_anchor = dict(zip(anchors.tolist(), xyxy.tolist(), strict=True))
        by_anchor = {
            anchor: decoder.decode(candidates.extras[anchor], box)
            for anchor, box in boxes_by_anchor.items()
        }
        found = [by_anchor[anchor] for anchor in anchors.tolist()]
        has_pixels = np.array([len(mask) > 0 for mask in found], bool)
        return xyxy * has_pixels[:, None], Masks(found)

    # Evaluation

    def ground_truth(self, sample: Sample) -> GroundTruth:
        """Fill the polygons. A label that has none is filled as its box."""
        truth = GroundTruth.of(sample)
        crowd_outlines = sample.crowd_polygons or ((),) * len(sample.crowd_xyxy)
        outlines: list[Outline] = [*sample.outlines, *crowd_outlines]
        filled = [
            masks.from_polygons(parts or [corners], sample.width, sample.height)
            for parts, corners in zip(outlines, boxes.corners(truth.xyxy), strict=True)
        ]
        lacks_mask = np.array([not parts for parts in outlines], bool)
        areas = truth.areas
        if sample.areas is None:
            areas = np.array([masks.area(mask) for mask in filled], float)
        return replace(truth, areas=areas, lacks_geometry=lacks_mask, geometry=Masks(filled))

    def overlapping(self, found: Detections, truth: GroundTruth, least: float) -> Overlaps:
        assert isinstance(found.geometry, Masks) and isinstance(truth.geometry, Masks)
        ious = hotcoco.mask.iou(
            found.geometry.to_rles(found.width, found.height),
            truth.geometry.to_rles(found.width, found.height),
            [False] * len(truth),
        )
        return Overlaps.of_matrix(np.reshape(ious, (len(found), len(truth))), least)


def _fill_grid(parts: Sequence[Array], window: Array) -> Array:
    """Tell which points of a grid over the box `window` lie in the polygons: (GRID, GRID)."""
    side = GRID * FINENESS
    canvas = np.zeros((side, side), np.uint8)
    for part in parts:
        # OpenCV counts from pixel centres, here in sixteenths of a pixel.
        points = ((part - window[:2]) / boxes.sides(window) * side - 0.5) * 16
        cv2.fillPoly(canvas, [points.round().astype(np.int32)], (1,), shift=4)
    return canvas[FINENESS // 2 :: FINENESS, FINENESS // 2 :: FINENESS]


class MaskDecoder:
    """Makes one image's masks, at its own resolution.

    A mask is the pixels in the object's box where its logits, read bilinearly, are positive. Down a
    column of pixels, those logits run straight from one row of cells to the next. So it is enough
    to find where each such line crosses zero, and no pixel is ever visited.
    """

    def __init__(self, prototypes: Array, letterbox: Letterbox) -> None:
        self._prototypes = prototypes  # (E, rows, columns)
        stride = letterbox.padded[0] / prototypes.shape[2]
        # The centre of the pixel (x, y) lies at (x, y) * scale + shift, counted from cell centres.
        scale = 1 / (letterbox.zoom.astype(float) * stride)
        shift = scale / 2 + np.array(letterbox.offset) / stride - 0.5
        self._x_scale, self._y_scale = scale.tolist()
        self._x_shift, self._y_shift = shift.tolist()

    def decode(self, coefficients: Array, box: Sequence[float]) -> Array:
        x1, y1, x2, y2 = map(math.ceil, box)
        if x1 >= x2 or y1 >= y2:
            return masks.EMPTY
        _, rows, columns = self._prototypes.shape
        cell_x = (np.arange(x1, x2) * self._x_scale + self._x_shift).clip(0, columns - 1)
        left = int(cell_x[0])
        right = int(cell_x[-1]) + 2
        top = min(max(int(y1 * self._y_scale + self._y_shift), 0), rows - 1)
        bottom = int((y2 - 1) * self._y_scale + self._y_shift) + 2
        window = self._prototypes[:, top:bottom, left:right]
        by_cell = np.einsum("e,eyx->yx", coefficients, window).T

        # The logits for each column of pixels, at each row of cells.
        before = cell_x.astype(int) - left
        after = np.minimum(before + 1, len(by_cell) - 1)
        fraction = (cell_x % 1).astype(np.float32)[:, None]
        logits = by_cell[before] * (1 - fraction) + by_cell[after] * fraction

        # A mask is off above the first row and below the last, so each column switches in pairs.
        num_rows = logits.shape[1]
        is_on = np.zeros((len(logits), num_rows + 2), bool)
        is_on[:, 1:-1] = logits > 0
        column, row = np.divmod(np.flatnonzero(is_on[:, 1:] != is_on[:, :-1]), num_rows + 1)
        above = logits[column, np.maximum(row - 1, 0)]
        below = logits[column, np.minimum(row, num_rows - 1)]
        cell_y = top + row - 1 + above / np.where(above == below, 1, above - below)
        edges = np.ceil((cell_y - self._y_shift) / self._y_scale)
        edges[row == 0] = y1
        edges[row == num_rows] = y2
        return masks.from_edges(x1 + column, edges.clip(y1, y2))
