"""Find the usual mistakes in polygons, rotated boxes and keypoints.

Each kind of mistake is reported once, at the first image that has it.
"""

from collections.abc import Callable, Iterator, Sequence

import cv2
import numpy as np

from onelook.datasets.dataset import Dataset, Outline, Problem, Sample
from onelook.datasets.painted import PaintedOutline
from onelook.structures import boxes, polygons, rotated_boxes
from onelook.structures.boxes import Array

MIN_BOX_AGREEMENT = 0.5  # IoU of a stated box with the box around its polygons
MIN_RECTANGLE_SHARE = 0.7  # of its smallest rectangle that a rotated box's corners must enclose
KEYPOINT_MARGIN = 0.25  # of a box's longer side, by which a keypoint may lie outside it

ObjectTest = Callable[[Sample], Array]  # tells for each of an image's objects whether it is wrong


def supported_tasks(dataset: Dataset) -> list[str]:
    """List the tasks that a data set's labels can teach."""
    tasks = ["detect"]
    if dataset.has_polygons:
        tasks += ["segment", "obb"]
    if dataset.has_keypoints:
        tasks.append("pose")
    return tasks


def geometry_problems(dataset: Dataset) -> Iterator[Problem]:
    samples = dataset.split("all")
    tests: dict[str, ObjectTest] = {}
    if dataset.has_polygons:
        tests |= {
            "have a box but no polygon, so they teach no mask and no angle": lacks_polygon,
            "have four corners in an order that makes their sides cross": _is_twisted,
            "have a polygon that encloses nothing": _is_flat,
            "have a polygon that does not fit their box": _misses_its_box,
        }
        if _are_rotated_boxes(samples):
            tests["have corners that are far from a rectangle"] = _is_no_rectangle
    if dataset.has_keypoints:
        tests |= {
            "have no labelled keypoint, so they teach only their box": lacks_keypoints,
            "have a labelled keypoint outside the image": _has_keypoint_outside_image,
            "have a labelled keypoint far outside their box": _has_keypoint_outside_box,
        }
        yield from _skeleton_problems(dataset)

    total = sum(len(sample.xyxy) for sample in samples)
    for fault, test in tests.items():
        counts = np.array([np.count_nonzero(test(sample)) for sample in samples])
        if counts.any():
            message = f"{counts.sum()} of all {total} objects {fault}. The first is in this image."
            yield Problem(samples[counts.nonzero()[0][0]].path, None, message)


def lacks_polygon(sample: Sample) -> Array:
    return np.array([not outline for outline in sample.outlines], bool)


def lacks_keypoints(sample: Sample) -> Array:
    assert sample.keypoints is not None
    return np.count_nonzero(sample.keypoints[..., 2], axis=1) == 0


def _drawn_outlines(sample: Sample) -> list[Outline]:
    """List the polygons that somebody drew. A painted mask cannot have their mistakes."""
    return [parts for parts in sample.polygons if parts and not isinstance(parts, PaintedOutline)]


def _quadrilaterals(sample: Sample) -> Array:
    single_parts = [parts[0] for parts in _drawn_outlines(sample) if len(parts) == 1]
    return np.reshape([part for part in single_parts if len(part) == 4], (-1, 4, 2))


def _are_rotated_boxes(samples: Sequence[Sample]) -> bool:
    return all(
        len(_quadrilaterals(sample)) == sum(map(bool, sample.polygons)) for sample in samples
    )


def _is_twisted(sample: Sample) -> Array:
    return polygons.is_twisted(_quadrilaterals(sample))


def _is_flat(sample: Sample) -> Array:
    sides = [
        cv2.minAreaRect(np.concatenate(parts, dtype=np.float32))[1]
        for parts in _drawn_outlines(sample)
    ]
    return np.reshape(sides, (-1, 2)).min(axis=1) < 0.1


def _misses_its_box(sample: Sample) -> Array:
    around = sample.xyxy.copy()
    for row, parts in enumerate(sample.polygons):
        if isinstance(parts, tuple) and parts:
            around[row] = boxes.enclosing(np.concatenate(parts))
    around = boxes.clip(around, sample.width, sample.height)
    return boxes.paired_iou(around, sample.xyxy) < MIN_BOX_AGREEMENT


def _is_no_rectangle(sample: Sample) -> Array:
    corners = _quadrilaterals(sample)
    rectangle_areas = np.array([rotated_boxes.fit(points)[2:4].prod() for points in corners])
    is_too_small = np.abs(polygons.signed_area(corners)) < MIN_RECTANGLE_SHARE * rectangle_areas
    return is_too_small & ~polygons.is_twisted(corners)


def _has_keypoint_outside_image(sample: Sample) -> Array:
    return _has_keypoint_outside(sample, np.array([[-1, -1, sample.width + 1, sample.height + 1]]))


def _has_keypoint_outside_box(sample: Sample) -> Array:
    margins = KEYPOINT_MARGIN * boxes.sides(sample.xyxy).max(axis=1, keepdims=True)
    return _has_keypoint_outside(sample, sample.xyxy + margins * (-1, -1, 1, 1))


def _has_keypoint_outside(sample: Sample, xyxy: Array) -> Array:
    assert sample.keypoints is not None
    points = sample.keypoints[..., :2]
    is_outside = ((points < xyxy[:, None, :2]) | (points > xyxy[:, None, 2:])).any(axis=2)
    return np.count_nonzero(is_outside * sample.keypoints[..., 2], axis=1) > 0


def _skeleton_problems(dataset: Dataset) -> Iterator[Problem]:
    skeleton = dataset.skeleton
    assert skeleton
    samples = dataset.splits.get("train") or dataset.split("all")
    keypoints = np.concatenate([each.keypoints for each in samples if each.keypoints is not None])
    is_ever_labelled = (keypoints[..., 2] > 0).any(axis=0)
    if not is_ever_labelled.all():
        names = ", ".join(np.array(skeleton.names)[~is_ever_labelled])
        message = f"these keypoints are never labelled, and cannot be learned: {names}."
        yield Problem(dataset.root, None, message)
    if not skeleton.flip_idx:
        message = (
            "nothing says which keypoints swap in a mirror, so training cannot flip the images. "
            "Add `flip_idx`, or name the keypoints left_... and right_..."
        )
        yield Problem(dataset.root, None, message)
