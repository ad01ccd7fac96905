"""Find a YOLO data set's images for each split, and its class names.

They come from a `data.yaml`, from a Darknet `.data` file, or else from the folder's own layout.
"""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from onelook.datasets.dataset import Problem
from onelook.datasets.folder import DataFolder
from onelook.datasets.formats.parsing import peek
from onelook.datasets.locate import locate
from onelook.datasets.splits import split_for_word
from onelook.errors import InputError
from onelook.io import limits
from onelook.io.images import is_image
from onelook.io.reading import read_text, read_yaml

YAML_SUFFIXES = (".yaml", ".yml")
CONFIG_SUFFIXES = (*YAML_SUFFIXES, ".data")
USUAL_CONFIG_STEMS = ("data", "dataset")
KEYPOINT_KEYS = ("kpt_shape", "kpt_names", "kpt_edges", "flip_idx", "kpt_oks_sigmas")
NO_PATH = ("", "null", "none", "~")


@dataclass
class Layout:
    """Where a data set's images are, and what its config file says of their labels."""

    images: dict[str, list[Path]] = field(default_factory=lambda: defaultdict(list))  # by split
    names: list[str] = field(default_factory=list)
    names_file: Path | None = None  # in place of `names`
    keypoint_settings: dict[str, Any] = field(default_factory=dict)  # kpt_shape and the like
    is_guessed: bool = False  # every image in the folder was taken, since nothing lists them
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def find_config(folder: DataFolder) -> Path | None:
    """Find the file that describes the data set. An archive often unpacks into one more folder."""
    usual = folder.root / "data.yaml"
    if usual.is_file():
        return usual
    yaml_files = [path for suffix in YAML_SUFFIXES for path in folder.files(suffix)]
    configs = [path for path in yaml_files if _describes_data(path, folder.root)]
    configs = configs or [path for path in folder.files(".data") if _has_training_list(path)]

    homes = {path.parent for path in configs}
    topmost = [path for path in configs if homes.isdisjoint(path.parent.parents)]
    homes_with_usual = {path.parent for path in topmost if path.stem in USUAL_CONFIG_STEMS}
    chosen = [
        path
        for path in topmost
        if path.stem in USUAL_CONFIG_STEMS or path.parent not in homes_with_usual
    ]
    if len(chosen) > 1:
        listing = ", ".join(map(str, chosen[:10]))
        raise InputError(f"{folder.root}: it holds several data sets. Give one of: {listing}.")
    return chosen[0] if chosen else None


def _describes_data(path: Path, root: Path) -> bool:
    try:
        config = read_yaml(path)
    except InputError:
        if path.stem in USUAL_CONFIG_STEMS or path.parent == root:
            raise
        return False
    if isinstance(config.get("train"), str | list):
        return True
    is_export_metadata = "stride" in config
    return "names" in config and not is_export_metadata


def _has_training_list(path: Path) -> bool:
    train = _darknet_settings(peek(path)).get("train")
    return bool(train and locate(train, _darknet_bases(path)))


def find_layout(folder: DataFolder, config: Path | None, only: str | None) -> Layout:
    """Follow the YAML or Darknet file in `folder`, if it has one that lists images.

    Otherwise take the splits from lists such as `train.txt`, or else from the folders' names. If
    `only` names a split, the others may be left out.
    """
    if config is None:
        layout = Layout()
    elif config.suffix == ".data":
        layout = _from_darknet(config, folder)
    else:
        layout = _from_yaml(config, folder, only)
    if not layout.images:
        _add_unconfigured_images(layout, folder)
    return layout


# data.yaml


def _from_yaml(path: Path, folder: DataFolder, only: str | None) -> Layout:
    config = read_yaml(path)
    layout = Layout(
        keypoint_settings={key: config[key] for key in KEYPOINT_KEYS if config.get(key)}
    )
    if config.get("names"):
        _set_names(layout, config, path)
    entries = _split_entries(config, path)
    wanted = [entry for entry in entries if entry.split == only]
    # Without names, every label file has a say in the classes.
    is_partial = bool(wanted and layout.names)

    bases = _yaml_bases(path.parent, config.get("path"))
    for entry in wanted if is_partial else entries:
        images = _images_at(locate(entry.path, bases), bases, folder, layout)
        layout.images[entry.split] += images
        if images:
            continue
        fault = (
            f"`{entry.key}: {entry.path}` leads to no images. "
            "Correct it to a path from this file's folder."
        )
        if entry.split != "test" or is_partial:
            raise InputError(f"{path}: {fault}")
        layout.problems.append(Problem(path, None, fault))
    if entries and not is_partial and "test" not in layout.images:
        _add_test_folder(layout, folder)  # exports often leave it out of the file
    return layout


class _SplitEntry(NamedTuple):
    split: str
    key: str  # as the file spells it
    path: str


def _split_entries(config: dict[str, Any], path: Path) -> list[_SplitEntry]:
    entries = []
    for key, value in config.items():
        split = _split_for_key(key)
        if not split:
            continue
        for written in value if isinstance(value, list) else [value]:
            if not isinstance(written, str):
                raise InputError(f"{path}: `{key}` must be a path or a list of paths.")
            if written.lower() not in NO_PATH:
                entries.append(_SplitEntry(split, key, written))
    return entries


def _split_for_key(key: str) -> str | None:
    is_other_setting = key.lower() == "trainval" or "label" in key.lower()
    return None if is_other_setting else split_for_word(key)


def _yaml_bases(home: Path, stated: object) -> list[Path]:
    """List the folders that a split's path may start from, given the file's `path` key."""
    if not isinstance(stated, str) or not stated.strip("/\\~ "):
        return [home]
    literal = Path(os.path.expanduser(stated.replace("\\", "/")))
    return [home / literal, home, home / literal.name, literal]


def _add_test_folder(layout: Layout, folder: DataFolder) -> None:
    for candidate in (folder.root / "test/images", folder.root / "images/test"):
        if candidate.is_dir():
            taken = {image for images in layout.images.values() for image in images}
            free = [image for image in folder.images_in(candidate) if image not in taken]
            layout.images["test"] += free


def _set_names(layout: Layout, config: dict[str, Any], path: Path) -> None:
    names = config["names"]
    if isinstance(names, str):  # a file of names, or one class
        found = locate(names, [path.parent])
        if found and found.is_file():
            layout.names_file = found
            return
        names = [names]
    if isinstance(names, dict):
        if not all(key.isdecimal() and len(key) < 9 and int(key) < limits.CLASSES for key in names):
            raise InputError(
                f"{path}: the keys under `names` must be class numbers from 0 to "
                f"{limits.CLASSES - 1}."
            )
        by_number = {int(key): name for key, name in names.items()}
        names = [by_number.get(number, "") for number in range(max(by_number) + 1)]
    if not all(isinstance(name, str) for name in names):
        raise InputError(f"{path}: `names` must be a list of class names.")
    if config.get("nc") and config["nc"] != str(len(names)):
        raise InputError(
            f"{path}: `nc` does not match the {len(names)} classes under `names`. "
            "Correct one, or remove `nc`."
        )
    layout.names = [name.strip() or f"class{number}" for number, name in enumerate(names)]


# Darknet


def _from_darknet(path: Path, folder: DataFolder) -> Layout:
    settings = _darknet_settings(read_text(path))
    bases = _darknet_bases(path)
    layout = Layout()
    for key, split in (("train", "train"), ("valid", "val"), ("val", "val"), ("test", "test")):
        if settings.get(key):
            images = _images_at(locate(settings[key], bases), bases, folder, layout)
            fault = f"`{key} = {settings[key]}` leads to no images."
            if images:
                layout.images[split] += images
            elif split == "train":
                raise InputError(f"{path}: {fault} Correct it to a path from this file's folder.")
            else:  # often a line that is left from a template
                layout.problems.append(Problem(path, None, fault))
    if settings.get("names"):
        layout.names_file = locate(settings["names"], bases)
    return layout


def _darknet_settings(text: str) -> dict[str, str]:
    pairs = re.findall(r"^[ \t]*(\w+)[ \t]*=(.*)$", "\n".join(text.splitlines()), re.MULTILINE)
    return {key.lower(): value.strip() for key, value in pairs}


def _darknet_bases(path: Path) -> list[Path]:
    """List the folders that paths may start from: Darknet runs in the one above `data/`."""
    return [path.parent, path.parent.parent]


# Folders and lists of images


def _add_unconfigured_images(layout: Layout, folder: DataFolder) -> None:
    for entry in folder.entries(".txt"):
        stem = entry.name[:-4]
        split = _split_for_key(stem)
        if split and _is_image_list(entry.path):
            layout.images[split] += _listed_images(entry.path, [folder.root], folder, layout)
    if layout.images:
        listed = {image for images in layout.images.values() for image in images}
        unlisted = [image for image in folder.images if image not in listed]
        if unlisted:
            layout.notes.append(
                f"{len(unlisted)} images, such as {unlisted[0]}, are in none of the lists of "
                "images, and are not used."
            )
        return

    layout.is_guessed = True
    for image in folder.images:
        layout.images[folder.split_of_image(image)].append(image)


def _is_image_list(path: Path) -> bool:
    lines = peek(path).strip().splitlines()
    return bool(lines) and is_image(lines[0].strip().strip('"'))


def _images_at(
    path: Path | None, bases: Sequence[Path], folder: DataFolder, layout: Layout
) -> list[Path]:
    """List the images that a folder, a list file or a single image stands for."""
    if path is None:
        return []
    if path.is_dir():
        return folder.images_in(path)
    return [path] if is_image(path) else _listed_images(path, bases, folder, layout)


def _listed_images(
    list_file: Path, bases: Sequence[Path], folder: DataFolder, layout: Layout
) -> list[Path]:
    images = []
    missing = []
    bases = [list_file.parent, *bases]
    nearby = folder if list_file.is_relative_to(folder.root) else DataFolder(list_file.parent)
    for line, text in enumerate(read_text(list_file).splitlines(), start=1):
        written = text.strip().strip('"')
        if not written:
            continue
        image = locate(written, bases)
        if image is None:
            split = nearby.split_of_file(list_file)
            image = nearby.index.find(written, list_file.parent, split)
        if image:
            images.append(image)
        else:
            missing.append(Problem(list_file, line, f"there is no image '{written}'."))
    if missing and not images:
        raise InputError(
            f"{missing[0]} None of the listed images exists. "
            "Give their paths from this file's folder."
        )
    layout.problems += missing
    return images
