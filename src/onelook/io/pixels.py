"""Convert any array of pixels to upright 8-bit RGB."""

from typing import NamedTuple

import cv2
import numpy as np

from onelook.errors import InputError
from onelook.structures.boxes import Array

# Cameras store 10, 12 or 14 bits in 16, so the type of an array does not say what is white.
WHITE_LEVELS = (1, 255, 1023, 4095, 16383, 65535)
# Sharpening and resampling push floats past white. White level -> the most that still counts as it.
FLOAT_OVERSHOOT = {1: 2, 255: 320}
OUTLIER_SHARE = 1e-4


class Turn(NamedTuple):
    """The steps that make stored pixels upright, in the order in which they are applied."""

    transpose: bool = False
    mirror_x: bool = False
    mirror_y: bool = False


def turn_upright(pixels: Array, turn: Turn) -> Array:
    """Apply `turn` to an (H, W) or (H, W, C) array."""
    transpose, mirror_x, mirror_y = turn
    if transpose:
        pixels = cv2.transpose(pixels)
    if mirror_x and mirror_y:
        return cv2.flip(pixels, -1)
    if mirror_x:
        return cv2.flip(pixels, 1)
    if mirror_y:
        return cv2.flip(pixels, 0)
    return pixels


def from_array(pixels: Array) -> Array:
    """Convert grey, RGB or RGBA of any depth to (H, W, 3) uint8. Transparency becomes white."""
    has_image_shape = pixels.ndim == 2 or pixels.shape[2:] in ((1,), (3,), (4,))
    if not (pixels.size and has_image_shape and pixels.dtype.kind in "buif"):
        raise InputError(
            "An image array holds numbers in the shape (height, width) or "
            f"(height, width, 1, 3 or 4), not {pixels.dtype} in {pixels.shape}."
        )
    pixels = np.atleast_3d(pixels)
    channels = pixels.shape[2]
    colour = _to_8_bits(pixels[..., :3])
    if channels == 1:
        return cv2.cvtColor(colour, cv2.COLOR_GRAY2RGB)
    if channels == 4:
        colour = _over_white(colour, alpha=pixels[..., 3:])
    return np.ascontiguousarray(colour)


def _over_white(colour: Array, alpha: Array) -> Array:
    if not alpha.min() < alpha.max():  # a constant fourth channel is padding
        return colour
    opacity = alpha.astype(np.float32) / alpha.max()
    return (colour * opacity + 255.5 * (1 - opacity)).astype(np.uint8)


def _to_8_bits(pixels: Array) -> Array:
    """Scale by the smallest usual white level that holds the image, or stretch a narrow band."""
    if pixels.dtype == np.uint8:
        return pixels
    if pixels.dtype == bool:
        return pixels.astype(np.uint8) * 255
    is_float = pixels.dtype.kind == "f"
    values = pixels.astype(np.float32, order="C")
    if is_float:
        values[~np.isfinite(values)] = 0

    low, high = _range_without_outliers(values)
    white = _white_level(high, is_float)
    is_signed = low < -0.1 * abs(high)
    is_narrow_band = white > 255 and high - low < white / 8  # thermal and depth cameras
    if high > low and (is_signed or is_narrow_band):
        # The band's own extremes are kept: only what lies well outside it is an outlier.
        margin = (high - low) / 10
        band = values[(values >= low - margin) & (values <= high + margin)]
        values -= band.min()
        white = float(band.max() - band.min())
    values.clip(0, white, out=values)
    values *= 255 / white
    return values.round().astype(np.uint8)


def _range_without_outliers(values: Array) -> tuple[float, float]:
    """Return the darkest and the brightest value of (H, W, C), apart from hot and dead pixels.

    The median removes single pixels and lines, however many. The quantile removes small clusters.
    """
    if min(values.shape[:2]) < 8:
        return float(values.min()), float(values.max())
    smoothed = cv2.medianBlur(values, 3)[1:-1:2, 1:-1:2].ravel()
    outliers = round(OUTLIER_SHARE * smoothed.size)
    low = np.partition(smoothed, outliers)[outliers]
    high = np.partition(smoothed, -1 - outliers)[-1 - outliers]
    return float(low), float(high)


def _white_level(brightest: float, is_float: bool) -> float:
    for level in WHITE_LEVELS:
        most = FLOAT_OVERSHOOT.get(level, level) if is_float else level
        if brightest <= most:
            return level
    return brightest
