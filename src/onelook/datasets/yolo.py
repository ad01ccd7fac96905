"""YOLO data sets: one text file of labels for each image."""

from functools import cache
from pathlib import Path

from onelook.core.errors import InputError
from onelook.core.reading import read_text
from onelook.datasets.dataset import Dataset, Problem, Sample
from onelook.datasets.locate import folded
from onelook.datasets.samples import make_sample
from onelook.datasets.splits import SPELLINGS
from onelook.datasets.yolo_layout import NAME_FILES, YoloLayout
from onelook.datasets.yolo_rows import RowReader

IMAGE_FOLDERS = ("images", "image", "imgs", "img", "jpegimages")
LABEL_FOLDERS = ("labels", "Labels", "LABELS", "label", "annotations", "Annotations")


def read_yolo(layout: YoloLayout) -> Dataset:
    problems = layout.problems
    reader = RowReader(layout.names, problems, layout.keypoints)
    labels_for = cache(_label_files)

    @cache
    def numbering(folder: Path) -> list[int] | None:
        return next((layout.numbering[home] for home in (folder, *folder.parents) if home in layout.numbering), None)

    unmatched: set[Path] = set()
    matched: set[Path] = set()
    splits: dict[str, list[Sample]] = {}
    for split, images in layout.images.items():
        splits[split] = []
        for image in dict.fromkeys(images):
            files = labels_for(image.parent)
            label_file = files.get(folded(image.stem)) or files.get(folded(image.name))  # a.txt, or a.jpg.txt
            try:
                labels = (
                    reader.read(read_text(label_file), label_file, numbering(label_file.parent)) if label_file else []
                )
            except InputError as error:  # as background, the image would teach that its objects are nothing
                problems.append(Problem.from_error(label_file or image, error))
            else:
                if sample := make_sample(image, labels, label_file or image, problems, stated_size=None):
                    splits[split].append(sample)
            matched.add(label_file or image)
    reader.refuse_ruinous_mistakes()

    for folder in {image.parent for images in layout.images.values() for image in images}:
        present = {
            folded(name) for path in folder.iterdir() if path.suffix != ".txt" for name in (path.stem, path.name)
        }
        unmatched |= {path for stem, path in labels_for(folder).items() if stem not in present}
    problems += [Problem(path, None, "no image has this label file's name.") for path in sorted(unmatched - matched)]

    dataset = Dataset(layout.root, "YOLO", layout.names, splits, problems)
    if not layout.names and reader.used:
        dataset.names.extend(f"class{index}" for index in range(max(reader.used) + 1))
        dataset.notes.append("No data.yaml or classes.txt names the classes, so they are called class0, class1, ...")
    return dataset


def _label_files(image_folder: Path) -> dict[str, Path]:
    """The label files for a folder of images, by name: under `labels` in place of `images`, or beside them."""
    parts = image_folder.parts
    folders = [
        Path(*parts[:position], labels, *parts[position + 1 :])
        for position in reversed(range(len(parts)))
        if parts[position].lower() in IMAGE_FOLDERS
        for labels in LABEL_FOLDERS
    ]
    folders += [image_folder, *(image_folder / labels for labels in LABEL_FOLDERS)]
    folders += [image_folder.parent / "labels" / image_folder.name]
    for folder in filter(Path.is_dir, folders):
        if files := {folded(path.stem): path for path in sorted(folder.iterdir()) if _is_label_file(path)}:
            return files
    return {}


def _is_label_file(path: Path) -> bool:
    name = path.name.lower()
    is_other = name in NAME_FILES or name.startswith((".", "readme", "license")) or name[:-4] in SPELLINGS
    return name.endswith(".txt") and not is_other
