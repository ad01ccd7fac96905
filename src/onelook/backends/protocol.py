"""What every engine offers. Resizing, suppression and mapping back are not here: all engines share them."""

from typing import Protocol

from onelook.models.spec import Metadata
from onelook.structures.boxes import Array
from onelook.structures.candidates import Candidates


class Backend(Protocol):
    name: str
    metadata: Metadata
    fixed_size: (
        tuple[int, int] | None
    )  # the only (width, height) that it takes, if there is just one
    batch: int  # images that it likes to get in one call
    workers: int  # calls that are worth having under way at once

    def __call__(self, images: Array, conf: float, *, bulk: bool = False) -> list[Candidates]:
        """`images` is (B, H, W, 3) uint8 RGB. Safe to call from several threads.

        Anchors with no score above `conf` may be left out, which spares computing their boxes.
        `bulk` says that many calls run side by side, so throughput counts and latency does not.
        """
