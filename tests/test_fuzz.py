"""Damages valid files at random. The only outcomes allowed are a sound reading and `InputError`.

The suite tries a few hundred. For a long run: ONELOOK_FUZZ_SECONDS=600 pytest tests/test_fuzz.py
"""

import json
import os
import random
import re
import time
import zipfile
from contextlib import suppress
from itertools import count

import numpy as np
from helpers import picture, write

from onelook import InputError, load_dataset
from onelook.weights.files import load_model

SECONDS = float(os.environ.get("ONELOOK_FUZZ_SECONDS", 0))
WORDS = b"nan inf -1 0 1e999 99999999999999999999999 0.5 -0.5 1.5 null true".split()
WORDS += b'[] {} [[]] "" "a" {"a":1} [1,2,3,4]'.split()
WORDS += b", ; : - # < > &a *a \\ \xff \x00 \xef\xbb\xbf \xe2\x80\xa8 \xc2\xb2 ../ ~ ? ! |".split()
WORDS += [b"\n", b" ", b"", b"a" * 300]

COCO = {
    "images": [{"id": 1, "file_name": "a.jpg", "width": 200, "height": 100}],
    "categories": [{"id": 1, "name": "cat", "supercategory": "pets"}],
    "annotations": [
        {
            "id": n,
            "image_id": 1,
            "category_id": 1,
            "bbox": [5, 6, 70, 80],
            "area": 9,
            "iscrowd": 0,
            "segmentation": [[5, 6, 75, 6, 9, 86]],
        }
        for n in range(3)
    ],
}
CORNERS = "<xmin>5</xmin><ymin>6</ymin><xmax>70</xmax><ymax>80</ymax>"
BOX = f"<object><name>cat</name><bndbox>{CORNERS}</bndbox></object>"
SIZE = "<size><width>200</width><height>100</height></size>"
LABELME = {
    "imagePath": "a.jpg",
    "imageWidth": 200,
    "imageHeight": 100,
    "shapes": [
        {"label": "cat", "shape_type": kind, "points": [[25, 26], [40, 40], [9, 86]][:count]}
        for kind, count in (("rectangle", 2), ("circle", 2), ("polygon", 3))
    ],
}
CVAT_SHAPES = (
    '<box label="cat" xtl="5" ytl="6" xbr="70" ybr="80" rotation="30"/>'
    '<polygon label="dog" points="5,6;70,6;9,80"/>'
)
CVAT_IMAGE = f'<image name="a.jpg" width="200" height="100">{CVAT_SHAPES}</image>'
RECTANGLE = {"x": 5, "y": 6, "width": 30, "height": 40, "rotation": 0, "rectanglelabels": ["cat"]}
RESULT = {"type": "rectanglelabels", "original_width": 200, "original_height": 100}
LABEL_STUDIO_TASK = {
    "data": {"image": "/data/a.jpg"},
    "annotations": [{"was_cancelled": False, "result": [{**RESULT, "value": RECTANGLE}]}],
}
SEEDS = {
    "rows/a.txt": "0 0.2 0.3 0.2 0.4\n1 0.7 0.65 0.4 0.5 0.9\n0 0.1 0.1 0.3 0.1 0.3 0.5\n",
    "yaml/data.yaml": "path: .\ntrain: [.]\nval: list.txt\nnc: 2\nnames:\n  0: cat\n  1: dog\n",
    "list/train.txt": "./a.jpg\nC:\\data\\a.jpg\n",
    "coco/labels.json": json.dumps(COCO),
    "voc/a.xml": f"<annotation><filename>a.jpg</filename>{SIZE}{BOX * 2}</annotation>",
    "labelme/a.json": json.dumps(LABELME),
    "cvat/annotations.xml": f"<annotations>{CVAT_IMAGE}</annotations>",
    "csv/labels.csv": "filename,width,height,class,xmin,ymin,xmax,ymax\n"
    + "a.jpg,200,100,cat,5,6,70,80\n" * 2,
    "kitti/a.txt": "Car 0 0 -1.2 20 10 60 50 1.5 1.6 3.9 -2.1 1.7 21.3 -1.3\n" * 2,
    "studio/project.json": json.dumps([LABEL_STUDIO_TASK]),
    "hub/metadata.jsonl": json.dumps(
        {"file_name": "a.jpg", "objects": {"bbox": [[5, 6, 70, 80]], "categories": [0]}}
    ),
}


def attempts(quick):
    deadline = time.monotonic() + SECONDS
    for number in count():
        if number >= quick and time.monotonic() > deadline:
            print(f"{number} inputs")
            return
        yield random.Random(number)


def test_label_files(tmp_path):
    for name in SEEDS:
        picture((tmp_path / name).with_name("a.jpg"))
    for name, text in {
        "yaml/a.txt": SEEDS["rows/a.txt"],
        "yaml/list.txt": "a.jpg",
        "list/a.txt": SEEDS["rows/a.txt"],
    }.items():
        write(tmp_path / name, text)
    readings = 0
    for rng in attempts(2000):
        name = rng.choice(list(SEEDS))
        tokens = re.findall(rb'"[^"]*"|[\w.]+|.', SEEDS[name].encode(), re.DOTALL)
        for _ in range(rng.randint(1, 3)):
            position = rng.randrange(len(tokens))
            tokens[position : position + rng.choice([0, 1, 1, 1, 3])] = [
                rng.choice(WORDS + tokens[:20])
            ]
        with suppress(InputError):
            dataset = load_dataset(write(tmp_path / name, b"".join(tokens)).parent)
            readings += 1
            for sample in dataset.split("all"):
                assert (sample.xyxy >= 0).all() and (sample.xyxy[:, 2:] <= (200, 100)).all()
                assert (sample.xyxy[:, 2:] > sample.xyxy[:, :2]).all()
                assert np.isin(sample.class_ids, np.arange(len(dataset.names))).all()
    assert readings > 300


def test_checkpoints(tmp_path, checkpoint):
    with zipfile.ZipFile(checkpoint) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    target = next(name for name in entries if name.endswith("data.pkl"))
    refusals = 0
    for rng in attempts(25):
        data = bytearray(entries[target])
        for _ in range(rng.randint(1, 4)):
            position, size = rng.randrange(len(data)), rng.choice([1, 1, 1, 4])
            data[position : position + rng.choice([size, size, 0])] = rng.randbytes(size)
        with zipfile.ZipFile(tmp_path / "a.pt", "w") as archive:
            for name, content in {**entries, target: data}.items():
                archive.writestr(name, content)
        try:
            model = load_model(tmp_path / "a.pt")
            assert model.spec.num_classes == len(model.head.cls[0].logits.bias) == 3
        except InputError:
            refusals += 1
    assert refusals
