"""Training and prediction on a GPU, ours beside the peer's default and the peer's best.

python benchmarks/gpu.py training [--scales n s l]     images per second at 640
python benchmarks/gpu.py prediction [--scales n s l]   a frame, a folder and val at 640, from Python
python benchmarks/gpu.py commands                      a folder and val, as whole commands
python benchmarks/gpu.py full-run [--epochs 100]       the whole command at 384, with its AP

All use the voc2007 data set. `--device cpu --limit 64` tries the script itself without a GPU.
"""

import argparse
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from peer import ENVIRONMENT, SCRATCH, SHARED, copy_for_peer, fresh, ours, python, row, yolo
from PIL import Image
from prediction import MAKE_MODEL
from training import FASTEST, TUNED, train_ours, train_peer

import onelook
from onelook.machine import cores

FAST_PATHS = {"cuda_graph": True, "triton": True}

# A contender sets itself up, waits for its turn, and reports its figures.
CONTENDER = """
import json, os, statistics, sys, time
options = json.loads(sys.argv[1])
if cores := options.pop("cores", None):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
import numpy, torch

def wait_for_turn():
    torch.cuda.empty_cache()
    print("\\nready", flush=True)
    input()

def report(figures):
    print("\\nfigures", json.dumps(figures), flush=True)
    sys.exit()

def seconds(job, repeats):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return statistics.median(times)
"""
# Its rate counts once the batches that its workers have made in advance are used up.
PEER_TRAINING = """
from ultralytics import YOLO
model, marks = YOLO(options.pop("model")), []
def after_step(trainer):
    marks.append(time.perf_counter())
    if len(marks) == 3:
        wait_for_turn()
    steady = marks[3 + max(10, 4 * trainer.args.workers) :]
    if len(steady) > 20 and steady[-1] - steady[0] > 4:
        report({"training, images/s": trainer.batch_size * (len(steady) - 1) / (steady[-1] - steady[0])})
model.add_callback("on_train_batch_end", after_step)
model.train(imgsz=640, **options)
"""
# Ours is timed over whole epochs of a default run, from the second until the first that validates.
OUR_TRAINING = """
import onelook
images, marks = options.pop("images"), []
def after_epoch(epoch):
    marks.append(time.perf_counter())
    if marks[-1] - marks[0] > 3 or len(marks) == 9:
        report({"training, images/s": images * (len(marks) - 1) / (marks[-1] - marks[0])})
train = onelook.train
wait_for_turn()
train(imgsz=640, val_every=10, on_epoch=after_epoch, **options)
"""
PEER_PREDICTION = """
from ultralytics import YOLO
weights, data, folder, frame = (options.pop(name) for name in ("model", "data", "folder", "frame"))
batch = {"batch": options.pop("batch")} if "batch" in options else {}
frame = numpy.load(frame)[..., ::-1].copy()
options |= {"imgsz": 640, "verbose": False}
model, other = YOLO(weights), YOLO(weights)
predict = lambda: model.predict(frame, **options)[0].boxes.data.cpu()
stream = lambda: [result.boxes.data.cpu() for result in model.predict(folder, stream=True, **options, **batch)]
val = lambda: other.val(data=data, plots=False, **options, **batch)
"""
OUR_PREDICTION = """
import onelook
data, folder, frame = (options.pop(name) for name in ("data", "folder", "frame"))
frame = numpy.load(frame)
detector = onelook.Detector(imgsz=640, **options)
predict = lambda: detector.predict(frame).xyxy
stream = lambda: [found.xyxy for found in detector.stream(folder)]
val = lambda: detector.evaluate(data)
"""
TIME_PREDICTION = """
seconds(predict, 10)
if folder:
    stream(), val()
wait_for_turn()
figures = {"1280x720 frame, ms": 1000 * seconds(predict, 100)}
if folder:
    figures |= {"folder, s": seconds(stream, 1), "val, s": seconds(val, 1)}
report(figures)
"""
# The bundled model, in the peer's network and file format, so that both sides run the same weights.
STARTER_FOR_PEER = """
import sys, torch, onelook
from onelook.weights.ultralytics import LAYERS, _our_name
from ultralytics.nn.tasks import DetectionModel
starter = onelook.load_model("starter")
ours = starter.state_dict()
model = DetectionModel("yolov8n.yaml", nc=len(starter.spec.names), verbose=False)
model.names = dict(enumerate(starter.spec.names))
model.model[9].cv1.act = torch.nn.SiLU()
for layer, module in zip(LAYERS, model.model):
    for name, tensor in module.state_dict().items():
        if not name.startswith("dfl."):
            tensor.copy_(ours[_our_name(layer, name)])
torch.save({"model": model.half(), "train_args": {"imgsz": 640, "task": "detect"}}, sys.argv[1])
print(0)
"""

Contenders = dict[str, tuple[str, dict[str, object]]]  # name -> script and options


def engines(device: str) -> list[str]:
    return ["auto"] if device == "cpu" else ["auto", "cuda", "triton"]


def take_turns(contenders: Contenders) -> None:
    """Let all contenders load and compile at the same time, and then time each one alone."""
    processes = {}
    for name, (script, options) in contenders.items():
        command = [sys.executable, "-c", CONTENDER + script, json.dumps(options, default=str)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        processes[name] = subprocess.Popen(
            command, text=True, errors="replace", cwd=SCRATCH, env=ENVIRONMENT, **pipes
        )

    def read_until(word: str, name: str) -> str | None:
        lines = []
        for line in processes[name].stdout:
            if line.startswith(word):
                return line.removeprefix(word)
            lines.append(line)
        print(f"{name} failed:\n{''.join(lines[-20:])}", file=sys.stderr)
        return None

    ready = [name for name in processes if read_until("ready", name)]
    for name in ready:
        print(file=processes[name].stdin, flush=True)
        for job, figure in json.loads(read_until("figures", name) or "{}").items():
            row(job, name, figure)
        processes[name].communicate()


def training(dataset: onelook.Dataset, scales: list[str], device: str) -> Contenders:
    common = {"data": copy_for_peer(dataset), "device": device}
    contenders: Contenders = {}
    for scale in scales:
        best = {**FASTEST, "batch": 64 if scale in "ns" else 32, "workers": cores()}
        rivals = {"default": {}, "best": best, "best, compiled": {**best, "compile": True}}
        own = {"onelook": {}} | ({} if device == "cpu" else {"onelook, fast paths": FAST_PATHS})
        if scale == "n":
            rivals["best, 4 cores"] = {**best, "cores": 4, "workers": 4}
            own |= {f"{name}, 4 cores": {**options, "cores": 4} for name, options in own.items()}
        for name, options in own.items():
            run = {"model": scale, "images": len(dataset.split("train")), "out": fresh("ours")}
            contenders[f"{scale}, {name}"] = (OUR_TRAINING, common | run | options)
        for name, options in rivals.items():
            options = {**options, "model": f"yolov8{scale}.yaml", "project": fresh("peer")}
            contenders[f"{scale}, peer's {name}"] = (PEER_TRAINING, common | options)
    return contenders


def save_frame(dataset: onelook.Dataset) -> Path:
    """Six photos in a grid."""
    photos = [Image.open(sample.path).convert("RGB") for sample in dataset.split("val")[:6]]
    tiles = [np.asarray(photo.resize((427, 360))) for photo in photos]
    pixels = np.vstack([np.hstack(tiles[:3]), np.hstack(tiles[3:])])[:, :1280]
    np.save(path := fresh("frame").with_suffix(".npy"), pixels)
    return path


def make_model(scale: str, frame: Path | None = None) -> Path:
    """The bundled model for n. Other scales get random weights, and pass a hundred anchors."""
    path = SCRATCH / f"{scale}.pt"
    if path.exists():
        return path
    if scale == "n":
        python(STARTER_FOR_PEER, path)
    else:
        python(MAKE_MODEL, scale, 80, frame, path)
    return path


def prediction(dataset: onelook.Dataset, scales: list[str], device: str) -> Contenders:
    """A folder and val depend on a model's scores, so only the trained model runs them."""
    data = copy_for_peer(dataset)
    frame = save_frame(dataset)
    contenders: Contenders = {}
    for scale in scales:
        common = {"model": make_model(scale, frame), "data": data, "frame": frame, "device": device}
        common["folder"] = data.parent / "images/val" if scale == "n" else None
        half = {"half": True, "batch": 64}
        # Compiling for each shape does not pay back within one folder.
        compiled = {"half": True, "compile": "reduce-overhead", "folder": None}
        for engine in engines(device):
            script = OUR_PREDICTION + TIME_PREDICTION
            contenders[f"{scale}, onelook, {engine}"] = (script, common | {"engine": engine})
        for name, options in {"default": {}, "half": half, "half, compiled": compiled}.items():
            script = PEER_PREDICTION + TIME_PREDICTION
            contenders[f"{scale}, peer's {name}"] = (script, common | options)
    return contenders


def commands(dataset: onelook.Dataset, device: str) -> None:
    data = copy_for_peer(dataset)
    folder = data.parent / "images/val"
    common = {"model": make_model("n"), "imgsz": 640, "device": device}
    for engine in engines(device):
        cost = ours("predict", folder, engine=engine, **common)
        row("folder, whole command, s", f"onelook, {engine}", cost.seconds)
        cost = ours("val", data, engine=engine, **common)
        row("val, whole command, s", f"onelook, {engine}", cost.seconds)
    for name, options in {"default": {}, "half": {"half": True, "batch": 64}}.items():
        cost = yolo("predict", source=folder, save=False, **common, **options)
        row("folder, whole command, s", f"peer's {name}", cost.seconds)
        cost = yolo("val", data=data, plots=False, **common, **options)
        row("val, whole command, s", f"peer's {name}", cost.seconds)


def full_run(dataset: onelook.Dataset, epochs: int, peers: list[str]) -> None:
    job = f"{epochs} epochs: seconds, AP"
    switches = ["--cuda-graph", "--triton"]
    row(job, "onelook, fast paths", *train_ours(dataset, 384, epochs, *switches))
    row(job, "onelook", *train_ours(dataset, 384, epochs))
    rivals = {
        "default": {},
        "best": {**FASTEST, **TUNED, "batch": 64, "nbs": 64, "workers": cores()},
    }
    for name in peers:
        row(job, f"peer's {name}", *train_peer(dataset, 384, epochs, **rivals[name]))


def main() -> None:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    parser.add_argument("part", choices=["training", "prediction", "commands", "full-run"])
    parser.add_argument("--scales", nargs="+", default=["n"])
    parser.add_argument("--epochs", type=int, default=100)
    parser.add_argument("--peers", nargs="*", default=["best", "default"])
    parser.add_argument("--device", default="0")
    parser.add_argument("--limit", type=int, help="use only this many images of each split")
    options = parser.parse_args()

    dataset = onelook.load_dataset(SHARED / "datasets/voc2007")
    splits = {name: samples[: options.limit] for name, samples in dataset.splits.items()}
    dataset = replace(dataset, splits=splits)
    if options.part == "training":
        take_turns(training(dataset, options.scales, options.device))
    elif options.part == "prediction":
        take_turns(prediction(dataset, options.scales, options.device))
    elif options.part == "commands":
        commands(dataset, options.device)
    else:
        full_run(dataset, options.epochs, options.peers)


if __name__ == "__main__":
    main()
