"""Save predictions as YOLO label files.

A label belongs to an image by its name alone. So it never gets another name when its own is
taken: the run is refused.
"""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from onelook.errors import InputError, require
from onelook.inference.outputs.names import OutputName
from onelook.inference.sources import Source
from onelook.io import limits
from onelook.io.reading import read_bytes, read_marker, read_text, walk_files
from onelook.io.writing import EarlierOutputs, mark_as_output, write_new

LABELS = Path("labels")
CLASS_LIST = LABELS / "classes.txt"


class LabelWriter:
    """Writes below `labels/` in the output folder. What can be refused beforehand is."""

    def __init__(
        self,
        folder: Path,
        names: Mapping[Source, OutputName],
        class_names: Sequence[str],
        earlier: EarlierOutputs,
    ) -> None:
        self._folder = folder
        self._earlier = earlier
        _refuse_shared_names(names)
        self._refuse_users_labels()
        for source, name in names.items():
            frames = folder / LABELS / name.key
            if source.kind != "image":
                earlier.make_room(frames)
            require(
                source.kind != "stream" or not frames.exists(),
                f"{frames} holds the labels of an earlier run. Choose another folder.",
            )
        self._write_class_list(class_names)

    def write(self, stem: Path, text: str) -> None:
        """Write `labels/<stem>.txt`. The same text from an earlier run is left as it is."""
        relative = LABELS / f"{stem}.txt"
        path = self._folder / relative
        self._earlier.make_room(path)
        if not os.path.lexists(path):
            mark_as_output(self._folder, relative)
            write_new(path, text.encode())
        elif read_bytes(path, limits.LABEL_FILE_BYTES) != text.encode():
            raise InputError(
                f"{path} exists already, with other boxes. Choose another folder, or --overwrite."
            )

    def _refuse_users_labels(self) -> None:
        """Refuse to put predictions among labels that onelook did not write."""
        if not (self._folder / LABELS).is_dir():
            return
        ours = {CLASS_LIST.as_posix(), *read_marker(self._folder)}
        for path in walk_files(self._folder / LABELS):
            if path.suffix == ".txt" and path.relative_to(self._folder).as_posix() not in ours:
                raise InputError(
                    f"{path} exists already, and predictions beside it would be taken for ground "
                    "truth. Choose another folder."
                )

    def _write_class_list(self, class_names: Sequence[str]) -> None:
        path = self._folder / CLASS_LIST
        listing = "".join(f"{name}\n" for name in class_names)
        if not path.exists():
            self.write(Path(CLASS_LIST.stem), listing)
        require(
            read_text(path).split() == listing.split(),
            f"{path} lists other classes. Choose another folder.",
        )


def _refuse_shared_names(names: Mapping[Source, OutputName]) -> None:
    owners = {CLASS_LIST: "the list of classes"}
    for source, name in names.items():
        if source.kind != "image":
            continue
        label = LABELS / name.full.with_suffix(".txt")
        require(
            label not in owners,
            f"{source.label} and {owners.get(label)} would share the label file {label}. "
            "Rename the image, or save as csv or coco.",
        )
        owners[label] = source.label
