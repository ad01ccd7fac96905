"""Gather the bundled model's training data in one folder, without any benchmark image.

python pretraining/gather.py PHOTOS LABELS VOC2012 OUT

PHOTOS are photos from outside Pascal VOC, and LABELS what label_photos.py wrote for them.
VOC2012 is that data set's folder, as published.
"""

import os
import shutil
import sys
from pathlib import Path

import yaml

import onelook
from onelook.datasets.dataset import Sample
from onelook.datasets.duplicates import have_near_duplicates
from onelook.io.images import is_image
from onelook.structures import boxes

SHARED = Path(os.environ.get("ONELOOK_SHARED", Path(__file__).parents[2] / "shared")).absolute()
VOC2007 = SHARED / "datasets/voc2007"

# The data sets that train.py's stages learn from, and the sources of each.
DATA_SETS = {"first.yaml": ["voc2007", "photos"], "second.yaml": ["voc2007", "voc2012"]}

Source = dict[Path, str]  # each image, and the text of its YOLO label file


def benchmark_images() -> list[Path]:
    """List every image that anything is measured on: all shared sets but VOC's train split."""
    images = filter(is_image, (SHARED / "datasets").rglob("*"))
    return [image for image in images if not image.is_relative_to(VOC2007 / "images/train")]


def read_yolo(images: Path, labels: Path) -> Source:
    return {image: (labels / f"{image.stem}.txt").read_text() for image in images.glob("*.jpg")}


def read_voc2012(folder: Path, names: list[str]) -> Source:
    """Read the detection task's images. In the folder's others, only some objects are labelled."""
    dataset = onelook.load_dataset(folder)
    assert dataset.names == names
    stems = set((folder / "ImageSets/Main/trainval.txt").read_text().split())
    samples = [sample for split in dataset.splits.values() for sample in split]
    return {sample.path: label_rows(sample) for sample in samples if sample.path.stem in stems}


def label_rows(sample: Sample) -> str:
    """Leave the difficult objects out, as `voc2007` does."""
    fractions = sample.xyxy / ([sample.width, sample.height] * 2)
    rows = []
    for index, box in enumerate(boxes.to_centres(fractions)):
        if sample.difficult is not None and sample.difficult[index]:
            continue
        text = " ".join(f"{number:.5f}" for number in box)
        rows.append(f"{sample.class_ids[index]} {text}\n")
    return "".join(rows)


def write_without_leaks(source: Source, is_leak: dict[Path, bool], out: Path) -> None:
    for kind in ("images", "labels"):
        (out / kind).mkdir(parents=True)
    for image, rows in source.items():
        if is_leak[image]:
            print(f"Left out: {image.name}")
        else:
            shutil.copyfile(image, out / "images" / image.name)
            (out / "labels" / f"{image.stem}.txt").write_text(rows)


def gather(photos: Path, labels: Path, voc2012: Path, out: Path) -> None:
    names = onelook.load_dataset(VOC2007, only="val").names
    sources = {
        "voc2007": read_yolo(VOC2007 / "images/train", VOC2007 / "labels/train"),
        "voc2012": read_voc2012(voc2012, names),
        "photos": read_yolo(photos, labels),
    }
    images = [image for source in sources.values() for image in source]
    is_leak = dict(zip(images, have_near_duplicates(images, benchmark_images()), strict=True))
    for name, source in sources.items():
        write_without_leaks(source, is_leak, out / name)

    for file_name, source_names in DATA_SETS.items():
        train = [f"{name}/images" for name in source_names]
        description = {"train": train, "val": str(VOC2007 / "images/val"), "names": names}
        (out / file_name).write_text(yaml.safe_dump(description))


if __name__ == "__main__":
    gather(*map(Path, sys.argv[1:]))
