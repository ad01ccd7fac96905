"""Whole training commands, ours beside the peer's: YOLOv8n from scratch, everything else at its default.

python benchmarks/training.py speed       5 and 30 epochs on Aquarium
python benchmarks/training.py accuracy    30 epochs on BCCD and Aquarium, the tuned peer, and our shorter runs
"""

import argparse

from peer import SHARED, copy_for_peer, fresh, ours, peer_ap, row, yolo

import onelook

TUNED = {"optimizer": "MuSGD", "nbs": 16, "lr0": 0.02, "momentum": 0.9}
PRESETS = {
    "speed": {"data": ["aquarium"], "epochs": [5, 30], "shorter": [], "tuned": False},
    "accuracy": {
        "data": ["bccd", "aquarium"],
        "epochs": [30],
        "shorter": [5, 10, 20],
        "tuned": True,
    },
}


def train_peer(
    dataset: onelook.Dataset, imgsz: int, epochs: int, **options: object
) -> tuple[float, float]:
    """Seconds and AP."""
    data, out = copy_for_peer(dataset), fresh("peer")
    cost = yolo(
        "train",
        data=data,
        model="yolov8n.yaml",
        imgsz=imgsz,
        epochs=epochs,
        project=out,
        name="run",
        **options,
    )
    return cost.seconds, peer_ap(out / "run/weights/best.pt", data, imgsz)


def train_ours(
    dataset: onelook.Dataset, imgsz: int, epochs: int, *switches: str
) -> tuple[float, float]:
    out = fresh("ours")
    cost = ours("train", dataset.source, *switches, model="n", imgsz=imgsz, epochs=epochs, out=out)
    return cost.seconds, onelook.Detector(out).evaluate(dataset).ap


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("preset", choices=PRESETS)
    parser.add_argument("--data", nargs="+", help="data sets in the shared folder, or paths")
    parser.add_argument("--epochs", nargs="+", type=int)
    parser.add_argument(
        "--shorter", nargs="*", type=int, help="more runs of ours, set against the peer's last"
    )
    parser.add_argument("--tuned", action=argparse.BooleanOptionalAction)
    parser.add_argument("--imgsz", type=int, default=320)
    parser.set_defaults(**PRESETS[parser.parse_args().preset])
    options = parser.parse_args()

    row("data", "run", "epochs", "seconds", "AP", "default peer's time / this")
    for name in options.data:
        dataset = onelook.load_dataset(SHARED / "datasets" / name)
        for epochs in options.epochs:
            baseline, ap = train_peer(dataset, options.imgsz, epochs)
            row(name, "peer", epochs, baseline, ap, 1.0)
            if options.tuned:
                seconds, ap = train_peer(dataset, options.imgsz, epochs, **TUNED)
                row(name, "peer, tuned", epochs, seconds, ap, baseline / seconds)
            for ours_epochs in [epochs, *options.shorter * (epochs == options.epochs[-1])]:
                seconds, ap = train_ours(dataset, options.imgsz, ours_epochs)
                row(name, "onelook", ours_epochs, seconds, ap, baseline / seconds)


if __name__ == "__main__":
    main()
