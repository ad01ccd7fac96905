"""What there is to say about a model besides its weights. This module needs no PyTorch."""

import ast
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from onelook.errors import InputError, require
from onelook.io import limits

Block = Literal["c2f", "c3", "elan"]

DEFAULT_IMGSZ = 640


class Scale(NamedTuple):
    width: float  # multiplies the channels
    depth: float  # multiplies the number of bottlenecks
    ratio: float  # multiplies the last stage's channels again


SCALES = {
    "n": Scale(width=0.25, depth=0.34, ratio=2.0),
    "s": Scale(width=0.50, depth=0.34, ratio=2.0),
    "m": Scale(width=0.75, depth=0.67, ratio=1.5),
    "l": Scale(width=1.00, depth=1.00, ratio=1.0),
    "x": Scale(width=1.25, depth=1.00, ratio=1.0),
}


@dataclass(frozen=True)
class Metadata:
    """What it takes to run a model. An export says this much about itself, and no more."""

    names: tuple[str, ...]  # of the classes
    imgsz: int  # the long side of the input that it was trained on
    task: str = "detect"
    strides: tuple[int, ...] = (8, 16, 32)  # of P3, P4 and P5

    @property
    def num_classes(self) -> int:
        return len(self.names)

    @property
    def max_stride(self) -> int:
        """The input's sides must be multiples of this."""
        return self.strides[-1]

    def to_strings(self) -> dict[str, str]:
        """Spell it as Ultralytics' exports do, so that tools written for those read ours."""
        return {
            "names": repr(dict(enumerate(self.names))),
            "imgsz": json.dumps([self.imgsz, self.imgsz]),
            "stride": str(self.max_stride),
            "task": self.task,
        }

    @staticmethod
    def from_strings(entries: Mapping[str, str], path: Path) -> "Metadata":
        """Read what `to_strings` writes. `path` is for messages."""
        task = entries.get("task", "detect")
        require(
            task == "detect",
            f"{path}: this is a model for the task '{task}'. onelook runs detection models.",
        )
        try:
            numbered = ast.literal_eval(entries["names"])
            names = tuple(str(numbered[index]) for index in range(len(numbered)))
            imgsz = int(max(json.loads(entries.get("imgsz", "[640]"))))
        except (LookupError, ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            message = f"{path}: it holds no readable class names and image size. Export it again."
            raise InputError(message) from None
        limits.check_imgsz(imgsz)
        return Metadata(names, imgsz, task)


@dataclass(frozen=True, kw_only=True)
class ModelSpec(Metadata):
    """All that is needed to build a network. It is stored with the weights."""

    channels: tuple[int, ...]  # of the backbone at strides 2, 4, 8, 16 and 32
    depths: tuple[int, ...]  # bottlenecks in the backbone's stages at strides 4, 8, 16 and 32
    neck_depth: int  # bottlenecks in each stage of the neck
    box_width: int  # channels in the head's box branch
    class_width: int  # channels in the head's class branch
    reg_max: int = 16  # bins for the distance to one side of a box
    block: Block = "c2f"
    sppf_activation: bool = True  # whether SPPF's first convolution has its SiLU

    @classmethod
    def scaled(
        cls, scale: Scale, names: Sequence[str], imgsz: int = DEFAULT_IMGSZ, block: Block = "c2f"
    ) -> "ModelSpec":
        """Derive the widths and depths from a scale, as YOLOv8 does."""
        base_channels = (64, 128, 256, 512, 512 * scale.ratio)
        channels = tuple(math.ceil(base * scale.width / 8) * 8 for base in base_channels)
        depths = tuple(max(1, round(base * scale.depth)) for base in (3, 6, 6, 3))
        p3_channels = channels[2]
        return cls(
            tuple(names),
            imgsz,
            channels=channels,
            depths=depths,
            neck_depth=depths[0],
            box_width=max(p3_channels // 4, 4 * cls.reg_max),
            class_width=max(p3_channels, min(len(names), 100)),
            block=block,
        )
