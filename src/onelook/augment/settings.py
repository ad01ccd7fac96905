"""What can be set about augmentation. The defaults here are the published ones."""

from dataclasses import dataclass

from onelook.options import option


@dataclass(frozen=True, kw_only=True)
class AugmentSettings:
    mosaic: float = option(1.0, "chance that a sample is four images", 0, 1)
    mosaic_spread: float = option(
        0.5, "how far from the middle a mosaic's images meet, as a fraction of imgsz", 0, 0.5
    )
    focus: float = option(0.0, "chance that a mosaic tile slides to show one of its objects", 0, 1)
    balance: float = option(
        0.0, "how strongly mosaics favour rare classes: 0 not at all, 1 to equality", 0, 1
    )
    copy_paste: float = option(
        0.0, "chance that an object with a polygon is pasted again, mirrored", 0, 1
    )
    scale: float = option(0.5, "zoom by 1 plus or minus this", 0, 0.95)
    translate: float = option(0.1, "largest shift, as a fraction of imgsz", 0, 1)
    degrees: float = option(0.0, "largest rotation", 0, 180)
    shear: float = option(0.0, "largest shear, in degrees", 0, 30)
    perspective: float = option(0.0, "strength of the perspective warp, per pixel", 0, 0.001)
    sharpen: float = option(0.0, "sharpen the images first, to make up for the warp's blur", 0, 0.5)
    mixup: float = option(0.0, "chance that two samples are blended", 0, 1)
    hsv_h: float = option(0.015, "largest shift of hue, in turns", 0, 0.5)
    hsv_s: float = option(0.7, "saturation is multiplied by 1 plus or minus this", 0, 1)
    hsv_v: float = option(0.4, "brightness is multiplied by 1 plus or minus this", 0, 1)
    fliplr: float = option(0.5, "chance of a left-right flip", 0, 1)
    flipud: float = option(0.0, "chance of an up-down flip", 0, 1)
