"""Which settings of a format 1 run came from the recipe. That format does not say.

This is the recipe as it was then. It must not follow changes to `recipe.py`.
"""

import math
from typing import Any

MAX_STEPS_PER_EPOCH = 10_000
REFERENCE_RECIPE = {
    "optimizer": "sgd", "lr": 0.01, "hold": 0.0, "final_lr": 0.01, "momentum": 0.937,
    "weight_decay": 5e-4, "warmup_epochs": 3.0, "ema_window": 0.0, "norm_momentum": 0.03,
    "close_mosaic": 10, "focus": 0.0, "balance": 0.0, "scale": 0.5, "hsv_s": 0.7, "hsv_v": 0.4,
    "cls": 0.5, "reach": False, "tiny": 0.0,
}  # fmt: skip


def values_from_recipe(settings: dict[str, Any]) -> dict[str, object]:
    """Find the settings that have the value which the recipe would have given them.

    The recipe also looked at the length of an epoch, which the file does not state. The length
    that explains the most settings is taken.
    """
    best: dict[str, object] = {}
    try:
        for steps_per_epoch in range(1, MAX_STEPS_PER_EPOCH):
            derived = _recipe(settings, steps_per_epoch)
            matching = {
                name: value for name, value in derived.items() if settings.get(name) == value
            }
            if len(matching) > len(best):
                best = matching
    except (LookupError, TypeError, ValueError, ArithmeticError):
        return {}  # a file that someone has cut down holds that person's choices
    return best


def _recipe(settings: dict[str, Any], steps_per_epoch: int) -> dict[str, object]:
    auto = _auto_recipe(settings, steps_per_epoch)
    of_optimizer = ("lr", "momentum", "weight_decay")
    of_optimizer_from = auto if settings["optimizer"] == "muon" else REFERENCE_RECIPE
    values = auto if settings["recipe"] == "auto" else {**REFERENCE_RECIPE, "batch": 64}
    return {**values, **{name: of_optimizer_from[name] for name in of_optimizer}}


def _auto_recipe(settings: dict[str, Any], steps_per_epoch: int) -> dict[str, object]:
    def rounded(value: float) -> float:
        return float(f"{value:.3g}")

    epochs = settings["epochs"]
    steps = epochs * steps_per_epoch
    batch = 2 ** round(math.log2(math.sqrt(steps * settings["batch"]) / 12))
    repetition = min(1.0, max(0.0, math.log10(epochs / 30)))
    haste = min(2.0, min(1700 / steps, max(1.0, 30 / epochs)) ** 0.35)
    lr = 0.0065 * (settings["batch"] / 8) ** 0.25 * haste
    from_scratch = settings["model"] in ("n", "s", "m", "l", "x")
    warmup_steps = max(0.03 * steps, min(30, 0.2 * steps))
    return {
        "batch": max(8, min(batch, 64)),
        "optimizer": "muon",
        "lr": rounded(lr if from_scratch else lr / 10),
        "hold": 0.5,
        "final_lr": 0.1,
        "momentum": 0.9,
        "weight_decay": rounded(0.1 * min(1.0, haste) ** 0.5),
        "warmup_epochs": rounded(min(3, warmup_steps / steps_per_epoch)),
        "ema_window": 0.06,
        "norm_momentum": 0.25,
        "close_mosaic": min(10, epochs // 20) if epochs >= 100 else 0,
        "focus": 1.0,
        "balance": 0.5,
        "scale": rounded(0.4 + 0.1 * repetition),
        "hsv_s": rounded(0.4 + 0.3 * repetition),
        "hsv_v": rounded(0.3 + 0.1 * repetition),
        "cls": 1.0,
        "reach": True,
        "tiny": 8.0,
    }
