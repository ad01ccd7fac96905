"""Scale and pad an image to the network's input, and map boxes back to the image."""

from dataclasses import dataclass

import cv2
import numpy as np

from onelook.structures.boxes import Array, clip

GREY = 114  # of the padding, in each channel


def fitted_size(width: int, height: int, imgsz: int) -> tuple[int, int]:
    """Scale a (width, height) so that its long side is `imgsz`."""
    scale = imgsz / max(width, height)
    return max(1, round(width * scale)), max(1, round(height * scale))


def resize(image: Array, size: tuple[int, int]) -> Array:
    """Resize an image to a (width, height). One that has this size is returned as it is.

    This is bilinear and without antialiasing, which is what YOLOv8 weights are trained on.
    """
    height, width = image.shape[:2]
    if (width, height) == size:
        return image
    return cv2.resize(image, size, interpolation=cv2.INTER_LINEAR)


def round_up(size: float, multiple: int) -> int:
    """Round `size` up to a multiple."""
    return -int(-size // multiple) * multiple


@dataclass(frozen=True, slots=True)
class Letterbox:
    """Where an image lies in the network's input. Every size is (width, height)."""

    original: tuple[int, int]
    fitted: tuple[int, int]  # after scaling
    padded: tuple[int, int]  # of the input

    @classmethod
    def plan(
        cls, width: int, height: int, imgsz: int, stride: int, fixed: tuple[int, int] | None = None
    ) -> "Letterbox":
        """Scale the long side to `imgsz`, and pad both sides to the next multiple of `stride`.

        An export may take one size only. Given that size as `fixed`, the image is made to fit it.
        """
        if fixed:
            scale = min(fixed[0] / width, fixed[1] / height)
            long_side = int(scale * max(width, height) + 1e-6)
            return cls((width, height), fitted_size(width, height, long_side), fixed)
        fitted = fitted_size(width, height, imgsz)
        padded = round_up(fitted[0], stride), round_up(fitted[1], stride)
        return cls((width, height), fitted, padded)

    @property
    def offset(self) -> tuple[int, int]:
        """The padding on the left and at the top. An odd pixel goes to the right or the bottom."""
        left = (self.padded[0] - self.fitted[0]) // 2
        top = (self.padded[1] - self.fitted[1]) // 2
        return left, top

    def apply(self, image: Array) -> Array:
        """Scale and pad an (H, W, 3) image, into a new array."""
        left, top = self.offset
        right = self.padded[0] - self.fitted[0] - left
        bottom = self.padded[1] - self.fitted[1] - top
        scaled = resize(image, self.fitted)
        return cv2.copyMakeBorder(
            scaled, top, bottom, left, right, cv2.BORDER_CONSTANT, value=(GREY, GREY, GREY)
        )

    @property
    def zoom(self) -> Array:
        """(2,) the original image's pixels to one of the input's, in x and in y."""
        return np.divide(self.original, self.fitted).astype(np.float32)

    def restore_points(self, points: Array) -> Array:
        """Map (..., 2) points from the input's pixels to the original image's."""
        return (points - np.array(self.offset, np.float32)) * self.zoom

    def restore(self, xyxy: Array) -> Array:
        """Map (N, 4) boxes from the input's pixels to the original image's, and clip them to it."""
        restored = self.restore_points(xyxy.reshape(-1, 2, 2))
        return clip(restored.reshape(-1, 4), *self.original)
