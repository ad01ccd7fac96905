"""What can be set about the assigner and the loss. The defaults here are the published ones."""

from dataclasses import dataclass
from typing import Literal

from onelook.options import option


@dataclass(frozen=True, kw_only=True)
class LossSettings:
    topk: int = option(10, "anchors that each ground-truth box selects", 1, 1000)
    alpha: float = option(0.5, "power of the score in an anchor's alignment", 0, 20)
    beta: float = option(6.0, "power of the IoU in an anchor's alignment", 0, 20)
    reach: bool = option(False, "assign only anchors whose 15 strides reach the edges of the box")
    tiny: float = option(0.0, "assign as if no box had a side under this many pixels", 0, 16)
    class_loss: Literal["bce", "varifocal"] = option("bce", "the classification loss")
    box: float = option(7.5, "weight of the CIoU loss", 0)
    cls: float = option(0.5, "weight of the classification loss", 0)
    dfl: float = option(1.5, "weight of the distribution focal loss", 0)
    mask: float = option(7.5, "segment: weight of the mask loss", 0)
    pose: float = option(12.0, "pose: weight of the loss on the keypoints' positions", 0)
    pose_l1: float = option(0.0, "pose: how much plain distance adds to that loss", 0)
    kobj: float = option(1.0, "pose: weight of the loss on the keypoints' visibility", 0)
    angle: float = option(1.0, "obb: weight of the loss on the angle of squarish boxes", 0)
