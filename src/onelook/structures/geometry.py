"""What a task knows of objects beyond their boxes: masks, keypoints or rotated boxes."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, Self

from onelook.structures.boxes import Array


class Figure(NamedTuple):
    """One object's geometry as plain lines and dots, for pictures."""

    frame: Array | None = None  # (4, 2) corners, which are drawn in place of the upright box
    rings: Sequence[Array] = ()  # each (P, 2); they are filled, and a ring within a ring is a hole
    points: Sequence[Sequence[float]] = ()  # each x and y
    lines: Sequence[Sequence[float]] = ()  # each x1, y1, x2 and y2


class Geometry(Protocol):
    """The geometry of N objects in one image, in that image's pixels."""

    name: ClassVar[str]  # its key in JSON, and its column in CSV

    def __len__(self) -> int: ...

    def __getitem__(self, rows: Array) -> Self:
        """Take the objects at these indices."""

    def followed_by(self, others: Sequence[Self]) -> Self:
        """Join these objects and the others' in one list."""

    def moved(self, x: int, y: int) -> Self:
        """Shift every object to the right and down."""

    def united(self) -> Self:
        """Make one object of these, which are its parts as several tiles saw them."""

    def figures(self) -> list[Figure]:
        """Describe how to draw each object."""

    def to_json(self) -> list[Any]:
        """Give each object's value under `name`."""

    def to_coco(self, width: int, height: int) -> list[dict[str, Any]]:
        """Give the keys that each object adds to a COCO annotation or result."""

    def to_yolo(self, xyxy: Array, width: int, height: int) -> list[Array]:
        """Give the numbers that follow the class in each object's row of a YOLO label file."""
