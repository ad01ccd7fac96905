"""Fitting an image to the network's input, and taking boxes back."""

from dataclasses import dataclass

import cv2
import numpy as np

from onelook.structures.boxes import Array, clip

GREY = 114
MAX_STRIDE = 32


def fitted_size(width: int, height: int, imgsz: int) -> tuple[int, int]:
    """The (width, height) whose long side is `imgsz`."""
    scale = imgsz / max(width, height)
    return max(1, round(width * scale)), max(1, round(height * scale))


def resize(image: Array, size: tuple[int, int]) -> Array:
    """Bilinear and without antialiasing, which is what YOLOv8 weights are trained on."""
    return (
        image
        if image.shape[1::-1] == size
        else cv2.resize(image, size, interpolation=cv2.INTER_LINEAR)
    )


def round_up(size: float, multiple: int = MAX_STRIDE) -> int:
    return -int(-size // multiple) * multiple


@dataclass(frozen=True, slots=True)
class Letterbox:
    """Where an image lies in the network's input. Every pair is (width, height)."""

    original: tuple[int, int]
    fitted: tuple[int, int]
    padded: tuple[int, int]

    @classmethod
    def plan(
        cls, width: int, height: int, imgsz: int, fixed: tuple[int, int] | None = None
    ) -> "Letterbox":
        """Pads to the next multiple of 32, or to `fixed` for an exported model that takes one shape only."""
        if fixed:
            imgsz = int(min(fixed[0] / width, fixed[1] / height) * max(width, height) + 1e-6)
        fitted = fitted_size(width, height, imgsz)
        return cls((width, height), fitted, fixed or (round_up(fitted[0]), round_up(fitted[1])))

    @property
    def offset(self) -> tuple[int, int]:
        return (self.padded[0] - self.fitted[0]) // 2, (self.padded[1] - self.fitted[1]) // 2

    def apply(self, image: Array) -> Array:
        left, top = self.offset
        right, bottom = (
            self.padded[0] - self.fitted[0] - left,
            self.padded[1] - self.fitted[1] - top,
        )
        fitted = resize(image, self.fitted)
        return cv2.copyMakeBorder(
            fitted, top, bottom, left, right, cv2.BORDER_CONSTANT, value=(GREY,) * 3
        )

    def restore(self, xyxy: Array) -> Array:
        """(N, 4) boxes in input pixels -> in the original image's pixels, clipped to it."""
        scale = np.array(
            [self.original[0] / self.fitted[0], self.original[1] / self.fitted[1]] * 2, np.float32
        )
        return clip((xyxy - np.array(self.offset * 2, np.float32)) * scale, *self.original)
