"""What can be set about compression."""

from dataclasses import dataclass

from onelook.io import limits
from onelook.options import Device, option


@dataclass(frozen=True, kw_only=True)
class CompressSettings:
    speedup: float = option(2.0, "how many times as fast as the model's own INT8 export", 1, 100)
    epochs: int | None = option(
        None, "of training to recover the accuracy (default: about as long as the model's)", 1
    )
    imgsz: int | None = option(
        None, "long side of the input in pixels (default: the model's)", 64, limits.IMGSZ
    )
    device: Device = option("auto", "where to train; speed is always measured on the CPU")
    seed: int = option(0, "seed of the training", 0, 2**32 - 1)
