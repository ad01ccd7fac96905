"""How narrow a network has to be for a speed. That is measured, since arithmetic does not say."""

import bisect
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from onelook.inference.detector import Detector
from onelook.models.spec import ModelSpec
from onelook.structures.boxes import Array

LANES = 16  # a CPU computes this many channels at once, so any fewer take as long
SHARES = (0.9, 0.8, 0.7, 0.6, 0.5, 0.45, 0.4, 0.35, 0.3, 0.25, 0.2, 0.15, 0.1)
ROUNDS = 9


def narrower_specs(spec: ModelSpec) -> list[ModelSpec]:
    """List ever smaller networks, each with a share of the channels and of the bottlenecks."""
    return list(dict.fromkeys(_with_share(spec, share) for share in SHARES))


def _with_share(spec: ModelSpec, share: float) -> ModelSpec:
    def width(channels: int, multiple: int = LANES) -> int:
        return min(channels, multiple * max(1, round(channels * share / multiple)))

    def stage_width(channels: int) -> int:
        # A stage's bottlenecks have half its channels.
        return width(channels, 2 * LANES if channels * share > 1.5 * LANES else LANES)

    stem, *stages = spec.channels
    first_depth, *depths = (round(depth * share + 0.01) for depth in spec.depths)
    return replace(
        spec,
        channels=(width(stem), *map(stage_width, stages)),
        # The first stage's bottlenecks are the slowest, and may all go.
        depths=(first_depth, *(max(1, depth) for depth in depths)),
        neck_depth=max(1, round(spec.neck_depth * share)),
        box_width=max(width(spec.box_width), min(spec.box_width, 2 * LANES)),
        class_width=max(width(spec.class_width), min(spec.class_width, spec.num_classes)),
        prototype_width=width(spec.prototype_width),
    )


def first_fast_enough(
    specs: Sequence[ModelSpec], is_fast_enough: Callable[[ModelSpec], bool]
) -> ModelSpec:
    """Find the largest network that will do, by bisection. If none will, it is the smallest."""
    return specs[bisect.bisect_left(specs, True, hi=len(specs) - 1, key=is_fast_enough)]


def latencies(detectors: Sequence[Detector], images: Sequence[Array]) -> list[float]:
    """Measure milliseconds from an array to its detections.

    The detectors take turns, so that a busy moment slows all alike.
    """
    times: list[list[float]] = [[] for _ in detectors]
    for _ in range(ROUNDS):
        for detector, own_times in zip(detectors, times, strict=True):
            for image in images:
                start = time.perf_counter()
                detector.predict(image)
                own_times.append(1000 * (time.perf_counter() - start))
    return [statistics.median(own_times) for own_times in times]
