"""What there is to say about a model besides its weights. This module needs no PyTorch."""

import ast
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

from onelook.errors import InputError, require
from onelook.io import limits
from onelook.options import DEFAULT_IMGSZ, TaskName
from onelook.structures.names import plain_names
from onelook.structures.skeleton import Skeleton

Block = Literal["c2f", "c3", "elan"]

TASKS = get_args(TaskName)
UNREADABLE = (
    LookupError, AttributeError, TypeError, ValueError, SyntaxError, RecursionError, MemoryError,
)  # fmt: skip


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
    skeleton: Skeleton | None = None  # of a pose model

    @property
    def num_classes(self) -> int:
        return len(self.names)

    @property
    def max_stride(self) -> int:
        """The input's sides must be multiples of this."""
        return self.strides[-1]

    def to_entries(self) -> dict[str, object]:
        """Spell it as Ultralytics' exports do, so that tools written for those read ours."""
        entries: dict[str, object] = {
            "task": self.task,
            "stride": self.max_stride,
            "imgsz": [self.imgsz, self.imgsz],
            "names": dict(enumerate(self.names)),
        }
        if self.skeleton:
            entries["kpt_shape"] = [len(self.skeleton), self.skeleton.dims]
            entries["kpt_names"] = {
                class_id: list(self.skeleton.names) for class_id in range(self.num_classes)
            }
            entries["kpt_edges"] = [list(edge) for edge in self.skeleton.edges]
        return entries

    def to_strings(self) -> dict[str, str]:
        """Give `to_entries` as Python literals, since an ONNX file's metadata is text."""
        return {key: str(value) for key, value in self.to_entries().items()}

    @staticmethod
    def from_entries(entries: Mapping[str, Any], path: Path) -> "Metadata":
        """Read what `to_entries` or `to_strings` gives. `path` is for messages."""

        def value(key: str, default: object = None) -> Any:
            entry = entries.get(key, default)
            return ast.literal_eval(entry) if isinstance(entry, str) else entry

        task = entries.get("task", "detect")
        require(
            task in TASKS,
            f"{path}: this is a model for the task '{task}'. onelook runs {', '.join(TASKS)}.",
        )
        try:
            numbered = {int(index): name for index, name in value("names").items()}
            names = plain_names([numbered[index] for index in range(len(numbered))])
            imgsz = max(int(side) for side in value("imgsz", [DEFAULT_IMGSZ]))
            skeleton = None
            if task == "pose":
                skeleton = Skeleton.from_yolo(
                    value("kpt_shape"), value("kpt_names"), value("kpt_edges")
                )
        except UNREADABLE:
            raise InputError(
                f"{path}: it holds no readable class names and image size, or for keypoints no "
                "kpt_shape. Export it again."
            ) from None
        limits.check_imgsz(imgsz)
        return Metadata(names, imgsz, task, skeleton=skeleton)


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
    extra_outputs: int = 0  # of the head's third branch, which plain detection lacks
    extra_width: int = 0  # channels in that branch
    prototype_width: int = 0  # channels in the layers that make mask prototypes, if there are any

    @property
    def head_fits_task(self) -> bool:
        """Tell whether the third branch and the prototypes are those that the task reads."""
        keypoint_outputs = len(self.skeleton) * self.skeleton.dims if self.skeleton else -1
        outputs = {"detect": 0, "pose": keypoint_outputs, "obb": 1}.get(self.task)
        has_prototypes = self.prototype_width > 0
        return outputs in (None, self.extra_outputs) and has_prototypes == (self.task == "segment")

    def with_third_branch(self, task: str, outputs: int) -> "ModelSpec":
        """Describe this network with another task's head, whose third branch has `outputs`."""
        width = max(self.channels[2] // 4, outputs) if outputs else 0
        return replace(
            self,
            task=task,
            skeleton=None,
            extra_outputs=outputs,
            extra_width=width,
            prototype_width=0,
        )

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
