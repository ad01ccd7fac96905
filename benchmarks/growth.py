"""Every command and its Python call, on a usual input and on one ten times its size, beside the peer.

python benchmarks/growth.py [--inputs images pixels boxes classes video] [--sizes 1 10] [--ways command python]

The pictures are made from BCCD's, so that the reference checkpoint finds objects in them.
"""

import argparse
import json
import shutil
from collections.abc import Callable
from itertools import count, cycle, islice
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from peer import SCRATCH, SHARED, Cost, fresh, ours, python, row, yolo
from PIL import Image
from prediction import BCCD, make_model

from onelook.structures.boxes import to_centres

# Prints the seconds that each call took, once the library is imported.
CALLS = """
import json, sys, time
side, job = sys.argv[1], json.loads(sys.argv[2])
data, source, model, imgsz, out = (job[key] for key in ("data", "source", "model", "imgsz", "out"))
if side == "peer":
    from ultralytics import YOLO
    quiet = dict(project=out, verbose=False)
    calls = {
        "train": lambda: YOLO("yolov8n.yaml").train(data=data, epochs=1, imgsz=job["train_imgsz"], **quiet),
        "val": lambda: YOLO(model).val(data=data, imgsz=imgsz, plots=False, **quiet),
        "predict": lambda: sum(len(found) for found in YOLO(model).predict(source, imgsz=imgsz, stream=True, **quiet)),
        "track": lambda: sum(len(found) for found in YOLO(model).track(source, imgsz=imgsz, stream=True, **quiet)),
        "export": lambda: YOLO(model).export(format="onnx", imgsz=imgsz),
    }
else:
    from onelook import Detector, check_dataset, export_model, train
    calls = {
        "check": lambda: check_dataset(data),
        "train": lambda: train(data, model="n", epochs=1, imgsz=job["train_imgsz"], out=out),
        "val": lambda: Detector(model, imgsz=imgsz).evaluate(data),
        "predict": lambda: sum(len(found) for found in Detector(model, imgsz=imgsz).stream(source)),
        "track": lambda: sum(len(found) for found in Detector(model, imgsz=imgsz).stream(source, track=True)),
        "export": lambda: export_model(model, out + ".onnx", imgsz=imgsz),
    }
seconds = {}
for name in filter(calls.get, job["jobs"]):
    start = time.perf_counter()
    calls[name]()
    seconds[name] = time.perf_counter() - start
print(json.dumps(seconds))
"""


class Input(NamedTuple):
    label: str
    source: Path  # to predict on
    data: Path | None = None
    imgsz: int = 320
    train_imgsz: int = 320
    model: str = "n3"
    jobs: tuple[str, ...] = ("check", "train", "val", "predict")


def write_data(
    images: int, grid: int = 1, size: tuple[int, int] = (640, 480), classes: int = 3
) -> tuple[Path, Path]:
    """`images` pictures in each split, each of `grid` x `grid` smears. Returns the val pictures and the data.yaml."""
    root, rng, smears = fresh("data"), np.random.default_rng(0), cycle(BCCD.split("all"))
    for split in ("train", "val"):
        for kind in ("images", "labels"):
            (root / kind / split).mkdir(parents=True)
        for index in range(images):
            canvas, xyxy, class_ids = Image.new("RGB", (640 * grid, 480 * grid)), [], []
            for cell, smear in enumerate(islice(smears, grid**2)):
                corner = (cell % grid * 640, cell // grid * 480)
                canvas.paste(Image.open(smear.path), corner)
                xyxy.append((smear.xyxy + corner * 2) / (canvas.size * 2))
                class_ids.append(
                    smear.class_ids if classes == 3 else rng.integers(classes, size=len(smear.xyxy))
                )
            canvas.resize(size, Image.BILINEAR).save(
                root / f"images/{split}/{index}.jpg", quality=90
            )
            rows = np.c_[np.concatenate(class_ids), to_centres(np.concatenate(xyxy))]
            np.savetxt(root / f"labels/{split}/{index}.txt", rows, "%d %.6f %.6f %.6f %.6f")
    names = [*BCCD.names, *map(str, range(3, classes))]
    (root / "data.yaml").write_text(
        f"train: images/train\nval: images/val\nnames: {json.dumps(names)}\n"
    )
    return root / "images/val", root / "data.yaml"


def many_images(times: int) -> Input:
    return Input(f"{200 * times:,} images", *write_data(200 * times), train_imgsz=160)


def many_pixels(times: int) -> Input:
    width = round(2000 * times**0.5)
    return Input(
        f"24 images of {3 * times} megapixels", *write_data(24, size=(width, width * 3 // 4))
    )


def many_boxes(times: int) -> Input:
    grid = round((5 * times) ** 0.5)  # a smear has about 13 cells
    label = f"32 images of {round(13.4 * grid**2, -1):.0f} boxes"
    jobs = ("check", "train", "val", "predict", "track")
    return Input(label, *write_data(32, grid, (1280, 960)), imgsz=1280, train_imgsz=640, jobs=jobs)


def many_classes(times: int) -> Input:
    jobs = ("check", "train", "val", "predict", "export")
    return Input(
        f"{100 * times:,} classes",
        *write_data(128, classes=100 * times),
        model=f"n{100 * times}",
        jobs=jobs,
    )


def long_video(times: int) -> Input:
    """A street camera's clip, over and over, at the five frames a second that such cameras record."""
    path, ticks = fresh("video").with_suffix(".mp4"), count()
    with av.open(SHARED / "videos/car-detection.mp4") as clip:
        frames = list(clip.decode(video=0))[:360]
    with av.open(short := fresh("clip").with_suffix(".mp4"), "w") as output:
        stream = output.add_stream("libx264", 5, {"preset": "veryfast", "bf": "0"})
        stream.width, stream.height = frames[0].width, frames[0].height
        for frame in frames:
            output.mux(
                stream.encode(av.VideoFrame.from_ndarray(frame.to_ndarray(), format="yuv420p"))
            )
        output.mux(stream.encode())
    with av.open(path, "w") as output, av.open(short) as clip:
        stream = output.add_stream_from_template(clip.streams.video[0])
        for _ in range(5 * times):
            clip.seek(0)
            for packet in filter(lambda packet: packet.size, clip.demux(video=0)):
                packet.pts = packet.dts = round(next(ticks) / 5 / packet.time_base)
                packet.stream = stream
                output.mux(packet)
    return Input(f"{6 * times} minutes of video", path, jobs=("predict",))


INPUTS: dict[str, Callable[[int], Input]] = {
    "images": many_images,
    "pixels": many_pixels,
    "boxes": many_boxes,
    "classes": many_classes,
    "video": long_video,
}


def command_costs(job: str, given: Input, model: Path) -> tuple[Cost | None, Cost]:
    """The peer's and ours. Both draw and save what they predict, and both write their plots or report."""
    data, size, out = given.data, {"imgsz": given.imgsz}, fresh(job)
    if job == "check":
        return None, ours("check", data)
    if job == "train":
        both = {"epochs": 1, "imgsz": given.train_imgsz}
        own = ours("train", data, model="n", out=out, **both)
        return yolo("train", data=data, model="yolov8n.yaml", project=fresh(job), **both), own
    if job == "export":
        own = ours("export", model, out=f"{out}.onnx", **size)
        return yolo("export", model=model, format="onnx", **size), own
    key, source = ("data", data) if job == "val" else ("source", given.source)
    own = ours(
        *(["predict", "--track"] if job == "track" else [job]), source, model=model, out=out, **size
    )
    return yolo(job, model=model, project=fresh(job), **{key: source}, **size), own


def call_seconds(given: Input, model: Path) -> list[dict[str, float]]:
    """The peer's and ours, by job. Nothing is drawn or plotted, except in training."""
    jobs = ({**given._asdict(), "model": model, "out": fresh("call")} for _ in range(2))
    return [
        python(CALLS, side, json.dumps(job, default=str))
        for side, job in zip(("peer", "ours"), jobs, strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--inputs", nargs="+", choices=INPUTS, default=list(INPUTS))
    parser.add_argument("--sizes", nargs="+", type=int, default=[1, 10])
    parser.add_argument(
        "--ways", nargs="+", choices=("command", "python"), default=["command", "python"]
    )
    parser.add_argument("--jobs", nargs="+", help="only these, such as track")
    options = parser.parse_args()
    row("input", "job", "way", "peer, s", "onelook, s", "ratio", "peer, MiB", "onelook, MiB")
    for given in (INPUTS[name](times) for name in options.inputs for times in options.sizes):
        if options.jobs:
            given = given._replace(jobs=tuple(job for job in given.jobs if job in options.jobs))
        model = make_model(given.model)
        ours(
            "predict", BCCD.splits["val"][0].path, model=model
        )  # a model's first use is timed in prediction.py
        for job in given.jobs if "command" in options.ways else ():
            peer, own = command_costs(job, given, model)
            rival = (
                (peer.seconds, peer.seconds / own.seconds, peer.mebibytes) if peer else ("",) * 3
            )
            row(given.label, job, "command", rival[0], own.seconds, *rival[1:], own.mebibytes)
        if "python" in options.ways:
            theirs, own_calls = call_seconds(given, model)
            for job, seconds in own_calls.items():
                ratio = theirs[job] / seconds if job in theirs else ""
                row(given.label, job, "Python", theirs.get(job, ""), seconds, ratio, "", "")
        for folder in filter(
            Path.is_dir, SCRATCH.glob("*-*")
        ):  # the peer's video of an hour takes gigabytes
            shutil.rmtree(folder)


if __name__ == "__main__":
    main()
