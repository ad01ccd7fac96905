"""Whole training commands, ours beside the peer's default and its best: YOLOv8n from scratch.

python benchmarks/training.py speed       5 epochs on Aquarium
python benchmarks/training.py accuracy    30 epochs on BCCD and Aquarium
"""

import argparse
import json
import os
import sys
from typing import NamedTuple

from peer import SHARED, copy_for_peer, fresh, measure, ours, peer_ap, row, yolo

import onelook

TUNED = {"optimizer": "MuSGD", "nbs": 16, "lr0": 0.02, "momentum": 0.9}  # its most accurate
FASTEST = {"cache": "ram", "plots": False, "val": False, "deterministic": False}
PRESETS = {
    "speed": {"data": ["aquarium"], "epochs": 5, "peers": ["default", "fastest"]},
    "accuracy": {"data": ["bccd", "aquarium"], "epochs": 30, "peers": ["default", "tuned"]},
}

# By default the peer trains on one thread, and it resets the count as it starts.
ON_EVERY_CORE = """
import json, os, sys
os.environ["OMP_NUM_THREADS"] = sys.argv[1]
import torch
from ultralytics import YOLO
model = YOLO("yolov8n.yaml")
model.add_callback("on_train_epoch_start", lambda _: torch.set_num_threads(int(sys.argv[1])))
model.train(**json.loads(sys.argv[2]))
"""


class Result(NamedTuple):
    seconds: float
    ap: float


def train_peer(
    dataset: onelook.Dataset, imgsz: int, epochs: int, every_core: bool = False, **options: object
) -> Result:
    data = copy_for_peer(dataset)
    out = fresh("peer")
    options |= {"data": str(data), "imgsz": imgsz, "epochs": epochs}
    options |= {"project": str(out), "name": "run"}
    if every_core:
        cost = measure(sys.executable, "-c", ON_EVERY_CORE, os.cpu_count(), json.dumps(options))
    else:
        cost = yolo("train", model="yolov8n.yaml", **options)
    return Result(cost.seconds, peer_ap(out / "run/weights/best.pt", data, imgsz))


def train_ours(dataset: onelook.Dataset, imgsz: int, epochs: int, *switches: str) -> Result:
    out = fresh("ours")
    cost = ours("train", dataset.source, *switches, model="n", imgsz=imgsz, epochs=epochs, out=out)
    return Result(cost.seconds, onelook.Detector(out).evaluate(dataset).ap)


def main() -> None:
    peers = {
        "default": {},
        "fastest": {"every_core": True, **FASTEST},
        "tuned": {"every_core": True, **FASTEST, **TUNED},
    }
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    parser.add_argument("preset", choices=PRESETS)
    parser.add_argument("--data", nargs="+", help="data sets in the shared folder, or paths")
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--peers", nargs="*", choices=peers)
    parser.add_argument("--imgsz", type=int, default=320)
    parser.set_defaults(**PRESETS[parser.parse_args().preset])
    options = parser.parse_args()

    row("data", "run", "seconds", "AP", "its time / ours")
    for name in options.data:
        dataset = onelook.load_dataset(SHARED / "datasets" / name)
        own = train_ours(dataset, options.imgsz, options.epochs)
        row(name, "onelook", *own, 1.0)
        for peer in options.peers:
            result = train_peer(dataset, options.imgsz, options.epochs, **peers[peer])
            row(name, f"peer, {peer}", *result, result.seconds / own.seconds)


if __name__ == "__main__":
    main()
