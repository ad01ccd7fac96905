"""Make objects of the separate shapes in which some tools draw their parts and keypoints."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from onelook.datasets.builder import DatasetBuilder
from onelook.datasets.labels import Label, with_outline


class Point(NamedTuple):
    keypoint: str
    x: float
    y: float
    visibility: int
    name: str  # how a message points at it


class ShapeGroups:
    """One image's shapes. A `group` is the id that a tool gives related shapes, or None."""

    def __init__(self) -> None:
        self._labels: list[Label] = []
        self._members: dict[object, list[int]] = {}  # group -> indices into the labels
        self._points: list[tuple[Point, object]] = []

    def add(self, label: Label, group: object) -> None:
        """Add an object. Outlines of one class and group are the parts of one object."""
        members = [] if group is None else self._members.setdefault(group, [])
        for index in members:
            earlier = self._labels[index]
            if earlier.class_id == label.class_id and earlier.polygons and label.polygons:
                self._labels[index] = with_outline(earlier, *earlier.polygons, *label.polygons)
                return
        members.append(len(self._labels))
        self._labels.append(label)

    def has_object(self, group: object) -> bool:
        return group in self._members

    def add_point(self, point: Point, group: object) -> None:
        self._points.append((point, group))

    def labels(self, builder: DatasetBuilder, source: Path) -> list[Label]:
        """Give each point to its object, and return the objects."""
        points_of: dict[int, dict[str, Point]] = {}
        for point, group in self._points:
            members = self._members.get(group, [])
            owner = members[0] if len(members) == 1 else self._smallest_around(point, members)
            if owner is None:
                builder.report(source, None, f"{point.name} belongs to no object, and is left out.")
            elif points_of.setdefault(owner, {}).setdefault(point.keypoint, point) is not point:
                message = f"{point.name} is its object's second of that name, and is left out."
                builder.report(source, None, message)

        labels = list(self._labels)
        for owner, points in points_of.items():
            ids = builder.keypoints.register(list(points), source)
            values = np.array([(point.x, point.y, point.visibility) for point in points.values()])
            labels[owner] = labels[owner]._replace(keypoints=builder.keypoints.arrange(ids, values))
        return labels

    def _smallest_around(self, point: Point, members: Sequence[int]) -> int | None:
        """Find the smallest object that holds a point: among `members`, or else among all."""
        areas = {}
        for index in members or range(len(self._labels)):
            x1, y1, x2, y2 = self._labels[index].xyxy
            if x1 <= point.x <= x2 and y1 <= point.y <= y2:
                areas[index] = (x2 - x1) * (y2 - y1)
        return min(areas, key=areas.__getitem__, default=None)
