"""Recognise pictures that are not data, where no marker says so: drawings, crops, masks, plots.

In YOLO an image without a label file is background. A drawing that was saved inside the data set
would therefore teach that the objects in it are nothing.
"""

import os
import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from statistics import median

from onelook.datasets.duplicates import similarity
from onelook.datasets.locate import IMAGE_FOLDERS
from onelook.datasets.splits import split_in_name

OUTPUT_FOLDER = re.compile(
    r"(^|[/_ -])(crops|masks?|plots|pred|preds|predict(ed|ions?)?|vis|visuali[sz]\w+)\d*(/|$)"
)
BACKGROUND_FOLDER = re.compile(r"background|negative|empty|\b(bg|neg|null|none|no)\b")
NUMBERED_COPY = re.compile(r"-\d+$")  # `a-2.jpg`, as `predict` saves when `a.jpg` is taken
DRAWN_ON = 0.5  # the similarity that an image keeps with boxes and captions on it
COMPARED_IMAGES = 9  # of each folder


def find_leftovers(label_of: Mapping[Path, Path | None], root: Path, is_guessed: bool) -> set[Path]:
    """Return the images that are not part of the data set.

    `label_of` has each image's label file. `is_guessed` says that no file lists the images.
    """
    by_folder = defaultdict(list)
    for image in label_of:
        by_folder[os.path.dirname(image)].append(image)
    labelled = {name for name, images in by_folder.items() if any(map(label_of.get, images))}
    # `predict --save drawn labels` leaves its pictures beside a folder of labels and class names.
    predicted = {name for name in labelled if os.path.isfile(f"{name}/labels/classes.txt")}
    predicted = {name for name in predicted if not split_in_name(os.path.basename(name))}
    own = (labelled - predicted) or labelled
    if not own or (own == by_folder.keys() and all(label_of.values())):
        return set()

    originals = defaultdict(list)
    for name in sorted(own):
        for image in by_folder[name]:
            originals[image.stem].append(image)
    keeps_images_apart = all(_is_image_folder(_below(name, root)) for name in own)

    leftovers = set()
    for name, images in by_folder.items():
        if name in own:
            unlabelled = [image for image in images if not label_of[image]]
            copies = [image for image in unlabelled if _has_original(image, originals)]
            if _are_drawn_copies(copies, originals):
                leftovers.update(copies)
            continue
        path = _below(name, root)
        if BACKGROUND_FOLDER.search(path.replace("_", " ")):
            continue
        is_stray = keeps_images_apart and not _is_image_folder(path) and not split_in_name(path)
        is_out_of_place = is_stray or OUTPUT_FOLDER.search(path) is not None
        is_bare = is_guessed and name not in labelled
        if (is_bare and is_out_of_place) or _are_drawn_copies(images, originals):
            leftovers.update(images)
    return leftovers


def _below(folder: str, root: Path) -> str:
    """Return a folder's path from the root, in lower case and with forward slashes."""
    return folder.removeprefix(str(root)).replace(os.sep, "/").lower()


def _is_image_folder(folder: str) -> bool:
    return any(name in IMAGE_FOLDERS for name in folder.split("/"))


def _has_original(image: Path, originals: Mapping[str, list[Path]]) -> bool:
    """Tell whether an image is named as a numbered copy of another in its folder."""
    stem = NUMBERED_COPY.sub("", image.stem)
    if stem == image.stem:
        return False
    return any(original.parent == image.parent for original in originals.get(stem, ()))


def _are_drawn_copies(images: list[Path], originals: Mapping[str, list[Path]]) -> bool:
    """Tell whether most of the images look like another image of their name."""
    scores = []
    for image in images[:: len(images) // COMPARED_IMAGES + 1]:
        stems = dict.fromkeys((NUMBERED_COPY.sub("", image.stem), image.stem))
        namesakes = [other for stem in stems for other in originals.get(stem, ()) if other != image]
        compared = namesakes[:COMPARED_IMAGES]
        scores.append(max((similarity(image, other) for other in compared), default=0))
    return bool(scores) and median(scores) >= DRAWN_ON
