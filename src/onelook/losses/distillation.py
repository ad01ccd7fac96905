"""Distillation: the student learns to predict a teacher's features, or to mimic its outputs."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn

from onelook.losses.detection import classification_loss
from onelook.models.head import HeadOutput
from onelook.models.spec import ModelSpec

FEATURE_CHANNELS = 128  # a teacher's features are reduced to this many
MIMIC_BOX_WEIGHT = 2.0  # of the boxes, beside the scores


class Adapter(nn.Module):
    """Map the student's three levels to one map like the teacher's. Only training uses it."""

    def __init__(self, spec: ModelSpec, reads_neck: bool) -> None:
        super().__init__()
        self.reads_neck = reads_neck  # else it reads the backbone
        self.projections = nn.ModuleList(
            nn.Conv2d(channels, FEATURE_CHANNELS, 1) for channels in spec.channels[2:]
        )

    def forward(self, levels: Sequence[Tensor]) -> Tensor:
        """Return (B, rows, columns, FEATURE_CHANNELS), at stride 16."""
        maps = to_middle_level(levels)
        fine, middle, coarse = (
            projection(level) for projection, level in zip(self.projections, maps, strict=True)
        )
        return (fine + middle + coarse).permute(0, 2, 3, 1)


def to_middle_level(levels: Sequence[Tensor]) -> list[Tensor]:
    """Bring maps at strides 8, 16 and 32 to stride 16."""
    fine, middle, coarse = levels
    return [F.avg_pool2d(fine, 2), middle, F.interpolate(coarse, scale_factor=2, mode="nearest")]


def distillation_loss(student: Tensor, teacher: Tensor) -> Tensor:
    """Average 1 - cosine similarity over the cells of two (B, rows, columns, channels) maps.

    The teacher's features are zero on padding, and those cells do not count.
    """
    is_image = teacher.any(dim=3)
    cosine = (F.normalize(student.float(), dim=3) * F.normalize(teacher, dim=3)).sum(dim=3)
    return ((1 - cosine) * is_image).sum() / is_image.sum().clamp(min=1)


def mimic_loss(student: HeadOutput, teacher: HeadOutput) -> Tensor:
    """Measure the KL divergence of the student's scores and box distributions from the teacher's.

    A box counts by the teacher's best score there, and those scores' sum is the normaliser.
    """
    scores = teacher.scores()  # (B, A, C)
    objectness = scores.amax(dim=2)

    cross_entropy = classification_loss(student.class_logits.float(), scores)
    entropy = classification_loss(teacher.class_logits.float(), scores)
    cls = cross_entropy - entropy

    by_bin = F.kl_div(student.log_bins(), teacher.log_bins(), reduction="none", log_target=True)
    box = (objectness * by_bin.sum(dim=(2, 3))).sum()
    return (cls + MIMIC_BOX_WEIGHT * box) / objectness.sum().clamp(min=1)
