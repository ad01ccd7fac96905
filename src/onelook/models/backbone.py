"""From pixels to feature maps at strides 8, 16 and 32."""

from torch import Tensor, nn

from onelook.models.blocks import SPPF, STAGES, Conv
from onelook.models.spec import Architecture


class Backbone(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        c1, c2, c3, c4, c5 = architecture.channels
        stage, shallow, deep = STAGES[architecture.block], architecture.shallow, architecture.deep
        self.stem = Conv(3, c1, 3, stride=2)
        self.down2, self.stage2 = Conv(c1, c2, 3, stride=2), stage(c2, c2, shallow, shortcut=True)
        self.down3, self.stage3 = Conv(c2, c3, 3, stride=2), stage(c3, c3, deep, shortcut=True)
        self.down4, self.stage4 = Conv(c3, c4, 3, stride=2), stage(c4, c4, deep, shortcut=True)
        self.down5, self.stage5 = Conv(c4, c5, 3, stride=2), stage(c5, c5, shallow, shortcut=True)
        self.sppf = SPPF(c5)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x2 = self.stage2(self.down2(self.stem(images)))
        x3 = self.stage3(self.down3(x2))
        x4 = self.stage4(self.down4(x3))
        x5 = self.sppf(self.stage5(self.down5(x4)))
        return x3, x4, x5
