"""Train the bundled model, and write it into the package.

python pretraining/train.py DATA RUNS

DATA is the folder that gather.py wrote. Each stage is a run under RUNS. After an interruption the
same command goes on from the last finished epoch.
"""

import sys
from dataclasses import replace
from pathlib import Path

import onelook
from onelook.machine import keep_freed_memory
from onelook.weights.hub import STARTER_FILE

PREDICTION_IMGSZ = 320  # where the model is the most accurate on everyday photos
EVERY_STAGE = {
    "teacher": "dinov2", "weight_decay": 0.08, "scale": 0.4, "hsv_s": 0.4, "hsv_v": 0.3,
    "val_every": 4, "growth_epochs": 0, "sharpen": 0, "mosaic_spread": 0.5, "pool_gb": 12,
}  # fmt: skip
FIRST_STAGES = {
    # Most is learned from small images, which cost little.
    "small": {
        "imgsz": 192, "min_imgsz": 160, "epochs": 28, "batch": 32, "mosaic": 0.7,
        "lr": 0.006, "hold": 0.607, "final_lr": 0.4, "warmup_epochs": 0.5,
    },
    # Then it meets all sizes. The small ones are the quickest, and so get most of the steps.
    "mixed": {
        "imgsz": 640, "min_imgsz": 224, "epochs": 1, "batch": 16, "mosaic": 0.5,
        "lr": 0.002, "hold": 0.0, "final_lr": 0.81, "warmup_epochs": 0.1,
    },
    # An object that fills a 640 px image has to be seen whole, or its parts are taken for objects.
    "large": {
        "imgsz": 640, "min_imgsz": 352, "epochs": 2, "batch": 16, "mosaic": 0.25,
        "lr": 0.0016, "hold": 0.2, "final_lr": 0.05, "warmup_epochs": 0.1,
    },
    # A second cycle, on all but the dearest sizes. Zooming in makes objects as large as at 640.
    "long": {
        "imgsz": 512, "min_imgsz": 192, "epochs": 12, "batch": 16, "mosaic": 0.35,
        "lr": 0.003, "hold": 0.3, "final_lr": 0.35, "warmup_epochs": 0.2,
    },
    # The rate falls to almost nothing, on mostly whole images of the sizes that users run.
    "settling": {
        "imgsz": 640, "min_imgsz": 320, "epochs": 2, "batch": 16, "mosaic": 0.15,
        "lr": 0.001, "hold": 0.0, "final_lr": 0.05, "warmup_epochs": 0.1,
    },
}  # fmt: skip
SECOND_STAGES = {
    # Another cycle on the same photos would gain nothing. This one has four times VOC's labels.
    "more": {
        "imgsz": 416, "min_imgsz": 160, "epochs": 8, "batch": 32, "mosaic": 0.35,
        "lr": 0.0035, "hold": 0.25, "final_lr": 0.2, "warmup_epochs": 0.15,
    },
    "more-settling": {
        "imgsz": 640, "min_imgsz": 288, "epochs": 1, "batch": 16, "mosaic": 0.15,
        "lr": 0.0006, "hold": 0.0, "final_lr": 0.05, "warmup_epochs": 0.08, "fraction": 0.6,
    },
    # The model is then little better on these photos than on new ones, so another cycle pays.
    "again": {
        "imgsz": 416, "min_imgsz": 160, "epochs": 10, "batch": 32, "mosaic": 0.35,
        "lr": 0.003, "hold": 0.15, "final_lr": 0.12, "warmup_epochs": 0.1, "sharpen": 0.12,
    },
    "again-settling": {
        "imgsz": 640, "min_imgsz": 288, "epochs": 1, "batch": 16, "mosaic": 0.15,
        "lr": 0.0004, "hold": 0.0, "final_lr": 0.05, "warmup_epochs": 0.05, "fraction": 0.6,
        "sharpen": 0.12,
    },
}  # fmt: skip
# Each data set, with the teacher's settings and the stages. More labels leave it less to add.
PARTS = [
    ("first.yaml", {"teacher_imgsz": 308, "teacher_weight": 40}, FIRST_STAGES),
    ("second.yaml", {"teacher_imgsz": 252, "teacher_weight": 20}, SECOND_STAGES),
]


def train(data: Path, runs: Path) -> Path:
    """Run the stages that are left. Each starts from the weights of the one before."""
    weights: str | Path = "n"
    for data_set, teaching, stages in PARTS:
        for name, stage in stages.items():
            folder = runs / name
            if (folder / "config.yaml").exists():
                run = onelook.train(resume=folder)
            else:
                settings = EVERY_STAGE | teaching | stage
                run = onelook.train(data / data_set, model=weights, out=folder, **settings)
            weights = run.last
    return Path(weights)


if __name__ == "__main__":
    keep_freed_memory()
    last_weights = train(Path(sys.argv[1]), Path(sys.argv[2]))
    model = onelook.load_model(last_weights).half()
    model.spec = replace(model.spec, imgsz=PREDICTION_IMGSZ)
    onelook.save_model(model, STARTER_FILE)
