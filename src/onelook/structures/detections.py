"""What a detector found in one image."""

import io
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from onelook.errors import InputError, needs_extra, require
from onelook.options import PathLike
from onelook.structures.boxes import Array, to_centres, to_xywh
from onelook.structures.geometry import Figure, Geometry
from onelook.structures.keypoints import Keypoints
from onelook.structures.masks import Masks
from onelook.structures.rotated_boxes import RotatedBoxes

if TYPE_CHECKING:
    import supervision

# (H, W, 3) uint8 RGB pixels, or a function that decodes them when they are needed.
Picture = Array | Callable[[], Array]
Index = int | np.integer[Any] | slice | Sequence[int] | Sequence[bool] | Array

NOTEBOOK_SIZE = (1280, 1280)
SAVED_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp")


@dataclass(frozen=True, slots=True, eq=False)
class Detections:
    """N objects, from the highest score down.

    Index it like an array: `found[found.scores > 0.5]`.
    """

    xyxy: Array  # (N, 4) float32, in pixels of the upright image
    scores: Array  # (N,) float32
    class_ids: Array  # (N,) int64, into `names`
    names: tuple[str, ...] = field(repr=False)  # all of the model's classes
    width: int
    height: int
    source: str | None = None  # the file or stream, if there was one
    frame: int = 0  # the number of a video's frame or of a file's page
    time: Fraction | None = None  # seconds, on a video's own clock
    track_ids: Array | None = None  # (N,) int64, when tracking
    pixels: Picture | None = field(default=None, repr=False)
    geometry: Geometry | None = field(default=None, repr=False)  # masks, keypoints or rotated boxes

    def __post_init__(self) -> None:
        count = len(self.scores)
        columns = (self.class_ids, self.track_ids, self.geometry)
        lengths_fit = all(column is None or len(column) == count for column in columns)
        if self.xyxy.shape != (count, 4) or not lengths_fit:
            raise ValueError("xyxy must be (N, 4), and the other values of the objects N long")

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: Index) -> "Detections":
        rows = np.atleast_1d(np.arange(len(self))[index])
        return replace(
            self,
            xyxy=self.xyxy[rows],
            scores=self.scores[rows],
            class_ids=self.class_ids[rows],
            track_ids=None if self.track_ids is None else self.track_ids[rows],
            geometry=None if self.geometry is None else self.geometry[rows],
        )

    @property
    def masks(self) -> Array | None:
        """(N, height, width) bool, from a segmentation model. Each access paints them anew."""
        if isinstance(self.geometry, Masks):
            return self.geometry.to_array(self.width, self.height)
        return None

    @property
    def polygons(self) -> list[list[Array]] | None:
        """Each mask's outline: a (P, 2) polygon for each of its parts, with seams to its holes."""
        return self.geometry.to_polygons() if isinstance(self.geometry, Masks) else None

    @property
    def keypoints(self) -> Array | None:
        """(N, K, 3) x, y and score, from a pose model."""
        return self.geometry.points if isinstance(self.geometry, Keypoints) else None

    @property
    def corners(self) -> Array | None:
        """(N, 4, 2) from a model of rotated boxes. They may lie outside the image."""
        return self.geometry.corners if isinstance(self.geometry, RotatedBoxes) else None

    @property
    def class_names(self) -> list[str]:
        """The name of each object's class."""
        return [self.names[class_id] for class_id in self.class_ids.tolist()]

    @property
    def image(self) -> Array:
        """The picture that the objects were found in, as (H, W, 3) uint8 RGB."""
        if self.pixels is None:
            raise InputError("These detections do not come with an image.")
        return self.pixels() if callable(self.pixels) else self.pixels

    def draw(self) -> Array:
        """Draw the objects on a copy of the image."""
        from onelook.structures.drawing import draw_objects

        details = [f"{score:.2f}" for score in self.scores.tolist()]
        if self.track_ids is not None:
            for row, track_id in enumerate(self.track_ids.tolist()):
                details[row] = f"#{track_id} {details[row]}"
        figures = self.geometry.figures() if self.geometry else [Figure()] * len(self)
        return draw_objects(self.image, self.xyxy, figures, self.class_ids, self.names, details)

    def save(self, path: PathLike) -> None:
        """Save the drawn image, in the format that the suffix names, over any earlier one."""
        path = Path(path).expanduser()
        is_source = (
            self.source
            and os.path.exists(self.source)
            and path.exists()
            and path.samefile(self.source)
        )
        require(not is_source, f"{path}: this is the image itself. Choose another name.")
        require(
            path.suffix.lower() in SAVED_SUFFIXES,
            f"{path}: the name must end in one of {', '.join(SAVED_SUFFIXES)}.",
        )
        drawn = Image.fromarray(self.draw())
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            drawn.save(path, quality=90)
        except OSError as error:
            raise InputError(f"{path}: cannot write it ({error.strerror or error}).") from error

    def crops(self) -> list[Array]:
        """Cut each object out of the image. A crop is a copy, of at least one pixel."""
        image = self.image
        last_pixel = (self.width - 1, self.height - 1)
        starts = np.clip(np.floor(self.xyxy[:, :2]), 0, last_pixel).astype(int)
        stops = np.maximum(np.ceil(self.xyxy[:, 2:]), starts + 1).astype(int)
        return [image[y1:y2, x1:x2].copy() for x1, y1, x2, y2 in np.hstack([starts, stops])]

    def to_dict(self) -> dict[str, Any]:
        """Return what `predict --json` prints for this image."""
        boxes = self.xyxy.astype(float).round(2).tolist()
        objects = [
            {
                "class_id": class_id,
                "name": self.names[class_id],
                "score": round(score, 5),
                "xyxy": box,
            }
            for class_id, score, box in zip(
                self.class_ids.tolist(), self.scores.tolist(), boxes, strict=True
            )
        ]
        if self.geometry:
            for entry, value in zip(objects, self.geometry.to_json(), strict=True):
                entry[self.geometry.name] = value
        if self.track_ids is not None:
            for entry, track_id in zip(objects, self.track_ids.tolist(), strict=True):
                entry["track_id"] = track_id
        return {
            "source": self.source,
            "frame": self.frame,
            "width": self.width,
            "height": self.height,
            "detections": objects,
        }

    def to_coco(
        self, image_id: int | str, category_ids: list[int] | None = None
    ) -> list[dict[str, Any]]:
        """Return entries of a COCO results file.

        `category_ids` gives each class's id, if that is not its index.
        """
        categories = self.class_ids.tolist()
        if category_ids is not None:
            categories = np.array(category_ids)[self.class_ids].tolist()
        boxes = to_xywh(self.xyxy.astype(float)).tolist()
        entries = [
            {"image_id": image_id, "category_id": category, "bbox": box, "score": score}
            for category, box, score in zip(categories, boxes, self.scores.tolist(), strict=True)
        ]
        if self.geometry:
            additions = self.geometry.to_coco(self.width, self.height)
            entries = [entry | added for entry, added in zip(entries, additions, strict=True)]
        return entries

    def to_yolo(self) -> str:
        """Return the text of a YOLO label file."""
        if self.geometry:
            rows = self.geometry.to_yolo(self.xyxy, self.width, self.height)
        else:
            rows = list(to_centres(self.xyxy) / [self.width, self.height, self.width, self.height])
        lines = []
        for class_id, row in zip(self.class_ids.tolist(), rows, strict=True):
            numbers = " ".join(f"{number:.6f}" for number in row.tolist())
            lines.append(f"{class_id} {numbers}\n")
        return "".join(lines)

    def to_supervision(self) -> "supervision.Detections":
        """Convert to the result type of the supervision library."""
        with needs_extra("supervision", "to_supervision"):
            import supervision

        data = {
            "class_name": np.array(self.class_names, str),
            "xyxyxyxy": self.corners,  # its name for them
            "keypoints": self.keypoints,
        }
        return supervision.Detections(
            xyxy=self.xyxy,
            mask=self.masks,
            confidence=self.scores,
            class_id=self.class_ids,
            tracker_id=self.track_ids,
            data={key: value for key, value in data.items() if value is not None},
        )

    def _repr_jpeg_(self) -> bytes | None:
        """Let a notebook show the drawn image."""
        if self.pixels is None:
            return None
        drawn = Image.fromarray(self.draw())
        drawn.thumbnail(NOTEBOOK_SIZE)
        buffer = io.BytesIO()
        drawn.save(buffer, "JPEG", quality=90)
        return buffer.getvalue()
