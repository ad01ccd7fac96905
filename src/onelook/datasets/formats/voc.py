"""Pascal VOC: one XML file for each image, with corners in pixels."""

import math
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

from onelook.datasets.builder import DatasetBuilder
from onelook.datasets.dataset import Dataset, Problem
from onelook.datasets.folder import DataFolder
from onelook.datasets.formats.parsing import PEEKED_FILES, peek, read_xml
from onelook.datasets.labels import NO_BOX, ImageLabels, Label, from_centre, rotated, to_number
from onelook.errors import InputError
from onelook.io import limits

NAME = "Pascal VOC"
FILE_PER_IMAGE = True


def find(folder: DataFolder) -> list[Path]:
    entries = folder.entries(".xml")
    has_sidecars = any(folder.is_named_like_an_image(entry.name) for entry in entries)
    if has_sidecars or any("<bndbox" in peek(entry.path) for entry in entries[:PEEKED_FILES]):
        return [entry.path for entry in entries]
    return []


def read(folder: DataFolder, files: Sequence[Path], only: str | None) -> Dataset:
    builder = DatasetBuilder(folder, NAME)
    for path in files:
        try:
            annotation = read_xml(path, limits.LABEL_FILE_BYTES)
        except InputError as error:
            builder.problems.append(Problem.from_error(path, error))
            continue
        if annotation.tag == "annotation":
            builder.add_sidecar(path, _image_labels(annotation, path, builder))
    return builder.build(sort_names=True)


def _image_labels(annotation: Element, path: Path, builder: DatasetBuilder) -> ImageLabels:
    labels = []
    for number, element in enumerate(annotation.findall("object"), start=1):  # not their <part>s
        name = _text(element, "name")
        if name:
            labels.append(_label(element, builder.class_id(name), f"object {number} ({name})"))
        else:
            builder.report(path, None, f"object {number} has no class name, and is left out.")
    width = to_number(annotation.findtext("size/width"))
    height = to_number(annotation.findtext("size/height"))
    return ImageLabels(_text(annotation, "filename"), labels, (width, height))


def _label(element: Element, class_id: int, name: str) -> Label:
    box = element.find("bndbox")
    turned_box = element.find("robndbox")  # from roLabelImg
    xyxy = NO_BOX
    degrees = 0.0
    if box is not None:
        x1, y1, x2, y2 = _numbers(box, "xmin", "ymin", "xmax", "ymax")
        xyxy = (x1, y1, x2, y2)
        degrees = _cvat_rotation(element)
    elif turned_box is not None:
        xyxy = from_centre(*_numbers(turned_box, "cx", "cy", "w", "h"))
        degrees = math.degrees(to_number(turned_box.findtext("angle")))
    is_difficult = _text(element, "difficult").lower() in ("1", "1.0", "true")
    return rotated(Label(class_id, xyxy, name=name, is_difficult=is_difficult), degrees)


def _cvat_rotation(element: Element) -> float:
    for attributes in element.findall("attributes"):
        for attribute in attributes:
            if _text(attribute, "name") == "rotation":
                return to_number(attribute.findtext("value"))
    return 0.0


def _text(element: Element, tag: str) -> str:
    return (element.findtext(tag) or "").strip()


def _numbers(element: Element, *tags: str) -> list[float]:
    return [to_number(element.findtext(tag)) for tag in tags]
