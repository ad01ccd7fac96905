"""COCO's metrics, computed by hotcoco."""

from collections.abc import Sequence
from typing import NamedTuple

import hotcoco
import numpy as np

from onelook.datasets.dataset import Sample
from onelook.structures import boxes, matching
from onelook.structures.boxes import Array
from onelook.structures.detections import Detections

FIGURES = (
    *("AP", "AP50", "AP75", "AP_small", "AP_medium", "AP_large"),
    *("AR1", "AR10", "AR100", "AR_small", "AR_medium", "AR_large"),
)
PART = 64  # objects, about, in each part of a crowded image
LOWEST_IOU = 0.499  # at which COCO matches, less a margin for rounding


class Scene(NamedTuple):
    """One image, or a part of one."""

    truth: Array  # (G, 7) x1, y1, x2, y2, class id, area, whether it is a crowd
    found: Array  # (D, 6) x1, y1, x2, y2, class id, score


def coco_metrics(
    samples: Sequence[Sample], detections: Sequence[Detections], classes: int, most: int
) -> tuple[dict[str, float], Array]:
    """The twelve figures, and precision by (IoU threshold, recall, class)."""
    pairs = list(zip(samples, detections, strict=True))
    if all(
        isinstance(sample.image_id, int) for sample in samples
    ):  # pycocotools breaks ties between scores by id
        pairs.sort(key=lambda pair: int(pair[0].image_id or 0))
    scenes = [_scene(sample, found) for sample, found in pairs]
    if all(len(scene.truth) <= PART for scene in scenes):
        return _evaluate(scenes, classes, most)

    # COCO compares every detection in an image with every object, which in a crowd costs more than the detector.
    # Parts that do not touch give the same matches. Only the recalls of an image's best 1 and 10 need it whole.
    scenes = _without_ties(scenes)
    figures, precision = _evaluate(
        [part for scene in scenes for part in _parts(_best(scene, most))], classes, most
    )
    whole, _ = _evaluate([_best(scene, 10) for scene in scenes], classes, most)
    return figures | {name: whole[name] for name in ("AR1", "AR10")}, precision


def _scene(sample: Sample, found: Detections) -> Scene:
    xyxy = np.concatenate([sample.xyxy, sample.crowd_xyxy]).astype(float)
    areas = boxes.area(xyxy)
    if sample.areas is not None:
        areas[: len(sample.areas)] = sample.areas
    class_ids, crowd = (
        np.r_[sample.class_ids, sample.crowd_class_ids],
        np.arange(len(xyxy)) >= len(sample.xyxy),
    )
    return Scene(
        np.column_stack([xyxy, class_ids, areas, crowd]),
        np.column_stack([found.xyxy, found.class_ids, found.scores]),
    )


def _evaluate(scenes: Sequence[Scene], classes: int, most: int) -> tuple[dict[str, float], Array]:
    truth, found = (np.concatenate(side) for side in zip(*scenes, strict=True))
    truth_image, found_image = (
        np.arange(len(scenes)).repeat(list(map(len, side))) for side in zip(*scenes, strict=True)
    )
    ground_truth = hotcoco.COCO.from_arrays(
        images=[
            {"id": image, "width": 1, "height": 1} for image in range(len(scenes))
        ],  # only masks need the size
        categories=[{"id": index, "name": str(index)} for index in range(classes)],
        image_ids=truth_image,
        category_ids=truth[:, 4],
        boxes=boxes.to_xywh(truth[:, :4]),
        area=truth[:, 5],
        iscrowd=truth[:, 6].astype(bool),
    )
    results = ground_truth.load_res(
        np.column_stack([found_image, boxes.to_xywh(found[:, :4]), found[:, [5, 4]]])
    )
    evaluator = hotcoco.COCOeval(ground_truth, results, "bbox")
    evaluator.params.max_dets = [1, 10, most]
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summary_lines()
    assert evaluator.eval is not None
    figures = dict(zip(FIGURES, map(float, evaluator.stats), strict=True))
    return figures, np.array(evaluator.eval["precision"][..., 0, -1])


def _without_ties(scenes: Sequence[Scene]) -> list[Scene]:
    """Each score becomes its rank, with equal ones in the order in which COCO takes them."""
    found = np.concatenate([scene.found for scene in scenes])
    found[np.argsort(-found[:, 5], kind="stable"), 5] = np.linspace(1, 0.5, len(found))
    ends = np.cumsum([len(scene.found) for scene in scenes])
    return [
        Scene(scene.truth, own)
        for scene, own in zip(scenes, np.split(found, ends[:-1]), strict=True)
    ]


def _best(scene: Scene, count: int) -> Scene:
    """With only the `count` surest detections of each class."""
    found = scene.found[np.lexsort((-scene.found[:, 5], scene.found[:, 4]))]
    place_in_class = np.arange(len(found)) - np.searchsorted(found[:, 4], found[:, 4])
    return Scene(scene.truth, found[place_in_class < count])


def _parts(scene: Scene) -> list[Scene]:
    """A detection stays with every object that it could match. A crowd can match any number, so each part gets it."""
    is_crowd = scene.truth[:, 6] > 0
    objects, count = scene.truth[~is_crowd], int((~is_crowd).sum())
    rows, columns, _ = matching.overlapping(scene.found[:, :4], objects[:, :4], LOWEST_IOU)
    leader = matching.connected(count + len(scene.found), np.column_stack([columns, count + rows]))
    part = np.where(leader < count, leader // PART, -1)  # -1 has the detections that match nothing
    return [
        Scene(
            np.r_[objects[part[:count] == number], scene.truth[is_crowd]],
            scene.found[part[count:] == number],
        )
        for number in range(-1, part.max(initial=0) + 1)
    ]
