"""Draws docs/figures/ap-latency.svg: AP on BCCD against the time for one of its photos, at 320 px.

python benchmarks/chart.py OUT

OUT is the folder that benchmarks/compress.py wrote for BCCD. The peer's model is the reference
checkpoint, which it trained on the same images. Its exports have the photos' own shape.
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from peer import copy_for_peer, fresh, row
from PIL import Image
from prediction import BCCD, make_model, peer_export, race

import onelook

CHART = Path(__file__).parents[1] / "docs/figures/ap-latency.svg"
SIDES = {"ours": ("onelook", "tab:blue"), "peer": ("Ultralytics", "tab:orange")}


def contenders_in(runs: Path) -> dict[str, tuple[str, object, dict]]:
    original = runs / "original/best.safetensors"
    int8 = onelook.export_model(original, fresh("int8"), format="openvino", int8=BCCD).path
    theirs = make_model("n3")
    square = {"imgsz": 320, "device": "cpu"}
    fitted = {"imgsz": [256, 320], "device": "cpu"}
    calibration = {"int8": True, "data": str(copy_for_peer(BCCD))}
    return {
        "default": ("ours", original, square),
        "INT8": ("ours", int8, square),
        "compressed": ("ours", runs / "compressed/openvino", square),
        "its default": ("peer", theirs, square),
        "OpenVINO": ("peer", peer_export(theirs, format="openvino", **fitted), fitted),
        "OpenVINO INT8": (
            "peer",
            peer_export(theirs, format="openvino", **fitted, **calibration),
            fitted,
        ),
    }


def main() -> None:
    contenders = contenders_in(Path(sys.argv[1]).absolute())
    photo = Image.open(BCCD.splits["val"][0].path)
    np.save(frame := fresh("frame").with_suffix(".npy"), np.asarray(photo))
    times = race(frame, contenders)

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for side, (label, colour) in SIDES.items():
        models = {name: model for name, (owner, model, _) in contenders.items() if owner == side}
        points = [
            (times[name], onelook.Detector(model).evaluate(BCCD).ap)
            for name, model in models.items()
        ]
        axes.plot(*zip(*points, strict=True), "o-", color=colour, label=label)
        for name, point in zip(models, points, strict=True):
            axes.annotate(name, point, (0, 7), textcoords="offset points", ha="center")
            row(label, name, *point)
    axes.margins(0.1, 0.2)
    axes.set(xlabel="milliseconds for a 640×480 photo", ylabel="AP on BCCD")
    axes.set_xlim(left=0)
    axes.legend()
    figure.savefig(CHART, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
