"""`onelook demo`."""

from pathlib import Path

from onelook.cli import predict, val
from onelook.console import note, printable
from onelook.datasets.shapes import write_shapes
from onelook.errors import require
from onelook.training.run import claim_folder
from onelook.training.start import train


def run(out: str = "") -> None:
    require(
        not (out and Path(out, "shapes").exists()),
        f"{out} holds a demo already. Choose another folder.",
    )
    folder = claim_folder(Path(out) if out else None, Path("runs/demo")).folder
    note(f"1. Generating pictures of shapes in {folder / 'shapes'}")
    data = write_shapes(folder / "shapes", train=240, val=40)
    note("2. Training YOLOv8n from scratch")
    trained = train(data, model="n", imgsz=160, epochs=8, out=folder / "run")
    note("3. Evaluating")
    val.run(str(data), str(trained.best))
    note("4. Predicting")
    photos = [str(path) for path in sorted((data / "images/val").iterdir())[:6]]
    predict.run(photos, str(trained.best), out=str(folder / "seen"), conf=0.5)
    steps = f"""
Look at {trained.report} and at the pictures in {folder / "seen"}.
Then, with your own labelled images (YOLO, COCO or Pascal VOC):

    onelook check my-data/
    onelook train my-data/ --out runs/mine
    onelook predict photo.jpg --model runs/mine/best.safetensors --out seen/"""
    print(printable(steps))
