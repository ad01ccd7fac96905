"""AP with default settings, at 320 px. onelook alone; the peer is not needed.

python benchmarks/accuracy.py [CASE ...] [--seeds 0 1] [--coco-trained WEIGHTS]
"""

import argparse
import os
import statistics
import tempfile
from dataclasses import replace
from pathlib import Path

import onelook

SHARED = Path(os.environ.get("ONELOOK_SHARED", Path(__file__).parents[2] / "shared")).absolute()
DATASETS = SHARED / "datasets"

# name -> the data set, the fraction of its labels to use, and the settings
CASES = {
    "aquarium-10": ("aquarium", 1, {"epochs": 10}),
    "aquarium-30": ("aquarium", 1, {"epochs": 30}),
    "bccd-30": ("bccd", 1, {"epochs": 30}),
    "bccd-100": ("bccd", 1, {"epochs": 100}),
    "scratch": ("aquarium", 1, {"epochs": 10, "model": "n"}),
    "scratch-teacher": ("aquarium", 1, {"epochs": 10, "model": "n", "teacher": "dinov2"}),
    "quarter": ("aquarium", 0.25, {"epochs": 30, "teacher": "dinov2"}),
    "quarter-unlabelled": (
        "aquarium",
        0.25,
        {"epochs": 30, "teacher": "dinov2", "unlabelled": DATASETS / "aquarium/train/images"},
    ),
    "coco-trained": ("aquarium", 1, {"epochs": 10, "imgsz": 256}),
}


def train_once(name: str, fraction: float, settings: dict[str, object]) -> float:
    dataset = onelook.load_dataset(DATASETS / name)
    some = dataset.split("train")[:: round(1 / fraction)]
    dataset = replace(dataset, splits={**dataset.splits, "train": some})
    with tempfile.TemporaryDirectory() as out:
        return onelook.train(dataset, out=out, **{"imgsz": 320, **settings}).ap


def main() -> None:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    parser.add_argument("--coco-trained", metavar="WEIGHTS", help="a YOLOv8s, for that case")
    options = parser.parse_args()

    for case in options.cases or CASES:
        name, fraction, settings = CASES[case]
        if case == "coco-trained":
            if not options.coco_trained:
                print("coco-trained is left out: it needs --coco-trained")
                continue
            settings = {**settings, "model": options.coco_trained}
        aps = [train_once(name, fraction, {**settings, "seed": seed}) for seed in options.seeds]
        print(f"| {case} | {statistics.mean(aps):.3f} | {aps} |", flush=True)


if __name__ == "__main__":
    main()
