"""Which widths to try for a speed, and how to find the largest that is fast enough."""

import bisect
import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import nn

from onelook.inference.detector import Detector
from onelook.models.spec import ModelSpec
from onelook.structures.boxes import Array
from onelook.structures.letterbox import round_up

WIDTH_STEP = 16  # widths are multiples of this
LANES = 16 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 8  # channels done at once
WORK_PER_OUTPUT = 60  # SiLU and quantising take as long as this many multiplications
SPARSE_SHARE = 0.25  # of the box and third branches' work, most of which prediction skips
ROUNDS = 9


class Estimate(NamedTuple):
    """Of a narrowed network. Only differences between two mean something."""

    harm: float  # to the predictions, before any training
    work: float  # multiplications for an image


def work_per_cell(name: str, layer: nn.Conv2d | nn.ConvTranspose2d) -> float:
    """Count a layer's multiplications for one cell of its output, as a CPU does them."""
    window = math.prod(layer.kernel_size) if isinstance(layer, nn.Conv2d) else 1
    work = round_up(layer.out_channels, LANES) * (layer.in_channels * window + WORK_PER_OUTPUT)
    return SPARSE_SHARE * work if name.startswith(("head.box", "head.extra")) else work


def narrower_specs(spec: ModelSpec, estimate: Callable[[ModelSpec], Estimate]) -> list[ModelSpec]:
    """List ever smaller networks. Each makes the cut that does least harm for the work it saves.

    Which that is depends on the data: small objects need the early stages, and large ones the late.
    """
    specs = [spec]
    while cuts := {cut: estimate(cut) for cut in _cuts(specs[-1])}:
        before = estimate(specs[-1])
        prices = {
            cut: (after.harm - before.harm) / max(before.work - after.work, 1)
            for cut, after in cuts.items()
        }
        specs.append(min(prices, key=prices.__getitem__))
    return specs


def _cuts(spec: ModelSpec) -> list[ModelSpec]:
    """List the networks in which one width, or one depth, is a step smaller."""
    cuts = []
    for level, channels in enumerate(spec.channels):
        cuts.append(replace(spec, channels=_with(spec.channels, level, _narrower(channels))))
    for stage, depth in enumerate(spec.depths):
        least = 0 if stage == 0 else 1  # the first stage's bottlenecks are the slowest
        cuts.append(replace(spec, depths=_with(spec.depths, stage, max(least, depth - 1))))
    cuts += [
        replace(spec, neck_depth=max(1, spec.neck_depth - 1)),
        replace(spec, box_width=_narrower(spec.box_width, least=2 * WIDTH_STEP)),
        replace(spec, class_width=_narrower(spec.class_width, least=spec.num_classes)),
        replace(spec, prototype_width=_narrower(spec.prototype_width)),
    ]
    return [cut for cut in cuts if cut != spec]


def _narrower(width: int, least: int = 1) -> int:
    """Take about a fifth off a width, unless that would leave less than `least`."""
    steps = max(int(0.8 * width / WIDTH_STEP), math.ceil(least / WIDTH_STEP))
    return min(width, steps * WIDTH_STEP)


def _with(values: tuple[int, ...], index: int, value: int) -> tuple[int, ...]:
    return (*values[:index], value, *values[index + 1 :])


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
