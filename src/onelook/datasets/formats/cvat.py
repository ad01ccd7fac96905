"""CVAT's own XML: one file with the shapes of each image, or with tracks through a video."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

import hotcoco
import numpy as np

from onelook.datasets.builder import DatasetBuilder
from onelook.datasets.dataset import Dataset
from onelook.datasets.folder import DataFolder
from onelook.datasets.formats.groups import Point, ShapeGroups
from onelook.datasets.formats.parsing import clean_name, expecting, find_tables, read_xml
from onelook.datasets.labels import (
    NO_BOX,
    ImageLabels,
    Label,
    box_around,
    ellipse,
    from_xywh,
    rotated,
    to_number,
    with_outline,
)
from onelook.datasets.painted import PaintedOutline
from onelook.datasets.splits import split_in_name
from onelook.io import limits
from onelook.structures.boxes import Array

NAME = "CVAT XML"
FILE_PER_IMAGE = False
SHAPES_WITH_AREA = ("box", "polygon", "ellipse", "mask")
OBJECT_LABEL_TYPES = ("any", "rectangle", "polygon", "ellipse", "mask", "skeleton")
SVG_LINE = re.compile(r'data-node-from="(\d+)"[^>]*?data-node-to="(\d+)"')
SVG_NODE = re.compile(r'data-node-id="(\d+)"[^>]*?data-label-name="([^"]*)"')


def find(folder: DataFolder) -> list[Path]:
    return find_tables(folder, ".xml", _looks_like_cvat)


def _looks_like_cvat(text: str) -> bool:
    return "<annotations" in text and re.search(r"<(image|track|meta)\b", text) is not None


def read(folder: DataFolder, files: Sequence[Path], only: str | None) -> Dataset:
    builder = DatasetBuilder(folder, NAME)
    for path in builder.files_to_read(files):
        root = read_xml(path, limits.TABLE_BYTES)
        _register_labels(root.findall("meta/*/labels/label"), path, builder)
        with expecting(NAME, path):
            entries = [_image_labels(image, path, builder) for image in root.iterfind("image")]
            entries += _track_labels(root, path, builder)
        builder.add_file(path, entries)
    return builder.build()


def _register_labels(definitions: Sequence[Element], path: Path, builder: DatasetBuilder) -> None:
    """Number the classes and the skeletons' keypoints in the order of the task's labels."""
    keypoint_ids = {}
    for definition in definitions:
        name = clean_name(definition.findtext("name"))
        if definition.findtext("parent"):
            (keypoint_ids[name],) = builder.keypoints.register([name], path)
        elif name and definition.findtext("type", "any") in OBJECT_LABEL_TYPES:
            builder.class_id(name)

    for drawing in (definition.findtext("svg", "") for definition in definitions):
        nodes = SVG_NODE.findall(drawing)
        ids = {node: keypoint_ids[name] for node, name in nodes if name in keypoint_ids}
        lines = SVG_LINE.findall(drawing)
        builder.keypoints.add_edges((ids[a], ids[b]) for a, b in lines if a in ids and b in ids)


def _image_labels(image: Element, path: Path, builder: DatasetBuilder) -> ImageLabels:
    name = image.attrib["name"]
    subset = image.get("subset", "")  # a project's export has a folder for each
    return ImageLabels(
        file_name=f"{subset}/{name}" if subset else name,
        labels=_labels([shape for shape in image if shape.tag != "tag"], name, path, builder),
        size=(to_number(image.get("width")), to_number(image.get("height"))),
        split=split_in_name(subset),
    )


def _track_labels(root: Element, path: Path, builder: DatasetBuilder) -> list[ImageLabels]:
    """List the frames that tracks pass through, named as CVAT names the frames that it exports."""
    shapes_by_frame = defaultdict(list)
    for track in root.iterfind("track"):
        for shape in track:
            if "frame" in shape.attrib and shape.get("outside") != "1":
                shape.set("label", track.attrib["label"])
                shape.set("group_id", track.get("group_id", ""))
                name = f"frame_{int(shape.attrib['frame']):06d}"
                shapes_by_frame[track.get("subset", ""), name].append(shape)
    entries = []
    for (subset, name), shapes in sorted(shapes_by_frame.items()):
        if labels := _labels(shapes, name, path, builder):
            entries.append(ImageLabels(f"{subset}/{name}", labels, split=split_in_name(subset)))
    return entries


def _labels(
    shapes: Sequence[Element], image_name: str, path: Path, builder: DatasetBuilder
) -> list[Label]:
    groups = ShapeGroups()
    # Boxes come first, since a skeleton may be grouped with one.
    for shape in sorted(shapes, key=lambda shape: shape.tag == "skeleton"):
        name = f"a {shape.tag} shape in {image_name}"
        class_name = clean_name(shape.attrib["label"])
        group: object = None if shape.get("group_id", "") in ("", "0") else shape.get("group_id")
        if shape.tag not in (*SHAPES_WITH_AREA, "skeleton", "points") or not class_name:
            builder.report(path, None, f"{name} has no area or no class, and is left out.")
        elif shape.tag in SHAPES_WITH_AREA:
            label = Label(builder.class_id(class_name), NO_BOX, name=name)
            groups.add(_with_shape(label, shape), group)
        else:
            points = _points(shape, name)
            if shape.tag == "skeleton" and points and not groups.has_object(group):
                group = shape  # one of its own
                xyxy = box_around(np.array([(point.x, point.y) for point in points]))
                groups.add(Label(builder.class_id(class_name), xyxy, name=name), group)
            for point in points:
                groups.add_point(point, group)
    return groups.labels(builder, path)


def _with_shape(label: Label, shape: Element) -> Label:
    def numbers(*keys: str) -> list[float]:
        return [to_number(shape.get(key)) for key in keys]

    degrees = to_number(shape.get("rotation", 0))  # clockwise, about the centre
    if shape.tag == "box":
        x1, y1, x2, y2 = numbers("xtl", "ytl", "xbr", "ybr")
        return rotated(label._replace(xyxy=(x1, y1, x2, y2)), degrees)
    if shape.tag == "ellipse":
        x, y, radius_x, radius_y = numbers("cx", "cy", "rx", "ry")
        return ellipse(label, x, y, radius_x, radius_y, degrees)
    if shape.tag == "mask":
        left, top, width, height = numbers("left", "top", "width", "height")
        label = label._replace(xyxy=from_xywh(left, top, width, height))
        if not shape.get("rle"):
            return label
        pixels = _decode_runs(shape.attrib["rle"], int(width), int(height))
        return label._replace(polygons=PaintedOutline.from_pixels(pixels, (int(left), int(top))))
    return with_outline(label, _coordinates(shape))


def _decode_runs(text: str, width: int, height: int) -> Array:
    """CVAT's runs go row by row, and so are COCO's runs of the transposed mask."""
    if not 0 < width * height <= limits.IMAGE_PIXELS:
        raise ValueError("a mask has an impossible size")
    counts = [int(count) for count in text.split(",")]
    return hotcoco.mask.decode({"size": [width, height], "counts": counts}).T


def _points(shape: Element, name: str) -> list[Point]:
    """List the keypoints of a skeleton, or of a shape of points. Several of those are numbered."""
    points = []
    for element in shape.iter("points"):
        if element.get("outside") == "1":
            continue
        coordinates = _coordinates(element).tolist()
        visibility = 1 if element.get("occluded") == "1" else 2
        for number, (x, y) in enumerate(coordinates):
            keypoint = clean_name(element.attrib["label"]) if len(coordinates) == 1 else str(number)
            points.append(Point(keypoint, x, y, visibility, name))
    return points


def _coordinates(shape: Element) -> Array:
    return np.array(re.split("[,;]", shape.attrib["points"].strip("; ")), float).reshape(-1, 2)
