"""Inputs far larger, or stranger, than usual. onelook alone; the peer is not needed.

python benchmarks/scale.py [many-images] [many-frames] [extreme-objects] [crowded]
"""

import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

import onelook
from onelook.training.step import TrainStep

SHARED = Path(os.environ.get("ONELOOK_SHARED", Path(__file__).parents[2] / "shared")).absolute()


def mebibytes() -> int:
    return psutil.Process().memory_info().rss >> 20


def timed(label: str, function: Callable[[], object]) -> object:
    start = time.perf_counter()
    result = function()
    print(f"{label}: {time.perf_counter() - start:.1f} s, {mebibytes()} MiB", flush=True)
    return result


def generate(
    root: Path, names: list[str], counts: tuple[int, int], scene: Callable[[], tuple]
) -> Path:
    """`scene` gives a square image and its rows of (class, x, y, width, height) in pixels."""
    for split, count in zip(("train", "val"), counts, strict=True):
        (root / split).mkdir()
        for index in range(count):
            pixels, rows = scene()
            for class_id, x, y, width, height in rows:
                pixels[y : y + height, x : x + width] = (255, 255 * (class_id % 2), class_id % 251)
            Image.fromarray(pixels).save(root / split / f"{index}.png", compress_level=1)
            boxes = np.array(rows, float)
            boxes[:, 1:3] += boxes[:, 3:] / 2
            np.savetxt(root / split / f"{index}.txt", boxes / (1, *[len(pixels)] * 4), "%.6g")
    (root / "classes.txt").write_text("\n".join(names))
    return root


def many_images(root: Path) -> None:
    """120,000 links to voc2007's files: `check`, the first step, and memory while they stream through 0.2 GB."""
    source = onelook.load_dataset(SHARED / "datasets/voc2007")
    for split, count in (("train", 120_000), ("val", 200)):
        for kind in ("images", "labels"):
            (root / kind / split).mkdir(parents=True)
        for index in range(count):
            image = source.splits[split][index % len(source.splits[split])].path
            (root / f"images/{split}/{index}.jpg").symlink_to(image)
            (root / f"labels/{split}/{index}.txt").symlink_to(
                source.root / f"labels/{split}/{image.stem}.txt"
            )
    (root / "classes.txt").write_text("\n".join(source.names))
    timed("check", lambda: onelook.check_dataset(root) and None)

    start, steps, step = time.perf_counter(), [], TrainStep.__call__

    def watched(*arguments: object) -> None:
        """Compute only the first step: the rest would take hours, and the pool is on trial."""
        if not steps:
            step(*arguments)
        if len(steps) % 1500 == 0:
            print(
                f"step {len(steps)}: {time.perf_counter() - start:.0f} s, {mebibytes()} MiB",
                flush=True,
            )
        arguments[0].steps_taken += 1
        steps.append(None)

    TrainStep.__call__ = watched
    onelook.train(
        root,
        model="n",
        imgsz=128,
        batch=64,
        epochs=2,
        pool_gb=0.2,
        out=root / ".run",
        on_epoch=lambda _: print(mebibytes(), "MiB"),
    )
    TrainStep.__call__ = step


def many_frames(_root: Path) -> None:
    """Memory over 40,000 frames of mixed sizes."""
    detector, rng = onelook.Detector(SHARED / "reference/bccd-n.pt"), np.random.default_rng(0)
    photos = [
        np.asarray(Image.open(path))
        for path in sorted(SHARED.glob("datasets/bccd/JPEGImages/*"))[:20]
    ]
    for number in range(40_001):
        detector.predict(photos[number % 20][: rng.integers(60, 480), : rng.integers(60, 640)])
        if number % 4000 == 0:
            print(f"frame {number}: {mebibytes()} MiB", flush=True)


def extreme_objects(root: Path) -> None:
    """Dots of 4 px and bars of 620x20, at 640."""
    rng = np.random.default_rng(0)

    def scene() -> tuple:
        bars = [(1, rng.integers(0, 20), y + rng.integers(0, 100), 620, 20) for y in (0, 480)]
        dots = [
            (0, x + rng.integers(0, 40), rng.integers(140, 460), 4, 4) for x in range(0, 640, 64)
        ]
        return rng.integers(0, 60, (640, 640, 3), np.uint8), bars + dots

    data = generate(root, ["dot", "bar"], (64, 12), scene)
    run = onelook.train(
        data, imgsz=640, width=0.125, batch=2, epochs=20, val_every=20, out=root / ".run"
    )
    evaluation = onelook.Detector(run.best).evaluate(data)
    print("AP", evaluation.per_class, "AP50", evaluation.per_class_ap50)


def crowded(root: Path) -> None:
    """Eight images at 640, each with 20,000 objects, which is the limit."""
    rows = [(0, 4 * (index % 158), 4 * (index // 158), 3, 3) for index in range(20_000)]
    data = generate(root, ["cell"], (8, 1), lambda: (np.zeros((640, 640, 3), np.uint8), rows))
    timed("train one epoch", lambda: onelook.train(data, epochs=1, out=root / ".run"))
    print(f"peak: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GiB")


if __name__ == "__main__":
    parts = {
        part.__name__.replace("_", "-"): part
        for part in (many_images, many_frames, extreme_objects, crowded)
    }
    for name in sys.argv[1:] or parts:
        print(f"{name}: {parts[name].__doc__}", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))
