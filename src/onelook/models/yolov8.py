"""YOLOv8: a backbone, a neck and a head."""

import copy
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from onelook.models.blocks import SPPF, STAGES, Conv
from onelook.models.head import Head, HeadOutput
from onelook.models.spec import ModelSpec
from onelook.structures.names import match_names


class YOLOv8(nn.Module):
    """The whole network. Build a new one from a spec, or get a trained one from `load_model`."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.spec = spec
        self.backbone = Backbone(spec)
        self.neck = Neck(spec)
        self.head = Head(spec)

    def forward(self, images: Tensor) -> HeadOutput:
        """Predict for every anchor of (B, 3, H, W) RGB images in 0..1."""
        x3, x4, x5 = self.backbone(images)
        p3, p4, p5 = self.neck(x3, x4, x5)
        return self.head([p3, p4, p5])

    def fused(self) -> "YOLOv8":
        """Make a copy for inference, with batch norm fused into the convolutions."""
        model = copy.deepcopy(self).eval()
        for module in list(model.modules()):
            if isinstance(module, Conv):
                module.fuse()
        return model.requires_grad_(False)

    def with_classes(self, names: Sequence[str]) -> "YOLOv8":
        """Make a copy to fine-tune on other classes.

        Only the class branches' last convolutions are new. A class that this model knows by name
        keeps its row in those too.
        """
        model = YOLOv8(replace(self.spec, names=tuple(names)))
        old_rows = torch.tensor(match_names(names, self.spec.names))
        is_known = old_rows >= 0

        tensors = self.state_dict()
        new_tensors = model.state_dict()
        for level in range(len(self.head.cls)):
            for name in (f"head.cls.{level}.logits.weight", f"head.cls.{level}.logits.bias"):
                new_tensors[name][is_known] = tensors[name].cpu()[old_rows[is_known]]
                tensors[name] = new_tensors[name]
        model.load_state_dict(tensors)
        return model

    def with_head(self, spec: ModelSpec) -> "YOLOv8":
        """Make a copy for another task or other keypoints, which is all that `spec` may change.

        The backbone, the neck, and the box and class branches carry over. The rest is new.
        """
        model = YOLOv8(spec)
        shared = {
            name: tensor
            for name, tensor in self.state_dict().items()
            if not name.startswith(("head.extra.", "head.prototypes."))
        }
        model.load_state_dict(model.state_dict() | shared)
        return model


class Backbone(nn.Module):
    """CSPDarknet: it halves the resolution five times. Level n is at stride 2**n."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        c1, c2, c3, c4, c5 = spec.channels
        depth2, depth3, depth4, depth5 = spec.depths
        stage = STAGES[spec.block]
        self.stem = Conv(3, c1, 3, stride=2)
        self.down2 = Conv(c1, c2, 3, stride=2)
        self.stage2 = stage(c2, c2, depth2, shortcut=True)
        self.down3 = Conv(c2, c3, 3, stride=2)
        self.stage3 = stage(c3, c3, depth3, shortcut=True)
        self.down4 = Conv(c3, c4, 3, stride=2)
        self.stage4 = stage(c4, c4, depth4, shortcut=True)
        self.down5 = Conv(c4, c5, 3, stride=2)
        self.stage5 = stage(c5, c5, depth5, shortcut=True)
        self.sppf = SPPF(c5, spec.sppf_activation)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the feature maps at strides 8, 16 and 32."""
        x1 = self.stem(images)
        x2 = self.stage2(self.down2(x1))
        x3 = self.stage3(self.down3(x2))
        x4 = self.stage4(self.down4(x3))
        x5 = self.stage5(self.down5(x4))
        return x3, x4, self.sppf(x5)


class Neck(nn.Module):
    """PAFPN: it mixes the backbone's three levels.

    The coarse maps know what is there, and the fine maps know where. A top-down path carries the
    first to the fine levels, and a bottom-up path carries the second back.
    """

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        c3, c4, c5 = spec.channels[2:]
        stage = STAGES[spec.block]
        self.upsample = nn.Upsample(scale_factor=2, mode="nearest")
        self.top_down4 = stage(c5 + c4, c4, spec.neck_depth, shortcut=False)
        self.top_down3 = stage(c4 + c3, c3, spec.neck_depth, shortcut=False)
        self.down4 = Conv(c3, c3, 3, stride=2)
        self.bottom_up4 = stage(c3 + c4, c4, spec.neck_depth, shortcut=False)
        self.down5 = Conv(c4, c4, 3, stride=2)
        self.bottom_up5 = stage(c4 + c5, c5, spec.neck_depth, shortcut=False)

    def forward(self, x3: Tensor, x4: Tensor, x5: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return P3, P4 and P5, with the same shapes as the inputs."""
        middle = self.top_down4(torch.cat([self.upsample(x5), x4], dim=1))
        p3 = self.top_down3(torch.cat([self.upsample(middle), x3], dim=1))
        p4 = self.bottom_up4(torch.cat([self.down4(p3), middle], dim=1))
        p5 = self.bottom_up5(torch.cat([self.down5(p4), x5], dim=1))
        return p3, p4, p5
