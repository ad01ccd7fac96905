"""Training and prediction on a GPU, ours beside the peer's default and the peer's best.

python benchmarks/gpu.py [--scale n]    images per second, one frame, a folder, and val, at 640
python benchmarks/gpu.py --full-run     100 epochs on voc2007 at 384

Needs the voc2007 data set. `--device cpu --limit 64` tries the script itself without a GPU.
"""

import argparse
import json
import os
from dataclasses import replace

from peer import SHARED, copy_for_peer, fresh, ours, python, row, yolo
from prediction import make_model, race, save_frame
from training import TUNED, train_ours, train_peer

import onelook

BEST = {"batch": 64, "cache": "ram", "workers": os.cpu_count(), "deterministic": False}
# Both print the seconds of the second epoch, by which time caches are full and compilers are done.
PEER_EPOCH = """
import json, sys, time
from ultralytics import YOLO
model, marks = YOLO(sys.argv[1]), []
model.add_callback("on_train_epoch_start", lambda trainer: marks.append(-time.perf_counter()))
model.add_callback("on_train_epoch_end", lambda trainer: marks.append(time.perf_counter()))
model.train(epochs=2, close_mosaic=0, val=False, plots=False, imgsz=640, **json.loads(sys.argv[2]))
print(sum(marks[2:4]))
"""
OUR_EPOCH = """
import json, sys, time, onelook
marks = []
onelook.train(epochs=3, close_mosaic=0, val_every=9, imgsz=640, on_epoch=lambda _: marks.append(time.perf_counter()),
              **json.loads(sys.argv[1]))
print(marks[1] - marks[0])
"""


def throughput(dataset: onelook.Dataset, scale: str, device: str) -> None:
    data, images, on_gpu = (
        str(copy_for_peer(dataset)),
        len(dataset.splits["train"]),
        device != "cpu",
    )
    rivals = {"default": {}} | (
        {"best": BEST, "best, compiled": {**BEST, "compile": True}} if on_gpu else {}
    )
    for name, options in rivals.items():
        options = {"data": data, "device": device, "project": str(fresh("peer")), **options}
        row(
            "training, images/s",
            f"peer, {name}",
            images / python(PEER_EPOCH, f"yolov8{scale}.yaml", json.dumps(options)),
        )
    graph = {"batch": 64, "cuda_graph": True}
    for name, options in (
        {"default": {}}
        | ({"graph": graph, "graph, triton": {**graph, "triton": True}} if on_gpu else {})
    ).items():
        options = {
            "data": data,
            "model": scale,
            "device": device,
            "out": str(fresh("ours")),
            **options,
        }
        row(
            "training, images/s",
            f"onelook, {name}",
            images / python(OUR_EPOCH, json.dumps(options)),
        )


def prediction(dataset: onelook.Dataset, scale: str, device: str) -> None:
    weights, data = (
        make_model(f"{scale}80"),
        copy_for_peer(replace(dataset, names=list(map(str, range(3, 23))))),
    )
    engines = ("auto", "cuda", "triton") if device != "cpu" else ("auto",)
    rivals = {"default": {}} | (
        {"half": {"half": True}, "half, compiled": {"half": True, "compile": True}}
        if device != "cpu"
        else {}
    )
    contenders = {
        f"peer, {name}": ("peer", weights, {"device": device, **options})
        for name, options in rivals.items()
    }
    contenders |= {
        f"onelook, {engine}": ("ours", weights, {"device": device, "engine": engine})
        for engine in engines
    }
    for name, milliseconds in race(save_frame(), contenders).items():
        row("1280x720 frame, ms", name, milliseconds)

    folder, common = data.parent / "images/val", {"model": weights, "imgsz": 640, "device": device}
    for name, options in list(rivals.items())[:2]:  # compiling does not pay back within one folder
        batch = {"batch": 64} if options else {}
        row(
            "folder, s",
            f"peer, {name}",
            yolo("predict", source=folder, save=False, **common, **options, **batch).seconds,
        )
        row(
            "val, s",
            f"peer, {name}",
            yolo("val", data=data, plots=False, **common, **options, **batch).seconds,
        )
    for engine in engines[:2]:
        row(
            "folder, s",
            f"onelook, {engine}",
            ours("predict", folder, engine=engine, **common).seconds,
        )
        row("val, s", f"onelook, {engine}", ours("val", data, engine=engine, **common).seconds)


def full_run(dataset: onelook.Dataset) -> None:
    for name, options in {"default": {}, "best, MuSGD": {**BEST, **TUNED, "nbs": 64}}.items():
        row("100 epochs: seconds, AP", f"peer, {name}", *train_peer(dataset, 384, 100, **options))
    for switches in ((), ("--cuda-graph",)):
        row(
            "100 epochs: seconds, AP",
            " ".join(["onelook", *switches]),
            *train_ours(dataset, 384, 100, *switches),
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--scale", default="n")
    parser.add_argument("--device", default="0")
    parser.add_argument("--limit", type=int, help="use only this many images of each split")
    parser.add_argument("--full-run", action="store_true")
    options = parser.parse_args()
    dataset = onelook.load_dataset(SHARED / "datasets/voc2007")
    if options.full_run:
        full_run(dataset)
    else:
        dataset = replace(
            dataset,
            splits={name: samples[: options.limit] for name, samples in dataset.splits.items()},
        )
        throughput(dataset, options.scale, options.device)
        prediction(dataset, options.scale, options.device)


if __name__ == "__main__":
    main()
