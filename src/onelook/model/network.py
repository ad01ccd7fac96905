"""YOLOv8: backbone, neck, head."""

import copy

from torch import Tensor, nn

from onelook.model.architecture import Architecture
from onelook.model.backbone import Backbone
from onelook.model.blocks import Conv
from onelook.model.head import Head
from onelook.model.neck import Neck


class Network(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.backbone = Backbone(architecture)
        self.neck = Neck(architecture)
        self.head = Head(architecture)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """(B, 3, H, W) RGB in 0..1 -> box logits (B, A, 4R) and class logits (B, A, C)."""
        return self.head(self.neck(*self.backbone(images)))

    def folded(self) -> "Network":
        """A copy for prediction, with batch norm folded into the convolutions."""
        network = copy.deepcopy(self).eval()
        for module in list(network.modules()):
            if isinstance(module, Conv):
                module.fold()
        return network.requires_grad_(False)
