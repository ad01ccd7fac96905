"""Gather the bundled model's training data in one folder, without any benchmark image.

python pretraining/gather.py PHOTOS LABELS OUT

PHOTOS are photos from outside Pascal VOC, and LABELS what label_photos.py wrote for them.
"""

import os
import shutil
import sys
from pathlib import Path

import yaml

import onelook
from onelook.datasets.duplicates import have_near_duplicates
from onelook.io.images import is_image

SHARED = Path(os.environ.get("ONELOOK_SHARED", Path(__file__).parents[2] / "shared")).absolute()
VOC = SHARED / "datasets/voc2007"


def benchmark_images() -> list[Path]:
    """List every image that anything is measured on: all shared sets but VOC's train split."""
    images = filter(is_image, (SHARED / "datasets").rglob("*"))
    return [image for image in images if not image.is_relative_to(VOC / "images/train")]


def gather(photos: Path, labels: Path, out: Path) -> None:
    label_of = {image: labels / f"{image.stem}.txt" for image in photos.glob("*.jpg")}
    for image in VOC.glob("images/train/*.jpg"):
        label_of[image] = VOC / f"labels/train/{image.stem}.txt"
    images = sorted(label_of)
    is_leak = have_near_duplicates(images, benchmark_images())

    for kind in ("images", "labels"):
        (out / kind).mkdir(parents=True)
    for image, leaks in zip(images, is_leak, strict=True):
        if leaks:
            print(f"Left out: {image.name}")
        else:
            shutil.copyfile(image, out / "images" / image.name)
            shutil.copyfile(label_of[image], out / "labels" / label_of[image].name)

    names = onelook.load_dataset(VOC, only="val").names
    description = {"train": "images", "val": str(VOC / "images/val"), "names": names}
    (out / "data.yaml").write_text(yaml.safe_dump(description))


if __name__ == "__main__":
    gather(*map(Path, sys.argv[1:]))
