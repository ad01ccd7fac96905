"""COCO's metrics, computed by hotcoco."""

from collections.abc import Sequence

import hotcoco
import numpy as np

from onelook.core.boxes import Array, area, to_xywh
from onelook.core.detections import Detections
from onelook.datasets.dataset import Sample

FIGURES = (
    *("AP", "AP50", "AP75", "AP_small", "AP_medium", "AP_large"),
    *("AR1", "AR10", "AR100", "AR_small", "AR_medium", "AR_large"),
)


def coco_metrics(
    samples: Sequence[Sample], detections: Sequence[Detections], classes: int, most: int
) -> tuple[dict[str, float], Array]:
    """The twelve figures, and precision by (IoU threshold, recall, class)."""
    # pycocotools breaks ties between scores by image id.
    has_ids = all(isinstance(sample.image_id, int) for sample in samples)
    order = sorted(range(len(samples)), key=lambda index: samples[index].image_id if has_ids else index)  # type: ignore[arg-type, return-value]
    truth, found = [], []
    for image, index in enumerate(order):
        sample, result = samples[index], detections[index]
        xyxy = np.concatenate([sample.xyxy, sample.crowd_xyxy]).astype(float)
        areas = area(xyxy)
        if sample.areas is not None:
            areas[: len(sample.areas)] = sample.areas
        class_ids, crowd = np.r_[sample.class_ids, sample.crowd_class_ids], np.arange(len(xyxy)) >= len(sample.xyxy)
        truth.append(np.column_stack([np.full(len(xyxy), image), class_ids, to_xywh(xyxy), areas, crowd]))
        xywh = to_xywh(result.xyxy.astype(float))
        found.append(np.column_stack([np.full(len(result), image), xywh, result.scores, result.class_ids]))

    rows = np.concatenate(truth)
    ground_truth = hotcoco.COCO.from_arrays(
        images=[
            {"id": image, "width": samples[index].width, "height": samples[index].height}
            for image, index in enumerate(order)
        ],
        categories=[{"id": index, "name": str(index)} for index in range(classes)],
        image_ids=rows[:, 0],
        category_ids=rows[:, 1],
        boxes=rows[:, 2:6],
        area=rows[:, 6],
        iscrowd=rows[:, 7].astype(bool),
    )
    evaluator = hotcoco.COCOeval(ground_truth, ground_truth.load_res(np.concatenate(found)), "bbox")
    evaluator.params.max_dets = [1, 10, most]
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summary_lines()
    assert evaluator.eval is not None
    figures = dict(zip(FIGURES, map(float, evaluator.stats), strict=True))
    return figures, np.array(evaluator.eval["precision"][..., 0, -1])
