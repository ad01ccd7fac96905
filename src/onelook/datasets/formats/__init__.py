"""The label formats. Each is one module that follows the `Format` protocol."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from onelook.datasets.dataset import Dataset
from onelook.datasets.folder import DataFolder
from onelook.datasets.formats import (
    coco,
    csv_table,
    cvat,
    dota,
    hugging_face,
    kitti,
    label_studio,
    labelme,
    voc,
)
from onelook.datasets.formats.yolo import reader as yolo


class Format(Protocol):
    """What a format's module offers."""

    NAME: str
    FILE_PER_IMAGE: bool  # or else one file labels many images

    def find(self, folder: DataFolder) -> list[Path]:
        """List the folder's label files of this format. This must be quick: it only peeks."""

    def read(self, folder: DataFolder, files: Sequence[Path], only: str | None) -> Dataset:
        """Read those files. If `only` names a split, the others may be left unread."""


# Of two formats that say the same, the earlier one is used.
FORMATS: tuple[Format, ...] = (
    coco,
    yolo,
    voc,
    cvat,
    labelme,
    label_studio,
    hugging_face,
    kitti,
    dota,
    csv_table,
)
