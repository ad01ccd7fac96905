"""PaFPN: meaning flows down from the coarse map, then position flows back up from the fine one."""

import torch
from torch import Tensor, nn

from onelook.models.blocks import STAGES, Conv
from onelook.models.spec import Architecture


class Neck(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        c3, c4, c5 = architecture.channels[2:]
        stage, depth = STAGES[architecture.block], architecture.shallow
        self.upsample = nn.Upsample(scale_factor=2, mode="nearest")
        self.top_down4 = stage(c5 + c4, c4, depth, shortcut=False)
        self.top_down3 = stage(c4 + c3, c3, depth, shortcut=False)
        self.down4, self.bottom_up4 = (
            Conv(c3, c3, 3, stride=2),
            stage(c3 + c4, c4, depth, shortcut=False),
        )
        self.down5, self.bottom_up5 = (
            Conv(c4, c4, 3, stride=2),
            stage(c4 + c5, c5, depth, shortcut=False),
        )

    def forward(self, x3: Tensor, x4: Tensor, x5: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        middle = self.top_down4(torch.cat([self.upsample(x5), x4], dim=1))
        p3 = self.top_down3(torch.cat([self.upsample(middle), x3], dim=1))
        p4 = self.bottom_up4(torch.cat([self.down4(p3), middle], dim=1))
        p5 = self.bottom_up5(torch.cat([self.down5(p4), x5], dim=1))
        return p3, p4, p5
