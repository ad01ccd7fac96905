"""Name each source's outputs, so that a name always points at its own image."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from onelook.inference.sources import Source, file_name_for
from onelook.io.writing import numbered_names


class OutputName(NamedTuple):
    """The relative paths that a source's outputs are named after."""

    full: Path  # such as may/a.jpg
    key: Path  # may/a, or the full name if another source would have the same key
    image_id: int | str  # for COCO results


def name_outputs(sources: Sequence[Source]) -> dict[Source, OutputName]:
    """Give every source a name of its own. A file that is given again is left out."""
    names = _full_names(_without_repeats(sources))

    # An image's outputs are files, and a video's are folders too. So a.jpg and a.mp4 can share
    # a key, but a.mp4 cannot share it with the folder of a/000001.jpg.
    image_names = [name for source, name in names.items() if source.kind == "image"]
    image_stems = Counter(name.with_suffix("") for name in image_names)
    all_stems = Counter(name.with_suffix("") for name in names.values())
    folders = {folder for name in names.values() for folder in name.parents}
    full_names = set(names.values())
    keys = {}
    for source, name in names.items():
        stem = name.with_suffix("")
        if source.kind == "image":
            is_shared = image_stems[stem] > 1
        else:
            is_shared = all_stems[stem] > 1 or stem in folders
        is_another_name = stem != name and stem in full_names  # a.jpg.png beside a.jpg
        keys[source] = name if is_shared or is_another_name else stem

    # A name of digits becomes a number, as COCO's own do, unless 007 and 7 would become one.
    numbers = {source: _number(key) for source, key in keys.items()}
    uses = Counter(numbers.values())
    outputs = {}
    for source, key in keys.items():
        number = numbers[source]
        image_id = key.as_posix() if number is None or uses[number] > 1 else number
        outputs[source] = OutputName(names[source], key, image_id)
    return outputs


def _without_repeats(sources: Sequence[Source]) -> list[Source]:
    first: dict[str | Source, Source] = {}
    for source in sources:
        identity = os.path.abspath(source.location) if isinstance(source.location, Path) else source
        first.setdefault(identity, source)
    return list(first.values())


def _full_names(sources: Sequence[Source]) -> dict[Source, Path]:
    """Take each source's own name. Where two would meet, add what tells them apart."""
    files = {
        source: Path(os.path.abspath(source.location))
        for source in sources
        if isinstance(source.location, Path)
    }
    names = {source: source.name for source in files}
    folder_of_stem: dict[Path, Path] = {}
    for source, path in files.items():
        if folder_of_stem.setdefault(source.name.with_suffix(""), path.parent) != path.parent:
            names = _below_common_folder(files)
            break

    uses = Counter(source.name for source in sources)
    taken = set(names.values())
    for source in sources:
        if source in files:
            continue
        name = source.name
        if uses[name] > 1 or name in taken:
            name = _long_stream_name(source)
        names[source] = next(free for free in numbered_names(name) if free not in taken)
        taken.add(names[source])
    return names


def _below_common_folder(files: dict[Source, Path]) -> dict[Source, Path]:
    depth = 0  # the number of folders that all the paths start with
    for level in zip(*(path.parent.parts for path in files.values()), strict=False):
        if len(set(level)) > 1:
            break
        depth += 1
    names = {}
    for source, path in files.items():
        drive = file_name_for(path.drive)  # it shows only if the files are on several
        names[source] = Path(*(drive, *path.parts[1:])[depth:])
    return names


def _long_stream_name(source: Source) -> Path:
    """Name a camera by its number, and a URL by its port and path too."""
    _, is_url, address = source.label.rpartition("://")
    return Path(file_name_for(address if is_url else f"camera-{address}") + ".mp4")


def _number(key: Path) -> int | None:
    text = key.as_posix()
    return int(text) if text.isascii() and text.isdecimal() else None
