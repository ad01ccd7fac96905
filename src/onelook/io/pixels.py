"""Any array of pixels as upright 8-bit RGB."""

import cv2
import numpy as np

from onelook.errors import require
from onelook.structures.boxes import Array

Turn = tuple[
    int, int, int
]  # whether to swap the axes, then mirror left-right, then mirror top-bottom


def turn_upright(pixels: Array, turn: Turn) -> Array:
    swap, mirror_x, mirror_y = turn
    if swap:
        pixels = cv2.transpose(pixels)
    if mirror_x or mirror_y:
        pixels = cv2.flip(pixels, -1 if mirror_x and mirror_y else int(mirror_x))
    return pixels


def from_array(pixels: Array) -> Array:
    """Grey, RGB or RGBA of any depth -> (H, W, 3) uint8. What is transparent becomes white."""
    require(
        pixels.size
        and pixels.dtype.kind in "buif"
        and (pixels.ndim == 2 or pixels.shape[2:] in ((1,), (3,), (4,))),
        f"An image array has the shape (height, width) or (height, width, 1, 3 or 4), not {pixels.shape}.",
    )
    pixels = np.atleast_3d(pixels)
    colour = _to_8_bits(pixels[..., :3])
    if pixels.shape[2] == 1:
        return cv2.cvtColor(colour, cv2.COLOR_GRAY2RGB)
    if pixels.shape[2] == 4:
        alpha = pixels[..., 3:]
        if alpha.min() < alpha.max():  # a constant fourth channel is padding
            opacity = alpha.astype(np.float32) / alpha.max()
            colour = (colour * opacity + 255.5 * (1 - opacity)).astype(np.uint8)
    return np.ascontiguousarray(colour)


def _to_8_bits(pixels: Array) -> Array:
    """Cameras store 10, 12 or 14 bits in 16, so the range is the smallest usual one that holds the values."""
    if pixels.dtype == np.uint8:
        return pixels
    values = np.nan_to_num(pixels.astype(np.float32), posinf=0, neginf=0)
    low, high = float(values.min()), float(values.max())
    white = next((top for top in (1, 255, 1023, 4095, 16383, 65535) if high <= top), high)
    if high > low and (
        low < 0 or (white > 255 and high - low < white / 8)
    ):  # thermal and depth: a narrow band
        values, white = values - low, high - low
    return (values * (255 / white)).round().clip(0, 255).astype(np.uint8)
