"""Which images train and which validate."""

import hashlib
import re
from pathlib import PurePath

from onelook.datasets.dataset import Dataset, Sample

SPLITS = ("train", "val", "test")
SPELLINGS = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "eval"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
VAL_SHARE = 0.2


def split_named_by(path: PurePath | str) -> str | None:
    """The split in a path such as `valid/images` or `instances_train2017.json`. The innermost name counts."""
    words = re.findall("[a-z]+", str(path).lower())
    return next((SPELLINGS[word] for word in reversed(words) if word in SPELLINGS), None)


def hold_out_validation(dataset: Dataset) -> None:
    """Moves about a fifth of the training images to "val".

    The choice is made from each file's name, so it is the same on every machine and survives added images.
    Roboflow's augmented copies of one photo (`photo_jpg.rf.<hash>.jpg`) stay together.
    """

    def rank(sample: Sample) -> float:
        original = sample.path.stem.split(".rf.")[0].encode(errors="replace")
        return int.from_bytes(hashlib.sha256(original).digest()[:6]) / 2**48

    samples = dataset.splits["train"]
    ranks = [rank(sample) for sample in samples]
    labelled = [value for value, sample in zip(ranks, samples, strict=True) if len(sample.xyxy)]
    if len(set(labelled)) < 2:
        dataset.splits["val"] = samples
        dataset.notes.append(
            "There are too few labelled images to hold any out, so val is the same as train."
        )
        return
    # However few the images, each side gets a labelled one.
    limit = min(
        max(VAL_SHARE, sorted(set(labelled))[1] if min(labelled) >= VAL_SHARE else 0), max(labelled)
    )
    dataset.splits["train"] = [
        sample for value, sample in zip(ranks, samples, strict=True) if value >= limit
    ]
    dataset.splits["val"] = [
        sample for value, sample in zip(ranks, samples, strict=True) if value < limit
    ]
    dataset.notes.append(
        f"There is no validation split, so {len(dataset.splits['val'])} of the {len(samples)} images are held out "
        "for it. They are chosen by file name, and are the same every time."
    )
