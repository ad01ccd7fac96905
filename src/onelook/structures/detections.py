"""What a detector found in one image."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from onelook.errors import InputError, needs_extra
from onelook.structures.boxes import Array, to_centres, to_xywh

if TYPE_CHECKING:
    import supervision

# (H, W, 3) uint8 RGB pixels, or a function that decodes them when they are needed.
Picture = Array | Callable[[], Array]
Index = int | np.integer[Any] | slice | Sequence[int] | Sequence[bool] | Array

NOTEBOOK_SIZE = (1280, 1280)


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

    def __post_init__(self) -> None:
        count = len(self.scores)
        track_ids_fit = self.track_ids is None or len(self.track_ids) == count
        if self.xyxy.shape != (count, 4) or len(self.class_ids) != count or not track_ids_fit:
            raise ValueError("xyxy must be (N, 4), and scores, class_ids and track_ids (N,)")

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
        )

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
        """Draw the boxes on a copy of the image."""
        from onelook.structures.drawing import draw_boxes

        details = [f"{score:.2f}" for score in self.scores.tolist()]
        if self.track_ids is not None:
            for row, track_id in enumerate(self.track_ids.tolist()):
                details[row] = f"#{track_id} {details[row]}"
        return draw_boxes(self.image, self.xyxy, self.class_ids, self.names, details)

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
        return [
            {"image_id": image_id, "category_id": category, "bbox": box, "score": score}
            for category, box, score in zip(categories, boxes, self.scores.tolist(), strict=True)
        ]

    def to_yolo(self) -> str:
        """Return the text of a YOLO label file."""
        boxes = to_centres(self.xyxy) / [self.width, self.height, self.width, self.height]
        return "".join(
            f"{class_id} {x:.6f} {y:.6f} {width:.6f} {height:.6f}\n"
            for class_id, (x, y, width, height) in zip(self.class_ids.tolist(), boxes, strict=True)
        )

    def to_supervision(self) -> "supervision.Detections":
        """Convert to the result type of the supervision library."""
        with needs_extra("supervision", "to_supervision"):
            import supervision

        return supervision.Detections(
            xyxy=self.xyxy,
            confidence=self.scores,
            class_id=self.class_ids,
            tracker_id=self.track_ids,
            data={"class_name": np.array(self.class_names, str)},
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
