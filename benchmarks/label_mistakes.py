"""How many spoiled labels `check --model` finds, beside cleanlab with the same detections.

python benchmarks/label_mistakes.py DATA WEIGHTS

One label is spoiled in a tenth of the images: removed, given another class, or shifted and resized.
The figure is the share of those images in the fifth that each side ranks worst. It needs `cleanlab`.
"""

import sys
from dataclasses import replace

import numpy as np
from cleanlab.object_detection import rank

import onelook
from onelook.evaluation.evaluator import Evaluator
from onelook.evaluation.label_mistakes import find_label_mistakes
from onelook.structures import boxes

SEEDS = 5
MIN_SCORE = 0.1  # of the detections that cleanlab is given; ours uses no others


def spoil(
    sample: onelook.Sample, kind: int, classes: int, rng: np.random.Generator
) -> onelook.Sample:
    row = rng.integers(len(sample.xyxy))
    xyxy = sample.xyxy.copy()
    class_ids = sample.class_ids.copy()
    if kind == 0:
        xyxy = np.delete(xyxy, row, axis=0)
        class_ids = np.delete(class_ids, row)
    elif kind == 1:
        class_ids[row] = (class_ids[row] + rng.integers(1, classes)) % classes
    else:
        steps = rng.choice([-1, 1], 4) * rng.uniform(0.1, 0.35, 4)
        moved = xyxy[row] + steps * np.tile(boxes.sides(xyxy[row]), 2)
        xyxy[row] = boxes.clip(moved, sample.width, sample.height)
    return replace(sample, xyxy=xyxy, class_ids=class_ids, areas=None, difficult=None)


def cleanlab_rankings(samples: list, detections: list, classes: int) -> list[np.ndarray]:
    """Its default, and with thresholds that suit YOLO, whose scores rarely reach its 0.95."""
    labels = [{"bboxes": sample.xyxy, "labels": sample.class_ids} for sample in samples]
    predictions = []
    for found in detections:
        rows = np.column_stack([found.xyxy, found.scores])
        by_class = np.empty(classes, object)
        for class_id in range(classes):
            by_class[class_id] = rows[(found.class_ids == class_id) & (found.scores > MIN_SCORE)]
        predictions.append(by_class)
    given = {"labels": labels, "predictions": predictions}
    by_kind = [
        rank.compute_overlooked_box_scores(**given, high_probability_threshold=0.5),
        rank.compute_swap_box_scores(**given, high_probability_threshold=0.5),
        rank.compute_badloc_box_scores(**given, low_probability_threshold=0.25),
    ]
    tuned = np.prod([rank.pool_box_scores_per_image(scores) for scores in by_kind], axis=0)
    return [np.argsort(rank.get_label_quality_scores(**given, verbose=False)), np.argsort(tuned)]


def main(data: str, weights: str) -> None:
    dataset = onelook.load_dataset(data)
    classes = len(dataset.names)
    clean = onelook.Detector(weights).evaluate(dataset, "all")
    labelled = [index for index, sample in enumerate(clean.samples) if len(sample.xyxy)]
    top = len(clean.samples) // 5
    shares = []
    for seed in range(SEEDS):
        rng = np.random.default_rng(seed)
        spoiled = rng.choice(labelled, len(clean.samples) // 10, replace=False)
        samples = list(clean.samples)
        for number, index in enumerate(spoiled):
            samples[index] = spoil(samples[index], number % 3, classes, rng)

        evaluator = Evaluator(replace(dataset, splits={"val": samples}), "val", dataset.names)
        mistakes = find_label_mistakes(evaluator.score(clean.detections))
        index_of = {sample.path: index for index, sample in enumerate(samples)}
        rankings = [list(dict.fromkeys(index_of[mistake.path] for mistake in mistakes))]
        rankings += cleanlab_rankings(samples, clean.detections, classes)
        shares.append([np.isin(spoiled, ranking[:top]).mean() for ranking in rankings])
    own, default, tuned = np.mean(shares, axis=0)
    print(
        f"| {dataset.root.name} | onelook {own:.2f} | cleanlab {default:.2f} | tuned {tuned:.2f} |"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
