"""Masks, keypoints and rotated boxes as each tool saves them, and their usual mistakes."""

import base64
import io
import json
import pickle

import numpy as np
import pytest
from helpers import orientation, picture, write
from PIL import Image
from pycocotools import mask as coco_mask

from onelook import InputError, check_dataset, load_dataset
from onelook.structures import masks
from onelook.structures.masks import Masks

# A ring, and a separate bar, in a 200 x 100 image.
PIXELS = np.zeros((100, 200), np.uint8)
PIXELS[10:60, 20:80] = 1
PIXELS[25:40, 35:60] = 0
PIXELS[70:75, 90:130] = 1
WINDOW = PIXELS[10:75, 20:130]
POINTS = [[30, 20, 2], [50, 40, 1], [0, 0, 0]]
NAMES = ["nose", "left_ear", "right_ear"]


def only_sample(folder):
    (sample,) = load_dataset(folder).split("all")
    return sample


def filled(sample, row=0):
    mask = masks.from_polygons(sample.polygons[row], sample.width, sample.height)
    return Masks([mask]).to_array(sample.width, sample.height)[0]


def coco(folder, annotations, name="labels.json", **category):
    document = {
        "images": [{"id": 1, "file_name": "a.jpg", "width": 200, "height": 100}],
        "categories": [{"id": 1, "name": "cat", **category}],
        "annotations": [
            {"id": index, "image_id": 1, "category_id": 1, **entry}
            for index, entry in enumerate(annotations)
        ],
    }
    write(folder / name, json.dumps(document))


def labelme(folder, *shapes):
    write(folder / "a.json", json.dumps({"shapes": shapes, "imagePath": "a.jpg"}))


def cvat(folder, shapes, labels=""):
    meta = f"<meta><task><labels>{labels}</labels></task></meta>"
    image = f'<image name="a.jpg" width="200" height="100">{shapes}</image>'
    write(folder / "annotations.xml", f"<annotations>{meta}{image}</annotations>")


def yolo(folder, rows, config=""):
    write(folder / "a.txt", rows)
    write(folder / "data.yaml", f"names: [cat]\n{config}")


def runs(flat):
    return np.diff([0, *(np.flatnonzero(np.diff(flat, prepend=0))), len(flat)]).tolist()


@pytest.fixture
def folder(tmp_path):
    picture(tmp_path / "a.jpg")
    return tmp_path


# Masks


def coco_compressed(folder):
    rle = coco_mask.encode(np.asfortranarray(PIXELS))
    coco(folder, [{"segmentation": {**rle, "counts": rle["counts"].decode()}}])


def coco_uncompressed(folder):
    rle = {"size": [100, 200], "counts": runs(PIXELS.T.ravel())}
    coco(folder, [{"segmentation": rle, "bbox": [20, 10, 110, 65], "iscrowd": 0}])


def cvat_mask(folder):
    counts = ", ".join(map(str, runs(WINDOW.ravel())))
    cvat(folder, f'<mask label="cat" rle="{counts}" left="20" top="10" width="110" height="65"/>')


def labelme_mask(folder):
    png = io.BytesIO()
    Image.fromarray(WINDOW * 255).save(png, "PNG")
    shape = {"label": "cat", "shape_type": "mask", "points": [[20, 10], [129, 74]]}
    labelme(folder, {**shape, "mask": base64.b64encode(png.getvalue()).decode()})


@pytest.mark.parametrize("save", [coco_compressed, coco_uncompressed, cvat_mask, labelme_mask])
def test_a_painted_mask_keeps_its_hole_and_its_parts(folder, save):
    save(folder)
    sample = pickle.loads(pickle.dumps(only_sample(folder)))
    assert sample.xyxy.tolist() == [[20, 10, 130, 75]] and len(sample.polygons[0]) == 2
    assert np.array_equal(filled(sample), PIXELS)


def test_a_mask_turns_with_an_image_whose_orientation_the_tool_ignored(tmp_path):
    picture(tmp_path / "a.jpg", exif=orientation(6))
    coco_compressed(tmp_path)
    assert np.array_equal(filled(only_sample(tmp_path)), np.rot90(PIXELS, -1))


def test_grouped_polygons_are_one_object_and_a_circle_is_round(folder):
    triangles = ["0,0;30,0;0,30", "50,50;80,50;50,80"]
    shapes = "".join(f'<polygon label="cat" group_id="4" points="{p}"/>' for p in triangles)
    cvat(folder, shapes + '<ellipse label="cat" cx="150" cy="50" rx="30" ry="30"/>')
    sample = only_sample(folder)
    assert [len(parts) for parts in sample.polygons] == [2, 1]
    assert filled(sample, 1).sum() == pytest.approx(np.pi * 900, rel=0.01)


def test_a_damaged_mask_costs_only_itself(folder):
    coco(folder, [{"segmentation": {"size": [100, 200], "counts": "!"}, "bbox": [1, 1, 9, 9]}])
    dataset = load_dataset(folder)
    assert "unreadable mask" in str(dataset.problems[0]) and len(dataset.split("all")[0].xyxy) == 1


# Keypoints


def yolo_keypoints(folder):
    config = f"kpt_shape: [3, 3]\nkpt_names:\n  0: {NAMES}\n"
    yolo(folder, "0 .25 .35 .3 .5 .15 .2 2 .25 .4 1 0 0 0", config)


def coco_keypoints(folder):
    annotation = {"bbox": [20, 10, 60, 50], "keypoints": np.ravel(POINTS).tolist()}
    coco(folder, [annotation], keypoints=NAMES, skeleton=[[1, 2], [1, 3]])


def cvat_skeleton(folder):
    labels = "<label><name>cat</name><type>skeleton</type></label>"
    labels += "".join(f"<label><name>{name}</name><parent>cat</parent></label>" for name in NAMES)
    shapes = """<skeleton label="cat" group_id="1">
        <points label="left_ear" points="50,40" occluded="1" outside="0"/>
        <points label="nose" points="30,20" occluded="0" outside="0"/>
        <points label="right_ear" points="9,9" occluded="0" outside="1"/></skeleton>
        <box label="cat" group_id="1" xtl="20" ytl="10" xbr="80" ybr="60"/>"""
    cvat(folder, shapes, labels)


@pytest.mark.parametrize("save", [yolo_keypoints, coco_keypoints, cvat_skeleton])
def test_keypoints_with_their_names_and_mirror_pairs(folder, save):
    save(folder)
    dataset = load_dataset(folder)
    (sample,) = dataset.split("all")
    assert np.allclose(sample.keypoints, [POINTS]) and np.allclose(sample.xyxy, [20, 10, 80, 60])
    assert list(dataset.skeleton.names) == NAMES and dataset.skeleton.flip_idx == (0, 2, 1)
    assert dataset.names == ["cat"] and not dataset.problems


def test_labelme_points_go_to_their_group_or_to_the_box_around_them(folder):
    def shape(label, kind, points, group=None):
        return {"label": label, "shape_type": kind, "points": points, "group_id": group}

    labelme(
        folder,
        shape("nose", "point", [[30, 20]], 7),
        shape("cat", "rectangle", [[20, 10], [80, 60]]),
        shape("cat", "rectangle", [[0, 0], [190, 90]], 7),
        shape("tail", "point", [[50, 40]]),
        shape("tail", "point", [[199, 99]]),
    )
    dataset = load_dataset(folder)
    by_name = dict(
        zip(dataset.skeleton.names, dataset.split("all")[0].keypoints.swapaxes(0, 1), strict=True)
    )
    assert by_name["nose"].tolist() == [[0, 0, 0], [30, 20, 2]]
    assert by_name["tail"].tolist() == [[50, 40, 2], [0, 0, 0]]
    assert "belongs to no object" in str(dataset.problems[0])


@pytest.mark.parametrize(
    ("row", "config", "flags"),
    [
        (".15 .2 .25 .4 -1 -1", "kpt_shape: [3, 2]", [2, 2, 0]),
        (".15 .2 .97 .25 .4 .6 .3 .3 .1 .88", "kpt_shape: [3, 3]", [2, 2, 0]),
        (".15 .2 2 .25 .4 1 0 0 0", "", [2, 1, 0]),
    ],
)
def test_yolo_keypoints_without_flags_with_scores_and_without_a_shape(folder, row, config, flags):
    yolo(folder, f"0 .25 .35 .3 .5 {row}", config)
    (points,) = only_sample(folder).keypoints
    assert np.allclose(points[:2, :2], [[30, 20], [50, 40]]) and points[:, 2].tolist() == flags


def test_cocos_own_download_gives_the_files_for_the_task(folder):
    coco_keypoints(folder)
    (folder / "labels.json").rename(folder / "person_keypoints_val2017.json")
    coco(folder, [{"bbox": [1, 1, 9, 9]}], "instances_val2017.json")
    assert load_dataset(folder, task="pose").skeleton and not load_dataset(folder).skeleton


@pytest.mark.parametrize(
    "config", ["kpt_shape: 3", "kpt_shape: [3, 4]", "kpt_shape: [3, 3]\nkpt_oks_sigmas: [1]"]
)
def test_impossible_keypoint_settings_are_refused(folder, config):
    yolo(folder, "0 .25 .35 .3 .5", config)
    with pytest.raises(InputError, match=r"data\.yaml.*(kpt_shape|sigmas)"):
        load_dataset(folder)


# Rotated boxes


def test_dota_and_yolo_give_the_same_corners(tmp_path):
    corners = [[[50, 10], [90, 50], [70, 70], [30, 30]]]
    picture(tmp_path / "dota/images/a.png")
    text = "imagesource:GoogleEarth\ngsd:0.1\n50 10 90 50 70 70 30 30 small-vehicle 1\n1 2 3\n"
    write(tmp_path / "dota/labelTxt/a.txt", text)
    dataset = load_dataset(tmp_path / "dota")
    (sample,) = dataset.split("all")
    assert (dataset.format, dataset.names) == ("DOTA", ["small-vehicle"])
    assert sample.corners.tolist() == corners and sample.difficult.all()
    assert [problem.line for problem in dataset.problems] == [4]

    picture(tmp_path / "yolo/a.jpg")
    yolo(tmp_path / "yolo", "0 .25 .1 .45 .5 .35 .7 .15 .3")
    assert np.allclose(only_sample(tmp_path / "yolo").corners, corners)


# `check`

BOX = "0 .25 .35 .3 .5"
SHAPE = "kpt_shape: [2, 3]\n"


@pytest.mark.parametrize(
    ("rows", "config", "message"),
    [
        (f"0 .1 .1 .5 .1 .3 .6\n{BOX}", "", "box but no polygon"),
        ("0 .1 .1 .5 .5 .5 .1 .1 .5", "", "sides cross"),
        ("0 .1 .1 .3 .3 .5 .5", "", "encloses nothing"),
        ("0 .1 .1 .9 .1 .52 .8 .5 .8", "", "far from a rectangle"),
        (f"{BOX} .2 .2 2 .9 .9 2", SHAPE, "far outside their box"),
        (f"{BOX} .2 .2 2 1.2 .3 2", SHAPE, "outside the image"),
        (f"{BOX} .2 .2 2 0 0 0", SHAPE, "never labelled, and cannot be learned: 1"),
        (f"{BOX} .2 .2 2 .3 .3 2\n0 .7 .7 .1 .1", SHAPE, "no labelled keypoint"),
        (f"{BOX} .2 .2 .3 .3", SHAPE, "2 keypoints of 3 numbers"),
        (f"{BOX} 40 20 2 60 30 2", SHAPE, "look like pixels"),
        (f"{BOX} .2 .2 2 .3 .3 2", SHAPE, "cannot flip"),
        (f"{BOX} .2 .2 2 .3 .3 2", SHAPE + "flip_idx: [1, 2]", "`flip_idx` is not used"),
        (
            f"{BOX} .2 .2 2 .3 .3 2",
            SHAPE + "flip_idx: [0, 1]\nkpt_names: [l_ear, r_ear]",
            "not swap",
        ),
    ],
)
def test_check_knows_each_tasks_mistakes(folder, rows, config, message):
    yolo(folder, rows, config)
    assert message in "\n".join(map(str, check_dataset(folder).problems))


def test_check_finds_a_polygon_in_other_units_than_its_box(folder):
    coco(folder, [{"segmentation": [[0.1, 0.1, 0.4, 0.1, 0.4, 0.6]], "bbox": [20, 10, 60, 50]}])
    assert "does not fit their box" in "\n".join(map(str, check_dataset(folder).problems))
