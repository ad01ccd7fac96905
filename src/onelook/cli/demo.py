"""`onelook demo`: every step once, on generated pictures."""

from pathlib import Path

from onelook.cli import predict, val
from onelook.console import note, printable
from onelook.datasets.shapes import write_shapes
from onelook.errors import require
from onelook.options import TaskName
from onelook.training.run import make_run_folder
from onelook.training.train import train

NEXT_STEPS = """
Look at {report} and at the pictures in {pictures}.
Then, with your own labelled images:

    onelook check my-data/
    onelook train my-data/{option} --out runs/mine
    onelook predict photo.jpg --model runs/mine/best.safetensors --out seen/"""


def run(out: str = "", task: TaskName = "detect") -> None:
    holds_demo = out and Path(out, "shapes").exists()
    require(not holds_demo, f"{out} holds a demo already. Choose another folder.")
    folder = make_run_folder(Path(out) if out else None, Path("runs/demo"))

    note(f"1. Generating pictures of shapes in {folder / 'shapes'}")
    data = write_shapes(folder / "shapes", train=240, val=40, task=task)

    note("2. Training YOLOv8n from scratch")
    trained = train(data, model="n", task=task, imgsz=160, epochs=8, out=folder / "run")

    note("3. Evaluating")
    val.run([str(trained.best)], str(data))

    note("4. Predicting")
    photos = [str(path) for path in sorted((data / "images/val").iterdir())]
    predict.run(photos[:6], model=str(trained.best), out=str(folder / "seen"), conf=0.5)

    option = "" if task == "detect" else f" --task {task}"
    steps = NEXT_STEPS.format(report=trained.report, pictures=folder / "seen", option=option)
    print(printable(steps))
