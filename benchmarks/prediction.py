"""Prediction on the CPU, ours beside the peer's, at imgsz 640.

python benchmarks/prediction.py [--models n3 n80 s3 s80] [--parts frame avx2 int8 commands jobs exchange]
python benchmarks/prediction.py --models segment pose obb

n3 is the reference checkpoint. The others are networks of that scale and class count with random weights,
whose class biases are set so that about a hundred anchors pass the threshold, as in a real scene.
segment, pose and obb are the reference checkpoints of the other heads.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

import numpy as np
from peer import (
    ENVIRONMENT,
    SCRATCH,
    SHARED,
    copy_for_peer,
    fresh,
    held_to_avx2,
    ours,
    python,
    row,
    yolo,
)
from PIL import Image

import onelook

BCCD = onelook.load_dataset(SHARED / "datasets/bccd")
OTHER_HEADS = {"segment": "potholes-n-seg", "pose": "cattle-n-pose", "obb": "ssdd-n-obb"}
OBJECTS = 13  # in the frame for the other heads

MAKE_MODEL = """
import sys, numpy, torch
from ultralytics import YOLO
from ultralytics.nn.tasks import DetectionModel
scale, classes, frame, path = sys.argv[1:]
torch.manual_seed(0)
model = DetectionModel(f"yolov8{scale}.yaml", nc=int(classes), verbose=False)
model.names = dict(enumerate(["Platelets", "RBC", "WBC", *map(str, range(3, int(classes)))]))
image = torch.nn.functional.interpolate(torch.tensor(numpy.load(frame)).permute(2, 0, 1)[None] / 255, (384, 640))
with torch.no_grad():
    for _ in range(120):
        model.train()(image[..., :192, :320])
    best = model.eval()(image)[0][0, 4:].amax(0).logit()
    for name, value in model.named_parameters():
        if name.startswith("model.22.cv3") and name.endswith(".2.bias"):
            value += -1.1 - best.topk(100).values[-1]
torch.save({"model": model.half(), "train_args": {"imgsz": 640, "task": "detect"}}, path)
print(0)
"""
EXPORT = """
import json, sys
from ultralytics import YOLO
print(json.dumps(str(YOLO(sys.argv[1]).export(**json.loads(sys.argv[2])))))
"""
BOXES = """
import sys
from ultralytics import YOLO
print(YOLO(sys.argv[1], task="detect")(sys.argv[2], imgsz=320)[0].boxes.xyxy.tolist())
"""
# Each contender is a process that times a short burst on request, so that all see the same drift of the machine.
CONTENDER = """
import json, operator, statistics, sys, time, numpy
side, model, frame, options = *sys.argv[1:3], numpy.load(sys.argv[3]), json.loads(sys.argv[4])
task = options.pop("task", "detect")
if side == "peer":
    from ultralytics import YOLO
    peer, frame = YOLO(model, task=task), frame[..., ::-1].copy()
    read = operator.attrgetter({"detect": "boxes.xyxy", "segment": "masks.data", "pose": "keypoints.data", "obb": "obb.xyxyxyxy"}[task])
    predict = lambda: read(peer.predict(frame, verbose=False, retina_masks=True, **options)[0]).cpu()
else:
    import onelook
    detector = onelook.Detector(model, **options)
    read = operator.attrgetter({"detect": "xyxy", "segment": "masks", "pose": "keypoints", "obb": "corners"}[task])
    predict = lambda: read(detector.predict(frame))
for _ in sys.stdin:
    times = []
    for _ in range(12):
        start = time.perf_counter()
        predict()
        times.append(time.perf_counter() - start)
    time.sleep(0.05)
    print("median", statistics.median(times) * 1000, flush=True)
"""


def scene(width: int, height: int, start: int = 0) -> Image.Image:
    """Two blood smears side by side, so that cells have the size that the reference model knows."""
    halves = [
        np.asarray(Image.open(sample.path)) for sample in BCCD.splits["train"][start : start + 2]
    ]
    return Image.fromarray(np.hstack(halves)).resize((width, height))


def save_frame(size: tuple[int, int] = (1280, 720)) -> Path:
    np.save(path := fresh("frame").with_suffix(".npy"), np.asarray(scene(*size)))
    return path


def make_model(name: str) -> Path:
    path = SCRATCH / f"{name}.pt"
    if name == "n3":
        return shutil.copyfile(SHARED / "reference/bccd-n.pt", path)
    python(MAKE_MODEL, name[0], name[1:], save_frame(), path)
    return path


def peer_export(weights: Path, **options: object) -> str:
    (folder := fresh("export")).mkdir()
    return str(python(EXPORT, shutil.copy(weights, folder), json.dumps(options)))


def race(frame: Path, contenders: dict[str, tuple[str, object, dict]]) -> dict[str, float]:
    """Milliseconds from array to final results."""
    processes = {
        name: subprocess.Popen(
            [
                sys.executable,
                "-c",
                CONTENDER,
                side,
                str(model),
                frame,
                json.dumps({"imgsz": 640, **options}),
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=ENVIRONMENT,
        )
        for name, (side, model, options) in contenders.items()
    }
    times: dict[str, list[float]] = {name: [] for name in processes}
    for _ in range(8):
        for name, process in processes.items():
            print(file=process.stdin, flush=True)
            times[name].append(
                float(next(line for line in process.stdout if line.startswith("median")).split()[1])
            )
    for process in processes.values():
        process.communicate()
    return {name: statistics.median(values[1:]) for name, values in times.items()}


def compare(model: str, job: str, peer: float, own: float) -> None:
    row(model, job, peer, own, peer / own)


def frames(name: str, weights: Path, int8: bool) -> None:
    cpu, shape = {"device": "cpu"}, [384, 640]
    options = {
        "format": "openvino",
        **({"int8": True, "data": str(copy_for_peer(BCCD))} if int8 else {}),
    }
    own = (
        onelook.export_model(weights, fresh("int8"), format="openvino", imgsz=640, int8=BCCD).path
        if int8
        else weights
    )
    contenders = {
        "ours": ("ours", own, cpu),
        "stock export": ("peer", peer_export(weights, imgsz=640, **options), cpu),
        "export at 384x640": (
            "peer",
            peer_export(weights, imgsz=shape, **options),
            {**cpu, "imgsz": shape},
        ),
    }
    default = {} if int8 else {"default": ("peer", weights, cpu)}
    times = race(save_frame(), contenders | default)
    for rival in [*default, "stock export", "export at 384x640"]:
        compare(
            name,
            f"1280x720 frame{', INT8' * int8}, ms; peer's {rival}",
            times[rival],
            times["ours"],
        )
    for size in [] if int8 else [(320, 240), (4000, 3000)]:
        times = race(save_frame(size), {"ours": contenders["ours"], **default})
        compare(
            name, f"{size[0]}x{size[1]} frame, ms; peer's default", times["default"], times["ours"]
        )


def frame_with_avx2(name: str, weights: Path) -> None:
    # OpenVINO goes on offering bfloat16 under that limit, which such a CPU would not.
    contenders = {
        "ours": ("ours", weights, {"device": "cpu", "precision": "float32"}),
        "peer": ("peer", weights, {"device": "cpu"}),
    }
    with held_to_avx2():
        times = race(save_frame(), contenders)
    compare(name, "1280x720 frame, AVX2, ms; peer's default", times["peer"], times["ours"])


def other_head(task: str) -> None:
    """A frame of sixteen val images, at the threshold that leaves OBJECTS objects."""
    weights = shutil.copy(SHARED / f"reference/{OTHER_HEADS[task]}.pt", SCRATCH)
    dataset = onelook.load_dataset(SHARED / "datasets" / OTHER_HEADS[task].split("-")[0])
    images = [Image.open(sample.path).convert("RGB") for sample in dataset.splits["val"][::3][:16]]
    tiles = [np.asarray(image.resize((320, 180))) for image in images]
    pixels = np.vstack([np.hstack(tiles[start : start + 4]) for start in range(0, 16, 4)])
    np.save(frame := fresh("frame").with_suffix(".npy"), pixels)
    scores = onelook.Detector(weights, imgsz=640, conf=1e-6).predict(pixels).scores
    options = {"device": "cpu", "task": task, "conf": float(scores[OBJECTS])}

    shape = [384, 640]
    stock = peer_export(weights, format="openvino", imgsz=640)
    fitted = peer_export(weights, format="openvino", imgsz=shape)
    rivals = {
        "default": ("peer", weights, options),
        "stock export": ("peer", stock, options),
        "export at 384x640": ("peer", fitted, {**options, "imgsz": shape}),
    }
    times = race(frame, {"ours": ("ours", weights, options), **rivals})
    for rival in rivals:
        compare(task, f"1280x720 frame, ms; peer's {rival}", times[rival], times["ours"])


def commands(name: str, weights: Path) -> None:
    def both(source: Path, save: bool) -> tuple:
        own = ours(
            "predict",
            source,
            model=weights,
            imgsz=640,
            device="cpu",
            **({"out": fresh("seen")} if save else {}),
        )
        return yolo(
            "predict",
            model=weights,
            source=source,
            imgsz=640,
            device="cpu",
            save=save,
            project=fresh("seen"),
        ), own

    photo = SCRATCH / "photo.jpg"
    scene(1280, 720).save(photo)
    shutil.rmtree(SCRATCH / "cache", ignore_errors=True)
    first, *later = (both(photo, save=False) for _ in range(4))
    peer, own = (np.median(side, axis=0) for side in zip(*later, strict=True))
    compare(name, "one photo, first run, s", peer[0], first[1].seconds)
    compare(name, "one photo, s", peer[0], own[0])
    compare(name, "one photo, MiB", peer[1], own[1])

    for size, count in (((1280, 720), 150), ((4000, 3000), 30)):
        if not (folder := SCRATCH / f"photos-{count}").exists():
            folder.mkdir()
            for index in range(count):
                scene(*size, start=index).save(folder / f"{index}.jpg", quality=90)
        compare(
            name,
            f"{count} photos of {size[0]}x{size[1]}, drawn, s",
            *(cost.seconds for cost in both(folder, True)),
        )
    compare(
        name,
        "car-detection.mp4, drawn, s",
        *(c.seconds for c in both(SHARED / "videos/car-detection.mp4", True)),
    )
    peer = yolo(
        "val",
        model=weights,
        data=copy_for_peer(BCCD),
        imgsz=640,
        device="cpu",
        project=fresh("val"),
    )
    own = ours("val", BCCD.source, model=weights, imgsz=640, device="cpu", out=fresh("val"))
    compare(name, "val on BCCD, with plots or report, s", peer.seconds, own.seconds)


def jobs(name: str, weights: Path) -> None:
    """Whole commands for the jobs around a model that both sides have."""
    clip = SHARED / "videos/car-detection.mp4"
    common = {"model": weights, "imgsz": 640, "device": "cpu"}
    ours("predict", clip, stride=100, **common)  # fills the cache
    peer = yolo("track", source=clip, vid_stride=3, save=False, **common)
    own = ours("predict", clip, "--track", stride=3, **common)
    compare(name, "tracking every third frame of a video, s", peer.seconds, own.seconds)

    peer = yolo(
        "predict",
        source=clip,
        vid_stride=5,
        save_txt=True,
        save_frames=True,
        project=fresh("set"),
        **common,
    )
    own = ours("label", clip, stride=5, out=fresh("set"), **common)
    compare(name, "labels and pictures for every fifth frame, s", peer.seconds, own.seconds)

    (folder := fresh("export")).mkdir()
    for format, suffix in (("onnx", ".onnx"), ("openvino", "")):
        peer = yolo("export", model=shutil.copy(weights, folder), format=format, imgsz=640)
        own = ours("export", weights, format=format, imgsz=640, out=f"{fresh('own')}{suffix}")
        compare(name, f"export to {format}, s", peer.seconds, own.seconds)

    peer = yolo("export", model=shutil.copy(weights, folder), format="ncnn", imgsz=320, half=True)
    own = ours("export", weights, format="ncnn", imgsz=320, out=folder / "own")
    compare(name, "export to NCNN, s", peer.seconds, own.seconds)
    size = {"imgsz": 320}
    contenders = {
        "peer": ("peer", next(folder.glob("*_ncnn_model")), size),
        "ours": ("ours", folder / "own", size),
    }
    times = race(save_frame(), contenders)
    compare(name, "1280x720 frame on each side's NCNN export, ms", times["peer"], times["ours"])


def exchange(name: str, weights: Path) -> None:
    """Not a timing: each side runs the other's exports, and must find what the source model finds."""
    photo = BCCD.splits["test"][0].path
    wanted = onelook.Detector(weights, imgsz=320, precision="float32").predict(photo).xyxy
    for format, suffix in (("onnx", ".onnx"), ("openvino", "_openvino_model")):
        own = onelook.export_model(
            weights, f"{fresh('own')}{suffix}", format=format, imgsz=320
        ).path
        theirs = peer_export(weights, format=format, imgsz=[256, 320])
        found = {
            "ours in the peer": np.array(python(BOXES, own, photo)),
            "the peer's in ours": onelook.Detector(theirs, precision="float32").predict(photo).xyxy,
        }
        for direction, xyxy in found.items():
            gap = float(np.median(np.abs(wanted[:, None] - xyxy).max(axis=2).min(axis=1)))
            row(
                name,
                f"{format}, {direction}",
                f"{len(xyxy)} of {len(wanted)} boxes",
                f"median gap {gap:.2f} px",
                "",
            )
            assert abs(len(xyxy) - len(wanted)) <= 2 and gap < 4


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--models", nargs="+", default=["n3", "n80", "s3", "s80"])
    parser.add_argument(
        "--parts", nargs="+", default=["frame", "avx2", "int8", "commands", "jobs", "exchange"]
    )
    options = parser.parse_args()
    row("model", "job", "peer", "onelook", "ratio")
    for name in options.models:
        if name in OTHER_HEADS:
            other_head(name)
            continue
        weights = make_model(name)
        if "frame" in options.parts:
            frames(name, weights, int8=False)
        if "avx2" in options.parts:
            frame_with_avx2(name, weights)
        if "int8" in options.parts:
            frames(name, weights, int8=True)
        if "commands" in options.parts:
            commands(name, weights)
        if "jobs" in options.parts:
            jobs(name, weights)
        if "exchange" in options.parts and name == "n3":
            exchange(name, weights)


if __name__ == "__main__":
    main()
