"""CVAT's own XML: one file with the shapes of each image, or with tracks through a video."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from onelook.datasets.builder import DatasetBuilder
from onelook.datasets.dataset import Dataset
from onelook.datasets.folder import DataFolder
from onelook.datasets.formats.parsing import clean_name, expecting, find_tables, read_xml
from onelook.datasets.labels import (
    NO_BOX,
    ImageLabels,
    Label,
    ellipse_box,
    from_xywh,
    rotated,
    to_number,
    with_outline,
)
from onelook.datasets.splits import split_in_name
from onelook.io import limits

NAME = "CVAT XML"
FILE_PER_IMAGE = False
SHAPES_WITH_AREA = ("box", "polygon", "ellipse", "mask")
OBJECT_LABEL_TYPES = ("any", "rectangle", "polygon", "ellipse", "mask")


def find(folder: DataFolder) -> list[Path]:
    return find_tables(folder, ".xml", _looks_like_cvat)


def _looks_like_cvat(text: str) -> bool:
    return "<annotations" in text and re.search(r"<(image|track|meta)\b", text) is not None


def read(folder: DataFolder, files: Sequence[Path], only: str | None) -> Dataset:
    builder = DatasetBuilder(folder, NAME)
    for path in builder.files_to_read(files):
        root = read_xml(path, limits.TABLE_BYTES)
        for definition in root.iterfind("meta/*/labels/label"):
            name = clean_name(definition.findtext("name"))
            if name and definition.findtext("type", "any") in OBJECT_LABEL_TYPES:
                builder.class_id(name)
        with expecting(NAME, path):
            entries = [_image_labels(image, path, builder) for image in root.iterfind("image")]
            entries = _with_tracks(entries, root, path, builder)
        builder.add_file(path, entries)
    return builder.build()


def _image_labels(image: Element, path: Path, builder: DatasetBuilder) -> ImageLabels:
    name = image.attrib["name"]
    subset = image.get("subset", "")  # a project's export has a folder for each
    shapes = [shape for shape in image if shape.tag != "tag"]
    labels = [_label(shape, shape.attrib["label"], name, path, builder) for shape in shapes]
    return ImageLabels(
        file_name=f"{subset}/{name}" if subset else name,
        labels=list(filter(None, labels)),
        size=(to_number(image.get("width")), to_number(image.get("height"))),
        split=split_in_name(subset),
    )


def _with_tracks(
    entries: list[ImageLabels], root: Element, path: Path, builder: DatasetBuilder
) -> list[ImageLabels]:
    """Add the frames that tracks pass through, named as CVAT names the frames that it exports."""
    labels_by_frame = defaultdict(list)
    for track in root.iterfind("track"):
        subset = track.get("subset", "")
        for shape in track:
            if "frame" in shape.attrib and shape.get("outside") != "1":
                name = f"frame_{int(shape.attrib['frame']):06d}"
                label = _label(shape, track.attrib["label"], name, path, builder)
                if label:
                    labels_by_frame[subset, name].append(label)
    return entries + [
        ImageLabels(f"{subset}/{name}", labels, split=split_in_name(subset))
        for (subset, name), labels in sorted(labels_by_frame.items())
    ]


def _label(
    shape: Element, class_name: str, image_name: str, path: Path, builder: DatasetBuilder
) -> Label | None:
    def numbers(*keys: str) -> list[float]:
        return [to_number(shape.get(key)) for key in keys]

    name = f"a {shape.tag} shape in {image_name}"
    class_name = clean_name(class_name)
    if shape.tag not in SHAPES_WITH_AREA or not class_name:
        builder.report(path, None, f"{name} has no area or no class, and is left out.")
        return None
    label = Label(builder.class_id(class_name), NO_BOX, name=name)
    degrees = to_number(shape.get("rotation", 0))  # clockwise, about the centre
    if shape.tag == "box":
        x1, y1, x2, y2 = numbers("xtl", "ytl", "xbr", "ybr")
        return rotated(label._replace(xyxy=(x1, y1, x2, y2)), degrees)
    if shape.tag == "ellipse":
        x, y, radius_x, radius_y = numbers("cx", "cy", "rx", "ry")
        return label._replace(xyxy=ellipse_box(x, y, radius_x, radius_y, degrees))
    if shape.tag == "mask":
        return label._replace(xyxy=from_xywh(*numbers("left", "top", "width", "height")))
    coordinates = re.split("[,;]", shape.attrib["points"].strip("; "))
    return with_outline(label, np.array(coordinates, float).reshape(-1, 2))
