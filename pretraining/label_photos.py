"""Label photos with Pascal VOC's twenty classes, using DETR (facebook/detr-resnet-50, Apache-2.0).

python pretraining/label_photos.py PHOTOS LABELS

Writes one YOLO label file for each photo. Photos that have one already are skipped, so an
interrupted run goes on where it stopped.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from transformers import DetrForObjectDetection

# Pascal VOC's classes in its own order, under the names that COCO gives them.
VOC_CLASSES_IN_COCO = [
    "airplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow",
    "dining table", "dog", "horse", "motorcycle", "person", "potted plant", "sheep", "couch",
    "train", "tv",
]  # fmt: skip
MIN_SCORE = 0.85  # DETR's scores are high, even for wrong boxes
MIN_SIDE = 0.02  # of the photo's long side; VOC marks smaller objects as difficult
LONG_SIDE = 640
IMAGENET_MEAN = torch.tensor([0.485, 0.456, 0.406])
IMAGENET_STD = torch.tensor([0.229, 0.224, 0.225])


@torch.inference_mode()
def label_rows(detr: DetrForObjectDetection, photo: Path) -> str:
    """Return the text of one photo's label file."""
    image = Image.open(photo).convert("RGB")
    image.thumbnail((LONG_SIDE, LONG_SIDE))
    pixels = (torch.from_numpy(np.array(image)) / 255 - IMAGENET_MEAN) / IMAGENET_STD
    with torch.autocast("cpu", torch.bfloat16):
        output = detr(pixel_values=pixels.permute(2, 0, 1)[None])
    scores, coco_ids = output.logits[0].float().softmax(dim=1)[:, :-1].max(dim=1)

    rows = []
    for score, coco_id, box in zip(scores, coco_ids, output.pred_boxes[0].float(), strict=True):
        name = detr.config.id2label[int(coco_id)]
        longer_side = max(box[2] * image.width, box[3] * image.height) / max(image.size)
        if score >= MIN_SCORE and name in VOC_CLASSES_IN_COCO and longer_side >= MIN_SIDE:
            numbers = " ".join(f"{value:.4f}" for value in box.tolist())
            rows.append(f"{VOC_CLASSES_IN_COCO.index(name)} {numbers}\n")
    return "".join(rows)


def label_photos(photos: Path, labels: Path) -> None:
    labels.mkdir(parents=True, exist_ok=True)
    detr = DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    detr = detr.eval().to(memory_format=torch.channels_last)
    for photo in sorted(photos.glob("*.jpg")):
        label_file = labels / f"{photo.stem}.txt"
        if not label_file.exists():
            label_file.write_text(label_rows(detr, photo))


if __name__ == "__main__":
    label_photos(Path(sys.argv[1]), Path(sys.argv[2]))
