"""Where a YOLO data set keeps its class names and the images of each split."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from onelook.datasets.dataset import Problem
from onelook.datasets.locate import ImageIndex, locate
from onelook.datasets.splits import SPELLINGS, split_named_by
from onelook.errors import InputError, require
from onelook.io import limits
from onelook.io.images import is_image
from onelook.io.reading import read_text, walk_files

NAME_FILES = (
    "classes.txt",
    "obj.names",
    "classes.names",
    "_darknet.labels",
    "labels.txt",
    "predefined_classes.txt",
)


class YoloLayout(NamedTuple):
    root: Path
    names: list[str]  # empty when nothing names the classes
    images: dict[str, list[Path]]  # by split
    problems: list[Problem]
    numbering: dict[
        Path, list[int]
    ]  # for folders with a class list of their own: its ids -> those of `names`
    keypoints: bool = False  # the rows go on after the box


def layout_from_yaml(path: Path, config: dict[str, Any]) -> YoloLayout:
    root, stated = path.parent, config.get("path")
    bases = [root]
    if isinstance(stated, str) and stated.strip("/\\~ "):
        literal = Path(os.path.expanduser(stated.replace("\\", "/")))
        bases = [root / literal, root, root / literal.name, literal]
    problems: list[Problem] = []
    images: dict[str, list[Path]] = defaultdict(list)
    for key, entries in config.items():
        split = SPELLINGS.get(key.lower()) if key.lower() != "trainval" else None
        for entry in (entries if isinstance(entries, list) else [entries]) if split else []:
            require(isinstance(entry, str), f"{path}: `{key}` must be a path or a list of paths.")
            if entry.lower() in ("", "null", "none", "~"):
                continue
            found = locate(entry, bases)
            listed = (
                []
                if found is None
                else _images_in(found)
                if found.is_dir()
                else _listed(found, bases, problems)
            )
            fault = f"`{key}: {entry}` leads to no images. Correct it to a path from this file's folder."
            require(listed or split == "test", f"{path}: {fault}")
            problems += [] if listed else [Problem(path, None, fault)]
            images[str(split)] += listed
    if images and "test" not in images:  # exports often leave it out of the file
        folders = filter(Path.is_dir, (root / "test/images", root / "images/test"))
        named = {image for listed in images.values() for image in listed}
        images["test"] = [
            image for folder in folders for image in _images_in(folder) if image not in named
        ]
    names = _names_from_yaml(path, config) if config.get("names") else None
    numbering: dict[Path, list[int]] = {}
    if not images or names is None:
        found_layout = layout_from_folder(root, list(walk_files(root)), images)
        numbering = {} if names else found_layout.numbering
        images, problems, names = (
            found_layout.images,
            problems + found_layout.problems,
            names or found_layout.names,
        )
    return YoloLayout(root, names, images, problems, numbering, "kpt_shape" in config)


def layout_from_folder(
    root: Path, files: Sequence[Path], images: dict[str, list[Path]] | None = None
) -> YoloLayout:
    """Without a YAML file: names from a `classes.txt`, and splits from list files or else from folder names."""
    problems: list[Problem] = []
    if not images:
        images = defaultdict(list)
        for path in files:
            split = (
                SPELLINGS.get(path.stem.lower())
                if path.parent == root and path.suffix == ".txt"
                else None
            )
            if (
                split
                and path.stem != "trainval"
                and is_image(Path(read_text(path).strip().partition("\n")[0].strip()))
            ):
                images[split] += _listed(path, [root], problems)
    if not images:
        for path in filter(is_image, files):
            images[split_named_by(path.parent.relative_to(root)) or "train"].append(path)

    # LabelImg writes a class list into each folder, in the order in which the classes turned up there.
    name_files = [path for name in NAME_FILES for path in files if path.name.lower() == name]
    lists: dict[Path, list[str]] = {}
    for path in name_files + [path for path in files if path.suffix == ".names"]:
        lists.setdefault(
            path.parent, [line.strip() for line in read_text(path).splitlines() if line.strip()]
        )
    longest = max(lists.values(), key=len, default=list[str]())
    names = longest + sorted({name for others in lists.values() for name in others} - set(longest))
    numbering = {
        folder: [names.index(name) for name in own]
        for folder, own in lists.items()
        if len(lists) > 1
    }
    return YoloLayout(root, names, images, problems, numbering)


def _images_in(folder: Path) -> list[Path]:
    return list(filter(is_image, walk_files(folder)))


def _listed(list_file: Path, bases: Sequence[Path], problems: list[Problem]) -> list[Path]:
    if is_image(list_file):
        return [list_file]
    images, index = [], None
    for line, written in enumerate(read_text(list_file).splitlines(), start=1):
        if written := written.strip().strip('"'):
            found = locate(written, [list_file.parent, *bases])
            if found is None:
                index = index or ImageIndex(list_file.parent, _images_in(list_file.parent))
                found = index.find(written, list_file)
            if found is None:
                problems.append(Problem(list_file, line, f"there is no image '{written}'."))
            else:
                images.append(found)
    if problems and not images:
        raise InputError(
            f"{problems[0]} None of the listed images exists. Give their paths from this file's folder."
        )
    return images


def _names_from_yaml(path: Path, config: dict[str, Any]) -> list[str]:
    names = config["names"]
    if isinstance(names, str):  # a file of names, or one class
        found = locate(names, [path.parent])
        names = read_text(found).strip().splitlines() if found and found.is_file() else [names]
    if isinstance(names, dict):
        require(
            all(key.isdecimal() and len(key) < 9 and int(key) < limits.CLASSES for key in names),
            f"{path}: the keys under `names` must be class numbers from 0 to {limits.CLASSES - 1}.",
        )
        numbered = {int(key): name for key, name in names.items()}
        names = [numbered.get(index, f"class{index}") for index in range(max(numbered) + 1)]
    require(
        all(isinstance(name, str) for name in names),
        f"{path}: `names` must be a list of class names.",
    )
    count = config.get("nc") or str(len(names))
    require(
        count == str(len(names)),
        f"{path}: `nc` does not match the {len(names)} classes under `names`. Correct one, or remove `nc`.",
    )
    return [name.strip() for name in names]
