"""What every backend offers, and what those without PyTorch need from a runtime.

Resizing, NMS and mapping boxes back to the image are not here: the backends share them.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

from onelook.models.spec import Metadata
from onelook.structures.boxes import Array
from onelook.structures.candidates import Candidates, Kept


class Backend(Protocol):
    """A model that is ready to run. It needs none of its files any more."""

    name: str
    metadata: Metadata
    fixed_size: tuple[int, int] | None  # (width, height), if it takes no other
    batch: int  # images that it likes to get in one call
    workers: int  # calls that are worth having under way at once

    def __call__(self, images: Array, conf: float, *, bulk: bool = False) -> list[Candidates]:
        """Find each image's candidates. This is safe to call from several threads.

        `images` is (B, H, W, 3) uint8 RGB. Anchors with no score above `conf` may be left out,
        which spares computing their boxes. `bulk` says that many calls run side by side, so that
        throughput counts and latency does not.
        """


@runtime_checkable
class SuppressingBackend(Protocol):
    """A backend that can run an evaluation's NMS itself, where the host would hold it up."""

    def can_detect(self, max_per_class: int) -> bool: ...

    def detect(
        self, images: Array, conf: float, iou: float, classes: Array | None, max_per_class: int
    ) -> list[tuple[Candidates, Kept]]:
        """Give each image's candidates, and what `non_max_suppression` would keep of them."""


class Session(Protocol):
    """A graph in a runtime such as OpenVINO."""

    name: str
    workers: int

    def run(self, inputs: Sequence[Array], bulk: bool) -> list[Array]:
        """Compute all the graph's outputs."""


class SerialisedGraph(NamedTuple):
    graph: bytes  # an ONNX file, or OpenVINO's XML
    weights: bytes = b""  # OpenVINO's .bin file


class GraphSource(NamedTuple):
    """What a session is made from.

    A session may call `load` late or never, because a compiled form may be in the cache. So `load`
    works from bytes in memory, and `key` is their hash: by then the file may hold another model.
    """

    key: str
    load: Callable[[], SerialisedGraph]
