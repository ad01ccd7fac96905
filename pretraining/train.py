"""Train the bundled model, and write it into the package.

python pretraining/train.py DATA RUNS

DATA is the folder that gather.py wrote. Each stage is a run under RUNS. After an interruption the
same command goes on from the last finished epoch.
"""

import sys
from pathlib import Path

import onelook
from onelook.weights.hub import STARTER_FILE

EVERY_STAGE = {
    "teacher": "dinov2", "teacher_imgsz": 308, "teacher_weight": 50, "weight_decay": 0.08,
    "val_every": 4,
}  # fmt: skip
STAGES = {
    # Most is learned from small images, which cost little.
    "small": {
        "imgsz": 256, "min_imgsz": 192, "epochs": 42, "batch": 32, "mosaic": 0.8,
        "lr": 0.006, "hold": 0.5, "final_lr": 0.33,
    },
    # Then the model meets the sizes that it will be run at, while the learning rate falls.
    "large": {
        "imgsz": 640, "min_imgsz": 256, "epochs": 4, "batch": 16, "mosaic": 0.5, "close_mosaic": 1,
        "lr": 0.002, "hold": 0.0, "final_lr": 0.05, "warmup_epochs": 0.1, "pool_gb": 4,
    },
}  # fmt: skip


def train(data: Path, runs: Path) -> Path:
    """Run the stages that are left. Each starts from the weights of the one before."""
    weights: str | Path = "n"
    for name, settings in STAGES.items():
        folder = runs / name
        if (folder / "config.yaml").exists():
            run = onelook.train(resume=folder)
        else:
            run = onelook.train(data, model=weights, out=folder, **EVERY_STAGE, **settings)
        weights = run.last
    return Path(weights)


if __name__ == "__main__":
    last_weights = train(Path(sys.argv[1]), Path(sys.argv[2]))
    onelook.save_model(onelook.load_model(last_weights).half(), STARTER_FILE)
