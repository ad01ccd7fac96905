"""Write predictions and their pictures as a new data set, for a person to correct."""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal

import yaml
from PIL import Image

from onelook.inference.outputs.names import OutputName
from onelook.inference.pipeline import Prediction
from onelook.io import limits
from onelook.io.images import read_header
from onelook.io.pixels import Turn
from onelook.io.reading import read_bytes
from onelook.io.writing import numbered_names, write_atomically, write_new
from onelook.models.spec import Metadata
from onelook.structures import boxes, masks
from onelook.structures.detections import Detections
from onelook.structures.keypoints import MIN_SCORE, VISIBLE

DatasetFormat = Literal["yolo", "coco"]

COPIED_SUFFIXES = (".jpg", ".jpeg", ".png")  # every labelling tool shows these
JPEG_QUALITY = 95
CREDIT = "Model-labelled by onelook."


class DatasetWriter(ExitStack):
    """Fills an empty folder. Leaving it as a context writes the files that list the images."""

    def __init__(self, folder: Path, format: DatasetFormat, metadata: Metadata) -> None:
        super().__init__()
        self.objects = 0
        self.images: list[dict[str, Any]] = []
        self._folder = folder
        self._format = format
        self._metadata = metadata
        self._stems: set[str] = set()
        self._annotations: list[dict[str, Any]] = []
        self.callback(self._write_yolo_lists if format == "yolo" else self._write_coco)

    def add(self, prediction: Prediction, name: OutputName) -> None:
        found = prediction.detections
        file_name = self._write_image(prediction, self._free_stem(prediction, name))
        image_id = len(self.images) + 1
        self.images.append(
            {"id": image_id, "file_name": file_name, "width": found.width, "height": found.height}
        )
        self.objects += len(found)
        if self._format == "yolo":
            label_file = self._folder / "labels" / f"{Path(file_name).stem}.txt"
            write_new(label_file, found.to_yolo().encode())
        else:
            for annotation in _coco_annotations(found):
                number = len(self._annotations) + 1
                self._annotations.append({"id": number, "image_id": image_id, **annotation})

    def _free_stem(self, prediction: Prediction, name: OutputName) -> str:
        """Name an image after its source. The tools want all images in one folder."""
        stem = "-".join(name.key.parts)
        if prediction.origin.kind != "image":
            stem += f"-{prediction.origin.number:06d}"
        stems = (path.stem for path in numbered_names(Path(f"{stem}.jpg")))
        stem = next(free for free in stems if free.casefold() not in self._stems)
        self._stems.add(stem.casefold())
        return stem

    def _write_image(self, prediction: Prediction, stem: str) -> str:
        """Copy the file, or save it upright as JPEG where a tool might show it otherwise."""
        origin, found = prediction
        images = self._folder / "images"
        path = origin.source.location if origin.source and origin.kind == "image" else None
        if isinstance(path, Path) and path.suffix.lower() in COPIED_SUFFIXES:
            content = read_bytes(path, limits.CHECKPOINT_BYTES)
            if read_header(content).turn == Turn():
                write_new(images / f"{stem}{path.suffix.lower()}", content)
                return f"{stem}{path.suffix.lower()}"
        images.mkdir(exist_ok=True)
        Image.fromarray(found.image).save(images / f"{stem}.jpg", quality=JPEG_QUALITY)
        return f"{stem}.jpg"

    def _write_yolo_lists(self) -> None:
        """Write `data.yaml` and `train.txt` for CVAT, and `classes.txt` for Label Studio."""
        entries = self._metadata.to_entries()
        config: dict[str, object] = {"path": ".", "train": "train.txt"}
        config |= {key: entries[key] for key in entries if key.startswith(("names", "kpt_"))}
        text = yaml.safe_dump(config, sort_keys=False, allow_unicode=True, default_flow_style=None)
        write_atomically(self._folder / "data.yaml", f"# {CREDIT}\n{text}")
        listing = "".join(f"images/{image['file_name']}\n" for image in self.images)
        write_atomically(self._folder / "train.txt", listing)
        names = "".join(f"{name}\n" for name in self._metadata.names)
        write_atomically(self._folder / "classes.txt", names)

    def _write_coco(self) -> None:
        skeleton = self._metadata.skeleton
        categories = []
        for number, name in enumerate(self._metadata.names, start=1):
            category: dict[str, object] = {"id": number, "name": name, "supercategory": ""}
            if skeleton:
                category["keypoints"] = skeleton.names
                category["skeleton"] = [(a + 1, b + 1) for a, b in skeleton.drawn_edges()]
            categories.append(category)
        document = {
            "info": {"description": CREDIT},
            "licenses": [],
            "categories": categories,
            "images": self.images,
            "annotations": self._annotations,
        }
        kind = "person_keypoints" if skeleton else "instances"  # CVAT goes by the file's name
        (self._folder / "annotations").mkdir(exist_ok=True)
        write_atomically(self._folder / f"annotations/{kind}_default.json", json.dumps(document))


def _coco_annotations(found: Detections) -> list[dict[str, Any]]:
    """Describe the objects as labels: with polygons, which tools can edit, and without scores."""
    xyxy = found.xyxy.astype(float)
    annotations = [
        {"category_id": class_id + 1, "bbox": xywh, "area": area, "iscrowd": 0, "segmentation": []}
        for class_id, xywh, area in zip(
            found.class_ids.tolist(),
            boxes.to_xywh(xyxy).round(2).tolist(),
            boxes.area(xyxy).round(2).tolist(),
            strict=True,
        )
    ]
    if isinstance(found.geometry, masks.Masks):
        for annotation, mask in zip(annotations, found.geometry.masks, strict=True):
            annotation["segmentation"] = [ring.ravel().tolist() for ring in masks.to_polygons(mask)]
            annotation["area"] = masks.area(mask)
    if found.corners is not None:
        for annotation, corners in zip(annotations, found.corners.astype(float), strict=True):
            annotation["segmentation"] = [corners.round(2).ravel().tolist()]
    if found.keypoints is not None:
        for annotation, points in zip(annotations, found.keypoints.tolist(), strict=True):
            rows = [(round(x, 2), round(y, 2), VISIBLE * (s > MIN_SCORE)) for x, y, s in points]
            annotation["keypoints"] = [value for row in rows for value in row]
            annotation["num_keypoints"] = sum(flag > 0 for _, _, flag in rows)
    return annotations
