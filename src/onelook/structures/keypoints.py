"""The keypoints of objects, and their similarity."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from onelook.structures.boxes import Array, to_centres
from onelook.structures.geometry import Figure
from onelook.structures.skeleton import Skeleton

MIN_SCORE = 0.5  # a predicted keypoint at or under this is not drawn, and is saved as not labelled
VISIBLE = 2  # as a label's visibility; 1 is hidden, and 0 not labelled


def oks(found: Array, truth: Array, areas: Array, sigmas: Sequence[float]) -> Array:
    """Compute the object keypoint similarity of every pair: (N, K, 3), (G, K, 3) -> (N, G).

    It is the mean of a Gaussian of the distance, over the true object's labelled keypoints. The
    Gaussian's width grows with that object's area, in (G,) `areas`, and the keypoint's sigma.
    """
    similarity = np.zeros((len(found), len(truth)))
    for index, (points, area) in enumerate(zip(truth, areas, strict=True)):
        is_labelled = points[:, 2] > 0
        if is_labelled.any():
            squared_distances = np.square(found[..., :2] - points[:, :2]).sum(axis=2)
            closeness = np.exp(-squared_distances / (8 * np.square(sigmas) * area))
            similarity[:, index] = closeness[:, is_labelled].mean(axis=1)
    return similarity


@dataclass(frozen=True, slots=True, eq=False)
class Keypoints:
    """The keypoints of N objects. `Geometry` describes the methods."""

    name: ClassVar[str] = "keypoints"

    points: Array  # (N, K, 3) float32: x, y, and a score or a label's visibility
    skeleton: Skeleton

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, rows: Array) -> Self:
        return replace(self, points=self.points[rows])

    def followed_by(self, others: Sequence[Self]) -> Self:
        return replace(self, points=np.concatenate([part.points for part in (self, *others)]))

    def moved(self, x: int, y: int) -> Self:
        return replace(self, points=self.points + np.array([x, y, 0], np.float32))

    def united(self) -> Self:
        surest_part = self.points[..., 2].argmax(axis=0)  # (K,)
        points = self.points[surest_part, np.arange(len(self.skeleton))]
        return replace(self, points=points[None])

    def figures(self) -> list[Figure]:
        edges = self.skeleton.drawn_edges()
        figures = []
        for points in self.points.tolist():
            shown = {index: (x, y) for index, (x, y, sure) in enumerate(points) if sure > MIN_SCORE}
            lines = [(*shown[a], *shown[b]) for a, b in edges if a in shown and b in shown]
            figures.append(Figure(points=list(shown.values()), lines=lines))
        return figures

    def to_json(self) -> list[Any]:
        points = self.points.astype(float)
        return np.concatenate([points[..., :2].round(2), points[..., 2:].round(5)], axis=2).tolist()

    def to_coco(self, width: int, height: int) -> list[dict[str, Any]]:
        return [
            {"keypoints": points.ravel().tolist(), "num_keypoints": int((points[:, 2] > 0).sum())}
            for points in self.points
        ]

    def to_yolo(self, xyxy: Array, width: int, height: int) -> list[Array]:
        boxes = to_centres(xyxy) / (width, height, width, height)
        points = self.points / (width, height, 1)
        points[..., 2] = VISIBLE * (points[..., 2] > MIN_SCORE)
        return [np.append(box, own) for box, own in zip(boxes, points, strict=True)]
