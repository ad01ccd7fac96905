"""Runs Ultralytics as a black box: offline, with its own settings folder, on a copy of the data."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np

import onelook
from onelook.evaluation.evaluator import Evaluator
from onelook.structures import polygons
from onelook.structures.boxes import to_centres

SHARED = Path(os.environ.get("ONELOOK_SHARED", Path(__file__).parents[2] / "shared")).absolute()
_scratch = tempfile.TemporaryDirectory(prefix="onelook-benchmark-")
SCRATCH = Path(_scratch.name)
os.environ.update(
    YOLO_OFFLINE="1",
    YOLO_AUTOINSTALL="False",
    YOLO_CONFIG_DIR=str(SCRATCH),
    ORT_DISABLE_TELEMETRY="1",
    OPENVINO_TELEMETRY_OPTOUT="1",
    NNCF_CI="1",
    ONELOOK_CACHE=str(SCRATCH / "cache"),
)
PROGRAMS = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
YOLO, ONELOOK = (shutil.which(name, path=PROGRAMS) for name in ("yolo", "onelook"))

# A child inherits its parent's peak memory, so commands start from a small process that measures them.
STOPWATCH = """
import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.call(sys.argv[1:], stdout=sys.stderr)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
sys.exit(status)
"""
# Importing the peer changes this process's environment, OMP_NUM_THREADS included.
ENVIRONMENT = dict(os.environ)


class Cost(NamedTuple):
    seconds: float
    mebibytes: float


@contextmanager
def held_to_avx2() -> Iterator[None]:
    """Make the processes that start meanwhile compute as on a CPU without AVX-512."""
    limits = {
        "ONEDNN_MAX_CPU_ISA": "AVX2",
        "MKL_ENABLE_INSTRUCTIONS": "AVX2",
        "ATEN_CPU_CAPABILITY": "avx2",
    }
    with patch.dict(ENVIRONMENT, limits):
        yield


def measure(*command: object) -> Cost:
    """A whole process, start-up included."""
    arguments = [sys.executable, "-c", STOPWATCH, *map(str, command)]
    result = subprocess.run(arguments, capture_output=True, text=True, cwd=SCRATCH, env=ENVIRONMENT)
    if result.returncode:
        sys.exit(f"{command} failed:\n{result.stderr[-3000:]}")
    return Cost(*map(float, result.stdout.split()))


def python(script: str, *arguments: object) -> object:
    """Runs a script in a process of its own, and returns the JSON value on its last line."""
    command = [sys.executable, "-c", script, *map(str, arguments)]
    output = subprocess.check_output(command, text=True, cwd=SCRATCH, env=ENVIRONMENT)
    return json.loads(output.splitlines()[-1])


def yolo(task: str, **options: object) -> Cost:
    return measure(YOLO, task, *(f"{name}={value}" for name, value in options.items()))


def ours(*arguments: object, **options: object) -> Cost:
    return measure(
        ONELOOK,
        *arguments,
        *(f"--{name.replace('_', '-')}={value}" for name, value in options.items()),
    )


def fresh(name: str) -> Path:
    return SCRATCH / f"{name}-{time.time_ns()}"


def yolo_rows(sample: onelook.Sample, task: str) -> list[np.ndarray]:
    size = np.array([sample.width, sample.height])
    if task == "segment":
        return [(polygons.join(parts) / size).clip(0, 1).ravel() for parts in sample.polygons]
    if task == "obb":
        return list((sample.corners / size).clip(0, 1).reshape(-1, 8))
    boxes = to_centres(sample.xyxy) / np.tile(size, 2)
    if task == "pose":
        keypoints = (sample.keypoints / [*size, 1]).clip(0, [1, 1, 2])
        return [np.append(box, points) for box, points in zip(boxes, keypoints, strict=True)]
    return list(boxes)


def copy_for_peer(dataset: onelook.Dataset, task: str = "detect") -> Path:
    """The train and val splits in YOLO format. Returns the data.yaml."""
    root = fresh(dataset.root.name)
    for split in ("train", "val"):
        for kind in ("images", "labels"):
            (root / kind / split).mkdir(parents=True)
        for sample in dataset.splits[split]:
            shutil.copyfile(sample.path, root / "images" / split / sample.path.name)
            rows = zip(sample.class_ids, yolo_rows(sample, task), strict=True)
            lines = [f"{class_id} {' '.join(f'{x:.6f}' for x in row)}\n" for class_id, row in rows]
            (root / "labels" / split / f"{sample.path.stem}.txt").write_text("".join(lines))
    config = {"train": "images/train", "val": "images/val", "names": dataset.names}
    if task == "pose":
        config |= {"kpt_shape": [len(dataset.skeleton), 3], "flip_idx": dataset.skeleton.flip_idx}
    (root / "data.yaml").write_text(json.dumps(config))
    return root / "data.yaml"


def peer_ap(weights: Path, data: Path, imgsz: int) -> float:
    """The peer's own saved detections, scored by the evaluator that scores ours."""
    out, dataset = fresh("val"), onelook.load_dataset(data)
    yolo(
        "val",
        model=weights,
        data=data,
        imgsz=imgsz,
        save_json=True,
        plots=False,
        project=out,
        name="val",
    )
    by_image: dict[str, list[list[float]]] = {}
    for saved in out.glob("val/predictions.json"):
        for entry in json.loads(saved.read_text()):
            by_image.setdefault(entry["file_name"], []).append(
                [*entry["bbox"], entry["score"], entry["category_id"]]
            )
    benchmark, results = Evaluator(dataset, "val", dataset.names), []
    for sample in benchmark.samples:
        rows = np.array(by_image.get(sample.path.name, []), np.float32).reshape(-1, 6)
        xyxy, class_ids = (
            np.c_[rows[:, :2], rows[:, :2] + rows[:, 2:4]],
            rows[:, 5].astype(int) - 1,
        )  # it counts from 1
        results.append(
            onelook.Detections(xyxy, rows[:, 4], class_ids, (), sample.width, sample.height)
        )
    return benchmark.score(results).ap


def row(*cells: object) -> None:
    """A line of a Markdown table."""
    texts = [
        format(cell, ".3g" if cell < 100 else ".0f") if isinstance(cell, float) else str(cell)
        for cell in cells
    ]
    print(f"| {' | '.join(texts)} |", flush=True)


measure(YOLO, "settings", "sync=False")
