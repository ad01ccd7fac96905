"""What every task offers. Only its training half needs PyTorch, which is imported on use."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

from onelook.losses.settings import LossSettings
from onelook.models.spec import ModelSpec
from onelook.structures.boxes import Array
from onelook.structures.candidates import Candidates, Kept
from onelook.structures.detections import Detections
from onelook.structures.letterbox import Letterbox
from onelook.structures.matching import Overlaps

if TYPE_CHECKING:
    from onelook.augment.labels import Labels
    from onelook.losses.assigner import Targets
    from onelook.losses.detection import LossTerms
    from onelook.models.head import HeadOutput

Loss = Callable[["HeadOutput", "Targets"], "LossTerms"]


class Task(Protocol):
    name: str
    loss_names: tuple[str, ...]  # of the loss's terms, in their order
    iou_type: str  # COCO's name for the task's metric

    def make_targets(self, labels: "Labels", length: int) -> "Targets":
        """Turn an augmented batch's labels into the loss's targets, padded to `length` rows."""

    def make_loss(self, spec: ModelSpec, settings: LossSettings) -> Loss:
        """Build the loss for a network."""

    def decode(
        self, candidates: Candidates, kept: Kept, letterbox: Letterbox, names: tuple[str, ...]
    ) -> Detections:
        """Look up what was predicted at the anchors that NMS kept, in the image's own pixels."""

    def overlapping(self, first: Array, second: Array, min_iou: float) -> Overlaps:
        """Find the pairs of objects that may match: their rows in `first` and `second`, and IoU."""
