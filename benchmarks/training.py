"""Whole training commands, ours beside the peer's default and its best: YOLOv8n from scratch.

python benchmarks/training.py speed       5 epochs on Aquarium
python benchmarks/training.py accuracy    30 epochs on BCCD and Aquarium
python benchmarks/training.py busy        ours on two cores of which one is taken, and on one core
python benchmarks/training.py catch-up --weights PT    our time to the AP that it fine-tunes to

With `--data potholes cattle ssdd`, both sides train masks, keypoints and rotated boxes.
"""

import argparse
import json
import os
import subprocess
import sys
from contextlib import nullcontext
from typing import NamedTuple

from peer import SHARED, copy_for_peer, fresh, held_to_avx2, measure, ours, peer_ap, row, yolo

import onelook
from onelook.machine import cores

TUNED = {"optimizer": "MuSGD", "nbs": 16, "lr0": 0.02, "momentum": 0.9}  # its most accurate
FASTEST = {"cache": "ram", "plots": False, "val": False, "deterministic": False}
TASK_OF_DATA = {"potholes": "segment", "cattle": "pose", "ssdd": "obb"}
PEER_NETWORKS = {
    "detect": "yolov8n",
    "segment": "yolov8n-seg",
    "pose": "yolov8n-pose",
    "obb": "yolov8n-obb",
}
PRESETS = {
    "speed": {"data": ["aquarium"], "epochs": 5, "peers": ["default", "fastest"]},
    "accuracy": {"data": ["bccd", "aquarium"], "epochs": 30, "peers": ["default", "tuned"]},
    "busy": {"data": ["aquarium"], "epochs": 2},
    "catch-up": {"data": ["aquarium"], "epochs": 10, "imgsz": 256},
}

# By default the peer trains on one thread, and it resets the count as it starts.
ON_EVERY_CORE = """
import json, os, sys
os.environ["OMP_NUM_THREADS"] = sys.argv[1]
import torch
from ultralytics import YOLO
model = YOLO(sys.argv[3])
model.add_callback("on_train_epoch_start", lambda _: torch.set_num_threads(int(sys.argv[1])))
model.train(**json.loads(sys.argv[2]))
"""


class Result(NamedTuple):
    seconds: float
    ap: float


def train_peer(
    dataset: onelook.Dataset,
    imgsz: int,
    epochs: int,
    every_core: bool = False,
    weights: str = "",
    **options: object,
) -> Result:
    task = TASK_OF_DATA.get(dataset.root.name, "detect")
    network = weights or f"{PEER_NETWORKS[task]}.yaml"
    data = copy_for_peer(dataset, task)
    out = fresh("peer")
    options |= {"data": str(data), "imgsz": imgsz, "epochs": epochs}
    options |= {"project": str(out), "name": "run"}
    if every_core:
        cost = measure(sys.executable, "-c", ON_EVERY_CORE, cores(), json.dumps(options), network)
    else:
        cost = yolo("train", model=network, **options)
    best = out / "run/weights/best.pt"
    if task == "detect":
        return Result(cost.seconds, peer_ap(best, data, imgsz))
    # onelook decodes these heads as the peer does, which the parity tests show.
    return Result(cost.seconds, onelook.Detector(best).evaluate(dataset).ap)


def train_ours(
    dataset: onelook.Dataset, imgsz: int, epochs: int, *switches: str, model: str = "n"
) -> Result:
    out = fresh("ours")
    task = TASK_OF_DATA.get(dataset.root.name, "detect")
    options = {"model": model, "task": task, "imgsz": imgsz, "epochs": epochs, "out": out}
    cost = ours("train", dataset.source, *switches, **options)
    return Result(cost.seconds, onelook.Detector(out).evaluate(dataset).ap)


def beside_a_busy_core(dataset: onelook.Dataset, imgsz: int, epochs: int) -> None:
    allowed = os.sched_getaffinity(0)
    first, second, *_ = sorted(allowed)
    os.sched_setaffinity(0, {first})
    alone = train_ours(dataset, imgsz, epochs)

    os.sched_setaffinity(0, {first, second})
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other_program:
        try:
            beside = train_ours(dataset, imgsz, epochs)
        finally:
            other_program.kill()
    os.sched_setaffinity(0, allowed)
    row(dataset.root.name, "onelook, on one core", *alone, 1.0)
    row(
        dataset.root.name,
        "onelook, one of two cores taken",
        *beside,
        beside.seconds / alone.seconds,
    )


def catch_up(dataset: onelook.Dataset, options: argparse.Namespace) -> None:
    """The peer fine-tunes a checkpoint. Ours then runs for ever more epochs, until it is as good."""
    name = dataset.root.name
    weights = os.path.abspath(options.weights)
    peer = train_peer(
        dataset, options.imgsz, options.epochs, every_core=True, weights=weights, **FASTEST
    )
    row(name, "peer, fastest", *peer, 1.0)
    for epochs in options.own_epochs:
        own = train_ours(dataset, options.imgsz, epochs, model=weights)
        row(name, f"onelook, {epochs} epochs", *own, peer.seconds / own.seconds)
        if own.ap >= peer.ap:
            break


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
    parser.add_argument("--avx2", action="store_true", help="hold both sides to AVX2 and float32")
    parser.add_argument("--weights", help="for catch-up: a YOLOv8 that was trained on COCO")
    parser.add_argument("--own-epochs", nargs="+", type=int, default=[2, 3, 4, 6, 10])
    parser.set_defaults(**PRESETS[parser.parse_args().preset])
    options = parser.parse_args()
    if options.preset == "catch-up" and not options.weights:
        parser.error("catch-up needs --weights")

    row("data", "run", "seconds", "AP", "its time / ours")
    for name in options.data:
        dataset = onelook.load_dataset(SHARED / "datasets" / name)
        with held_to_avx2() if options.avx2 else nullcontext():
            if options.preset == "busy":
                beside_a_busy_core(dataset, options.imgsz, options.epochs)
                continue
            if options.preset == "catch-up":
                catch_up(dataset, options)
                continue
            own = train_ours(dataset, options.imgsz, options.epochs)
            row(name, "onelook", *own, 1.0)
            for peer in options.peers:
                result = train_peer(dataset, options.imgsz, options.epochs, **peers[peer])
                row(name, f"peer, {peer}", *result, result.seconds / own.seconds)


if __name__ == "__main__":
    main()
