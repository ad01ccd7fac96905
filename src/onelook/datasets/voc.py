"""Pascal VOC data sets: one XML file for each image."""

import io
from collections.abc import Sequence
from pathlib import Path, PurePath
from xml.etree import ElementTree

from onelook.datasets.dataset import Dataset, Problem, Sample
from onelook.datasets.locate import ImageIndex, folded, parts_of
from onelook.datasets.samples import Label, make_sample, refuse_fractions, to_number
from onelook.datasets.splits import SPELLINGS
from onelook.errors import InputError
from onelook.io import limits
from onelook.io.images import is_image
from onelook.io.reading import read_bytes, read_text

CORNERS = ("xmin", "ymin", "xmax", "ymax")


def read_voc(root: Path, files: Sequence[Path]) -> Dataset:
    dataset = Dataset(root, "Pascal VOC", [], {}, [])
    index = ImageIndex(root, filter(is_image, files))
    listed = _image_sets(files)
    class_ids: dict[str, int] = {}
    missing, unlisted = [], 0
    for path in (path for path in files if path.suffix.lower() == ".xml"):
        try:
            annotation = _parse(path)
        except InputError as error:
            dataset.problems.append(Problem.from_error(path, error))
            continue
        if annotation.tag != "annotation":
            continue
        # The XML file's own name comes first: <filename> goes stale when pairs of files are renamed.
        written = (annotation.findtext("filename") or "").strip()
        image = index.find(path.stem + PurePath(written).suffix, path) or index.find(
            path.name, path, any_suffix=True
        )
        if (image := image or index.find(written, path, any_suffix=True)) is None:
            missing.append(
                Problem(path, None, f"no one image is named like this file, or '{written}'.")
            )
            continue
        split = (
            listed.get(folded(path.stem))
            if listed
            else index.split_of(path.parent) or index.split_of(image.parent)
        )
        if listed and not split:
            unlisted += 1
        elif sample := _sample(annotation, path, image, class_ids, dataset.problems):
            dataset.splits.setdefault(split or "train", []).append(sample)

    samples = [sample for split in dataset.splits.values() for sample in split]
    if missing and not samples:
        raise InputError(
            f"{missing[0]} No label file has its image. Put the images under {root}, named like them."
        )
    refuse_fractions(samples, root, "Pascal VOC")
    dataset.problems.extend(missing)
    if unlisted:
        dataset.notes.append(
            f"{unlisted} labelled images are in none of the lists in ImageSets/Main, and are not used."
        )
    if not listed and (
        bare := len(set(filter(is_image, files)) - {sample.path for sample in samples})
    ):
        dataset.notes.append(f"{bare} images have no readable XML file, and are not used.")

    # The files do not number their classes, so the order is alphabetical.
    dataset.names.extend(sorted(class_ids))
    final = {class_ids[name]: position for position, name in enumerate(dataset.names)}
    for sample in samples:
        sample.class_ids[:] = [final[class_id] for class_id in sample.class_ids]
    return dataset


def _parse(path: Path) -> ElementTree.Element:
    content, depth = io.BytesIO(read_bytes(path, limits.LABEL_FILE_BYTES).lstrip()), 0
    try:  # expat itself bounds the expansion of entities, and fetches nothing
        for event, element in ElementTree.iterparse(content, ("start", "end")):  # noqa: B007 (the root ends last)
            depth += 1 if event == "start" else -1
            if depth > limits.NESTING:
                raise InputError(
                    f"{path}: nested deeper than the limit of {limits.NESTING} levels."
                )
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f"{path}: this is not valid XML ({error}).") from error
    return element


def _sample(
    annotation: ElementTree.Element,
    path: Path,
    image: Path,
    class_ids: dict[str, int],
    problems: list[Problem],
) -> Sample | None:
    labels = []
    for number, entry in enumerate(
        annotation.findall("object"), start=1
    ):  # an object's <part>s are not objects
        if name := (entry.findtext("name") or "").strip():
            xyxy = tuple(to_number(entry.findtext(f"bndbox/{corner}")) for corner in CORNERS)
            labels.append(
                Label(
                    class_ids.setdefault(name, len(class_ids)),
                    xyxy,
                    name=f"object {number} ({name})",
                    difficult=to_number(entry.findtext("difficult")) == 1,
                )
            )
        else:
            problems.append(
                Problem(path, None, f"object {number} has no class name, and is left out.")
            )
    size = (
        to_number(annotation.findtext("size/width")),
        to_number(annotation.findtext("size/height")),
    )
    return make_sample(image, labels, path, problems, size)


def _image_sets(files: Sequence[Path]) -> dict[str, str]:
    """File name without its suffix -> split, from the lists in ImageSets/Main."""
    lists = [
        path for path in files if path.parent.name == "Main" and path.stem.lower() in SPELLINGS
    ]
    split_of = {}
    # trainval goes first, so that train and val overrule it.
    for path in sorted(lists, key=lambda path: path.stem.lower() != "trainval"):
        for line in filter(parts_of, read_text(path).splitlines()):
            name = PurePath(parts_of(line)[-1])
            split_of[folded(name.stem if is_image(Path(name)) else name.name)] = SPELLINGS[
                path.stem.lower()
            ]
    return split_of
