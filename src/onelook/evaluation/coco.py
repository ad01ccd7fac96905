"""Compute COCO's metrics with hotcoco, in pieces that keep its time and memory small.

Every metric is a mean over the classes, so they can be evaluated a batch at a time. A crowded
image is cut into parts whose boxes do not touch. Neither changes a result.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import hotcoco
import numpy as np

from onelook.datasets.ground_truth import GroundTruth
from onelook.structures import boxes, matching
from onelook.structures.boxes import Array
from onelook.structures.detections import Detections
from onelook.tasks import Task

BATCH_DETECTIONS = 500_000  # hotcoco takes about 400 bytes for each
GEOMETRY_COST = 10  # a detection with a mask or the like takes the memory of this many boxes
CLASS_COST = 1000  # a class's curves take the memory of about this many detections
PART_OBJECTS = 64  # in each part of a crowded image, roughly
MIN_IOU = 0.499  # the lowest at which COCO matches, less a margin for rounding
SIZE_RANGES = {
    "all": (0, 1e10),
    "small": (0, 32**2),
    "medium": (32**2, 96**2),
    "large": (96**2, 1e10),
}
NO_SIZE = -1.0  # COCO ignores an object with this area, and still matches it by IoU


class Scene(NamedTuple):
    """One image, or a part of one."""

    truth: GroundTruth
    found: Detections


class ClassMetrics(NamedTuple):
    """COCO's results for each of K classes."""

    values: dict[str, Array]  # twelve of (K,); -1 where a class has no object of that size
    curves: Array  # (K, 101) precision at IoU 0.5, at recalls from 0 to 1

    def means(self) -> dict[str, float]:
        """Average each metric over the classes that have it. It is -1 if none has."""
        means = {}
        for name, values in self.values.items():
            measured = values[values >= 0]
            means[name] = float(measured.mean()) if len(measured) else -1.0
        return means


def coco_metrics(
    task: Task, scenes: Sequence[Scene], class_ids: Array, max_per_class: int
) -> ClassMetrics:
    """Evaluate the classes in `class_ids`, which are in rising order.

    Only the best `max_per_class` detections of a class in a scene count. Of detections with
    equal scores, that of the earlier scene ranks higher.
    """
    results = []
    for batch in _class_batches(scenes, class_ids, GEOMETRY_COST if task.geometry_name else 1):
        own_scenes = [_allow_repeats_on_difficult(task, _only(scene, batch)) for scene in scenes]
        is_crowded = any(len(scene.truth) > PART_OBJECTS for scene in own_scenes)
        evaluate = _evaluate_in_parts if is_crowded else _evaluate
        results.append(evaluate(task, own_scenes, batch, max_per_class))
    values = {
        name: np.concatenate([result.values[name] for result in results])
        for name in results[0].values
    }
    return ClassMetrics(values, np.concatenate([result.curves for result in results]))


def _class_batches(scenes: Sequence[Scene], class_ids: Array, cost: int) -> list[Array]:
    """Split the classes into runs that each have about the cost of BATCH_DETECTIONS boxes."""
    counts = np.zeros(class_ids.max() + 1, np.int64)
    for scene in scenes:
        counts += np.bincount(scene.found.class_ids, minlength=len(counts))[: len(counts)]
    batch_ids = np.cumsum(cost * counts[class_ids] + CLASS_COST) // BATCH_DETECTIONS
    return [class_ids[batch_ids == batch_id] for batch_id in np.unique(batch_ids)]


def _only(scene: Scene, class_ids: Array) -> Scene:
    """Keep the labels and detections of these classes."""
    is_wanted = np.zeros(len(scene.found.names), bool)
    is_wanted[class_ids] = True
    truth, found = scene
    return Scene(truth[is_wanted[truth.class_ids]], found[is_wanted[found.class_ids]])


def _allow_repeats_on_difficult(task: Task, scene: Scene) -> Scene:
    """Repeat each difficult object once for every detection that could match it.

    Pascal VOC ignores all detections of a difficult object, but COCO matches a label only once.
    """
    truth, found = scene
    if not truth.is_difficult.any():
        return scene
    rows, columns, _ = task.overlapping(found, truth, MIN_IOU)
    is_same_class = found.class_ids[rows] == truth.class_ids[columns]
    detection_counts = np.bincount(columns[is_same_class], minlength=len(truth))
    repeats = np.where(truth.is_difficult, detection_counts, 1)
    return Scene(truth[np.arange(len(truth)).repeat(repeats)], found)


# Handing scenes to hotcoco


def _evaluate(
    task: Task, scenes: Sequence[Scene], class_ids: Array, max_per_class: int
) -> ClassMetrics:
    to_coco = _geometry_to_coco if task.geometry_name else _boxes_to_coco
    evaluator = hotcoco.COCOeval(*to_coco(scenes, class_ids), task.iou_type)
    evaluator.params.area_rng = [list(limits) for limits in SIZE_RANGES.values()]
    evaluator.params.area_rng_lbl = list(SIZE_RANGES)
    if task.sigmas:
        evaluator.params.kpt_oks_sigmas = list(task.sigmas)
    evaluator.params.max_dets = [1, 10, max_per_class]
    evaluator.evaluate()
    evaluator.accumulate()
    arrays = evaluator.eval
    assert arrays is not None

    # T IoU thresholds from 0.5 to 0.95; 4 sizes: all, small, medium and large; 3 `max_dets`.
    precision = arrays["precision"][..., -1]  # (T, 101, K, 4)
    recall = arrays["recall"].mean(axis=0)  # (K, 4, 3)
    ap_by_iou = precision.mean(axis=1)  # (T, K, 4)
    ap = ap_by_iou.mean(axis=0)  # (K, 4)
    values = {
        "AP": ap[:, 0],
        "AP50": ap_by_iou[0, :, 0],
        "AP75": ap_by_iou[5, :, 0],
        "AP_small": ap[:, 1],
        "AP_medium": ap[:, 2],
        "AP_large": ap[:, 3],
        "AR1": recall[:, 0, 0],
        "AR10": recall[:, 0, 1],
        "AR100": recall[:, 0, 2],
        "AR_small": recall[:, 1, 2],
        "AR_medium": recall[:, 2, 2],
        "AR_large": recall[:, 3, 2],
    }
    return ClassMetrics(values, curves=precision[0, :, :, 0].T.copy())


def _boxes_to_coco(scenes: Sequence[Scene], class_ids: Array) -> tuple[hotcoco.COCO, hotcoco.COCO]:
    """Hand over labels and results as arrays, which is fast but holds only boxes."""
    labels = _coco_labels([scene.truth for scene in scenes], class_ids)
    return labels, labels.load_res(_coco_results([scene.found for scene in scenes]))


def _geometry_to_coco(
    scenes: Sequence[Scene], class_ids: Array
) -> tuple[hotcoco.COCO, hotcoco.COCO]:
    """Hand over labels and results as COCO's JSON has them."""
    images = []
    annotations: list[dict[str, Any]] = []
    results = []
    for image_id, (truth, found) in enumerate(scenes):
        assert truth.geometry is not None
        images.append({"id": image_id, "width": found.width, "height": found.height})
        results += found.to_coco(image_id)
        xywh = boxes.to_xywh(truth.xyxy.astype(float))
        areas = np.where(truth.is_difficult, NO_SIZE, truth.areas)
        for row, geometry in enumerate(truth.geometry.to_coco(found.width, found.height)):
            # COCO has its own rule for an object without keypoints. One without a mask is a crowd.
            is_crowd = truth.is_crowd[row] if "keypoints" in geometry else truth.is_region[row]
            annotation = {
                "id": len(annotations) + 1,
                "image_id": image_id,
                "category_id": int(truth.class_ids[row]),
                "bbox": xywh[row].tolist(),
                "area": float(areas[row]),
                "iscrowd": int(is_crowd),
            }
            annotations.append(annotation | geometry)
    document = {"images": images, "annotations": annotations, "categories": _categories(class_ids)}
    labels = hotcoco.COCO(document)
    return labels, labels.load_res(results)


def _categories(class_ids: Array) -> list[dict[str, Any]]:
    return [{"id": class_id, "name": str(class_id)} for class_id in class_ids.tolist()]


def _coco_labels(truths: Sequence[GroundTruth], class_ids: Array) -> hotcoco.COCO:
    """Build a COCO data set in which a scene's image id is its index."""
    xyxy = np.concatenate([truth.xyxy for truth in truths], dtype=np.float64)
    areas = np.concatenate([truth.areas for truth in truths])
    is_difficult = np.concatenate([truth.is_difficult for truth in truths])
    return hotcoco.COCO.from_arrays(
        # Only masks need an image's size.
        images=[{"id": index, "width": 1, "height": 1} for index in range(len(truths))],
        categories=_categories(class_ids),
        image_ids=np.arange(len(truths)).repeat([len(truth) for truth in truths]),
        category_ids=np.concatenate([truth.class_ids for truth in truths]),
        boxes=boxes.to_xywh(xyxy),
        area=np.where(is_difficult, NO_SIZE, areas),
        iscrowd=np.concatenate([truth.is_crowd for truth in truths]),
    )


def _coco_results(detections: Sequence[Detections]) -> Array:
    """Build COCO's (N, 7) array of results: image id, x, y, width, height, score and class id."""
    image_ids = np.arange(len(detections)).repeat([len(found) for found in detections])
    xyxy = np.concatenate([found.xyxy for found in detections], dtype=np.float64)
    scores = np.concatenate([found.scores for found in detections])
    class_ids = np.concatenate([found.class_ids for found in detections])
    return np.column_stack([image_ids, boxes.to_xywh(xyxy), scores, class_ids])


# Crowded images


def _evaluate_in_parts(
    task: Task, scenes: Sequence[Scene], class_ids: Array, max_per_class: int
) -> ClassMetrics:
    """Give the result of `_evaluate`, but faster where an image has many objects.

    COCO compares every detection in an image with every object, which can cost more than
    running the network.
    """
    scenes = _without_ties(scenes)
    parts = [part for scene in scenes for part in _parts(task, _best(scene, max_per_class))]
    metrics = _evaluate(task, parts, class_ids, max_per_class)
    # These two are about an image's best 1 and 10 detections, so they need it whole.
    whole = _evaluate(task, [_best(scene, 10) for scene in scenes], class_ids, max_per_class)
    metrics.values.update(AR1=whole.values["AR1"], AR10=whole.values["AR10"])
    return metrics


def _without_ties(scenes: Sequence[Scene]) -> list[Scene]:
    """Replace the scores by distinct ones in the same order, which splitting cannot disturb."""
    scores = np.concatenate([scene.found.scores for scene in scenes])
    distinct_scores = np.empty(len(scores))
    distinct_scores[np.argsort(-scores, kind="stable")] = np.linspace(1, 0.5, len(scores))
    ends = np.cumsum([len(scene.found) for scene in scenes])
    return [
        Scene(scene.truth, replace(scene.found, scores=own_scores))
        for scene, own_scores in zip(scenes, np.split(distinct_scores, ends[:-1]), strict=True)
    ]


def _best(scene: Scene, count: int) -> Scene:
    """Keep the `count` highest-scoring detections of each class."""
    truth, found = scene
    order = np.lexsort((-found.scores, found.class_ids))
    sorted_ids = found.class_ids[order]
    ranks_in_class = np.arange(len(order)) - np.searchsorted(sorted_ids, sorted_ids)
    return Scene(truth, found[order[ranks_in_class < count]])


def _parts(task: Task, scene: Scene) -> Iterator[Scene]:
    """Split a scene so that each detection stays with every object that it could match.

    A crowd can match any number of detections, so every part gets all crowds.
    """
    truth, found = scene
    if len(truth) <= PART_OBJECTS:
        yield scene
        return
    objects = np.flatnonzero(~truth.is_region)
    crowds = np.flatnonzero(truth.is_region)

    # In this graph the objects are the first nodes, and the detections follow.
    rows, columns, _ = task.overlapping(found, truth[objects], MIN_IOU)
    links = np.column_stack([columns, len(objects) + rows])
    components = matching.connected(len(objects) + len(found), links)
    has_object = components < len(objects)
    part_ids = np.where(has_object, components // PART_OBJECTS, -1)  # -1 matches nothing
    object_parts, detection_parts = np.split(part_ids, [len(objects)])
    for part_id in np.unique(part_ids):
        labels = np.concatenate([objects[object_parts == part_id], crowds])
        yield Scene(truth[labels], found[np.flatnonzero(detection_parts == part_id)])
