"""What a detector found in one image."""

import io
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from onelook.errors import InputError, needs_extra
from onelook.io.images import read_image
from onelook.structures.boxes import Array, to_centres, to_xywh

if TYPE_CHECKING:
    import supervision


@dataclass(frozen=True, slots=True, eq=False)
class Detections:
    """N objects, from the highest score down. Index it like an array: `found[found.scores > 0.5]`."""

    xyxy: Array  # (N, 4) float32, in pixels of the upright image
    scores: Array  # (N,) float32
    class_ids: Array  # (N,) int64, into `names`
    names: tuple[str, ...] = field(repr=False)  # all of the model's classes
    width: int
    height: int
    source: str | None = None  # the file or stream, if there was one
    frame: int = 0
    time: Fraction | None = None  # seconds, on a video's own clock
    track_ids: Array | None = None  # (N,) int64, when tracking
    pixels: Array | Path | None = field(
        default=None, repr=False
    )  # a file is read again when it is needed

    def __post_init__(self) -> None:
        count = len(self.scores)
        lengths = (len(self.class_ids), count if self.track_ids is None else len(self.track_ids))
        if self.xyxy.shape != (count, 4) or lengths != (count, count):
            raise ValueError("xyxy must be (N, 4), and scores, class_ids and track_ids (N,)")

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: Any) -> "Detections":
        rows = np.atleast_1d(np.arange(len(self))[index])
        track_ids = None if self.track_ids is None else self.track_ids[rows]
        return replace(
            self,
            xyxy=self.xyxy[rows],
            scores=self.scores[rows],
            class_ids=self.class_ids[rows],
            track_ids=track_ids,
        )

    @property
    def class_names(self) -> list[str]:
        return [self.names[class_id] for class_id in self.class_ids.tolist()]

    @property
    def image(self) -> Array:
        """(H, W, 3) uint8 RGB."""
        if self.pixels is None:
            raise InputError("These detections do not come with an image.")
        return read_image(self.pixels) if isinstance(self.pixels, Path) else self.pixels

    def draw(self) -> Array:
        """The image with its boxes, as a new RGB array."""
        from onelook.structures.drawing import draw_boxes

        details = [f"{score:.2f}" for score in self.scores.tolist()]
        if self.track_ids is not None:
            details = [
                f"#{track} {score}"
                for track, score in zip(self.track_ids.tolist(), details, strict=True)
            ]
        return draw_boxes(self.image, self.xyxy, self.class_ids, self.names, details)

    def crops(self) -> list[Array]:
        image = self.image
        low = np.minimum(np.floor(self.xyxy[:, :2]), (self.width - 1, self.height - 1)).astype(int)
        high = np.maximum(np.ceil(self.xyxy[:, 2:]), low + 1).astype(int)
        return [image[y1:y2, x1:x2].copy() for (x1, y1), (x2, y2) in zip(low, high, strict=True)]

    def to_dict(self) -> dict[str, Any]:
        """A line of `predict --json`."""
        xyxy = self.xyxy.astype(float).round(2).tolist()
        rows = [
            {
                "class_id": class_id,
                "name": self.names[class_id],
                "score": round(score, 5),
                "xyxy": box,
            }
            for class_id, score, box in zip(
                self.class_ids.tolist(), self.scores.tolist(), xyxy, strict=True
            )
        ]
        if self.track_ids is not None:
            rows = [
                {**row, "track_id": track}
                for row, track in zip(rows, self.track_ids.tolist(), strict=True)
            ]
        where = {
            "source": self.source,
            "frame": self.frame,
            "width": self.width,
            "height": self.height,
        }
        return {**where, "detections": rows}

    def to_coco(
        self, image_id: int | str, category_ids: list[int] | None = None
    ) -> list[dict[str, Any]]:
        """Entries of a COCO results file. `category_ids` gives each class's id, if that is not its index."""
        categories = (
            self.class_ids if category_ids is None else np.array(category_ids)[self.class_ids]
        )
        columns = (
            categories.tolist(),
            to_xywh(self.xyxy.astype(float)).tolist(),
            self.scores.tolist(),
        )
        return [
            {"image_id": image_id, "category_id": category, "bbox": box, "score": score}
            for category, box, score in zip(*columns, strict=True)
        ]

    def to_yolo(self) -> str:
        """The text of a YOLO label file."""
        rows = zip(
            self.class_ids.tolist(),
            to_centres(self.xyxy) / ([self.width, self.height] * 2),
            strict=True,
        )
        return "".join(
            f"{class_id} {' '.join(f'{value:.6f}' for value in box)}\n" for class_id, box in rows
        )

    def to_supervision(self) -> "supervision.Detections":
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
        """A notebook shows the drawn image."""
        if self.pixels is None:
            return None
        picture, buffer = Image.fromarray(self.draw()), io.BytesIO()
        picture.thumbnail((1280, 1280))
        picture.save(buffer, "JPEG", quality=90)
        return buffer.getvalue()
