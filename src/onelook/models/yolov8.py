"""YOLOv8: backbone, neck, head."""

import copy

from torch import Tensor, nn

from onelook.models.backbone import Backbone
from onelook.models.blocks import Conv
from onelook.models.head import Head
from onelook.models.neck import Neck
from onelook.models.spec import Architecture


class YOLOv8(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.backbone = Backbone(architecture)
        self.neck = Neck(architecture)
        self.head = Head(architecture)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """(B, 3, H, W) RGB in 0..1 -> box logits (B, A, 4R) and class logits (B, A, C)."""
        return self.head(self.neck(*self.backbone(images)))

    def folded(self) -> "YOLOv8":
        """A copy for prediction, with batch norm folded into the convolutions."""
        network = copy.deepcopy(self).eval()
        for module in list(network.modules()):
            if isinstance(module, Conv):
                module.fold()
        return network.requires_grad_(False)
