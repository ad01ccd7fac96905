"""What can be set about a training run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from onelook.augment.settings import AugmentSettings
from onelook.io import limits
from onelook.losses.settings import LossSettings
from onelook.options import Device, PathLike, TaskName, option, options_of


@dataclass(frozen=True, kw_only=True)
class RunSettings:
    model: PathLike = option(
        "starter",
        "starter, yolov8n ... yolov8x or a file to fine-tune; n, s, m, l or x for a new one",
    )
    task: TaskName | None = option(
        None, "boxes, masks, keypoints or rotated boxes (default: the model's)"
    )
    epochs: int = option(100, "passes over the training images", 1, 1_000_000)
    imgsz: int | None = option(
        None,
        "long side of the input in pixels (default: 640, or a weight file's)",
        64,
        limits.IMGSZ,
    )
    min_imgsz: int | None = option(
        None, "vary the size from step to step, between this and imgsz", 64, limits.IMGSZ
    )
    batch: int | None = option(
        None, "images per step, over all devices (default: suits the run and the memory)", 1
    )
    device: Device = option("auto", "cpu, mps, cuda, a GPU's number, or several such as 0,1")
    seed: int = option(0, "seed of every random choice", 0, 2**32 - 1)
    recipe: Literal["auto", "reference"] = option(
        "auto", "fit the defaults to this run, or use the published ones"
    )
    freeze: bool = option(False, "leave the backbone's weights as they are")
    patience: int = option(0, "stop after this many epochs without a better AP (0: never)", 0)
    minutes: float | None = option(None, "time budget; the schedule shortens to fit it", 0.001)
    val_every: int | None = option(
        None, "epochs between validations (default: so that they cost little)", 1
    )
    pool_gb: float | None = option(
        None, "memory for decoded images; the rest stream (default: a quarter)", 0.001
    )
    amp: bool = option(True, "mixed precision, where the hardware gains from it")
    cuda_graph: bool = option(False, "replay each step as a CUDA graph (untried on a GPU)")
    triton: bool = option(False, "use the Triton kernels (untried on a GPU)")


@dataclass(frozen=True, kw_only=True)
class DataSettings:
    """What is taken from the data set. The files are not changed."""

    rename: list[str] | Mapping[str, str] | None = option(
        None, "OLD=NEW for each class to rename; those that get one name are merged"
    )
    classes: list[str] | Sequence[str | int] | str | None = option(
        None, "learn only these classes, by their new names"
    )
    fraction: float = option(1.0, "share of the training images to use", 1e-6, 1)


@dataclass(frozen=True, kw_only=True)
class NetworkSettings:
    """For a network that starts from scratch. Each number replaces that of the scale."""

    block: Literal["c2f", "c3", "elan"] | None = option(None, "the stage block (default: c2f)")
    width: float | None = option(None, "multiplies the channels", 0.01, 4)
    depth: float | None = option(None, "multiplies the number of bottlenecks", 0.01, 4)
    ratio: float | None = option(None, "multiplies the last stage's channels", 0.1, 4)

    @property
    def changes_network(self) -> bool:
        return any([self.block, self.width, self.depth, self.ratio])


@dataclass(frozen=True, kw_only=True)
class TeacherSettings:
    teacher: PathLike | None = option(None, "distil dinov2, or a larger detector's weights")
    unlabelled: PathLike | None = option(None, "a folder of more images, for the teacher alone")
    teacher_weight: float = option(20.0, "weight of the distillation loss", 0)
    mimic: float = option(
        0.0, "weight of the loss on a detector teacher's scores and boxes; it runs at each step", 0
    )
    teacher_imgsz: int | None = option(
        None, "long side of the teacher's input (default: 392 for dinov2, else imgsz)", 32, 2048
    )


@dataclass(frozen=True, kw_only=True)
class OptimizerSettings:
    """The defaults here are the published ones."""

    optimizer: Literal["muon", "sgd"] = option(
        "sgd", "muon, with Adam for what is not a hidden convolution; or sgd"
    )
    lr: float = option(0.01, "peak learning rate", 0)
    adam_lr: float | None = option(
        None, "with muon: peak learning rate of Adam's parameters (default: lr)", 0
    )
    hold: float = option(
        0.0, "share of the run at the peak learning rate, before it falls linearly", 0, 0.99
    )
    final_lr: float = option(0.01, "last learning rate, as a fraction of the peak", 0, 1)
    momentum: float = option(0.937, "momentum", 0, 0.999)
    weight_decay: float = option(5e-4, "decay of convolution weights", 0)
    warmup_epochs: float = option(3.0, "epochs over which the learning rate rises", 0)
    ema_window: float = option(
        0.0, "share of the steps so far that the EMA averages (0: as published)", 0, 1
    )
    norm_momentum: float = option(0.03, "momentum of batch norm's running statistics", 0.001, 1)
    growth_epochs: float = option(0.0, "first epochs, which train faster on smaller images", 0)
    close_mosaic: int = option(10, "last epochs that go without mosaic, mixup and copy-paste", 0)


# A dataclass lists its last base's fields first.
@dataclass(frozen=True, kw_only=True)
class TrainSettings(
    LossSettings,
    AugmentSettings,
    OptimizerSettings,
    TeacherSettings,
    NetworkSettings,
    DataSettings,
    RunSettings,
):
    """All the settings of a run."""

    def to_dict(self) -> dict[str, object]:
        return {entry.name: getattr(self, entry.name) for entry in options_of(TrainSettings)}
