import json
import shutil

import numpy as np
import pytest
from helpers import orientation, picture, random_boxes, seeds, write
from hypothesis import given
from PIL import Image, ImageDraw

from onelook import InputError, load_dataset
from onelook.io.reading import OUTPUT_MARKER
from onelook.structures.boxes import to_centres

TRUTH = [("cat", 20, 10, 60, 50), ("dog", 100, 40, 180, 90)]
ROWS = "0 0.2 0.3 0.2 0.4\n1 0.7 0.65 0.4 0.5\n"
NAMES = "names: [cat, dog]\n"
CONFIG = "train: images/train\nval: images/val\n" + NAMES


def yolo(root, rows=ROWS, config=CONFIG, folder="{kind}/{split}", splits=("train", "val"), count=2):
    for split in splits:
        for index in range(count):
            picture(root / folder.format(kind="images", split=split) / f"{index}.jpg")
            write(root / folder.format(kind="labels", split=split) / f"{index}.txt", rows)
    write(root / "data.yaml", config) if config else write(root / "classes.txt", "cat\r\ndog\r\n")
    return root


def coco(path, files, truth=TRUTH, size=(200, 100), ids=None, **extra):
    ids = ids or {"cat": 1, "dog": 2}
    document = {
        "images": [
            {"id": n, "file_name": name, "width": size[0], "height": size[1]}
            for n, name in enumerate(files)
        ],
        "categories": [{"id": number, "name": name} for name, number in ids.items()],
        "annotations": [
            {"image_id": n, "category_id": ids[name], "bbox": [x1, y1, x2 - x1, y2 - y1], **extra}
            for n in range(len(files))
            for name, x1, y1, x2, y2 in truth
        ],
    }
    return write(path, json.dumps(document))


def voc(path, filename="", extra=""):
    corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    objects = [
        f"<object>{extra}<name> {n} </name><bndbox>{corners.format(*box)}</bndbox></object>"
        for n, *box in TRUTH
    ]
    return write(
        path, f"<annotation><filename>{filename}</filename>{''.join(objects)}</annotation>"
    )


def assert_reads(path, truth=TRUTH, count=None):
    """Assert that every image holds `truth`, and that there are `count` images."""
    dataset = load_dataset(path)
    assert count in (None, len(dataset.split("all")))
    for sample in [*dataset.splits["train"], *dataset.splits["val"]]:
        rows = zip(sample.class_ids, sample.xyxy.round().tolist(), strict=True)
        assert sorted((dataset.names[class_id], *box) for class_id, box in rows) == sorted(truth)
    return dataset


@pytest.mark.parametrize(
    "rows",
    [
        ROWS.replace(" ", ","),
        ROWS.replace(" ", ", "),
        ROWS.replace(" ", "\t").replace("\n", "\r"),
        ROWS.replace(".", ","),
        ROWS.replace(".", ",").replace(" ", ";"),
        ROWS.replace("\n", " 0.93\n"),
        ROWS.replace("\n", ",,\n").replace(" ", ","),
        "\ufeff# made by hand\n\n" + ROWS.rstrip(),
        "class x y w h\n" + ROWS,
        "cat 2e-1 .3 0.2 0.4\n1.0 0.7 0.65 0.4 0.5\n",
        "0 0.1 0.1 0.3 0.2 0.2 0.5\n1 0.7 0.65 0.4 0.5\n",
        ROWS + "0 0.20 0.30 0.20 0.40",
        ROWS.replace("\n", " 14\n"),
        ROWS.replace("\n", " -1\n"),
        ROWS.replace("\n", " 0.93 1\n"),
        "0 0.2 0.3 0.2 0.4 0.9 1\n1 0.7 0.65 0.4 0.5 0.8 2\n",
        "0 0.2 0.3 0.2 0.4 .15 .2 2 0 0 0\n1 0.7 0.65 0.4 0.5 .6 .5 1 .8 .8 1\n",
        "0 0.2 0.3 0.2 0.4 .15 .2 1 0 0 0\n1 0.7 0.65 0.4 0.5 .6 .5 1 .8 .8 1\n",
        "0 0.2 0.3 0.2 0.4 .15 .2 .97\n1 0.7 0.65 0.4 0.5 .6 .5 .12\n",
        "0 0.2 0.3 0.2 0.4 .15 .2 .25 .4\n1 0.7 0.65 0.4 0.5 .6 .5 .8 .8\n",
        "0 .1 .1 .3 .1 .3 .5 .1 .5 .9\n1 .5 .4 .9 .4 .9 .9 .8\n",
        "0 .1 .1 .3 .1 .3 .5 .1 .5 .9 1\n1 .5 .4 .9 .4 .9 .9 .8 7\n",
    ],
)
def test_rows_as_people_write_them(tmp_path, rows):
    assert_reads(yolo(tmp_path, rows))


@pytest.mark.parametrize(
    "bad",
    [
        "0 0.5 0.5 0 0",
        "0 nan 0.5 0.1 0.1",
        "0 0.5",
        "0 1.5 1.5 0.1 0.1",
        "9 0.5 0.5 0.1 0.1",
        "0 40 30 20 20",
    ],
)
def test_one_bad_row_is_reported_and_the_rest_kept(tmp_path, bad):
    path = write(yolo(tmp_path) / "labels/train/1.txt", ROWS + bad)
    assert [(problem.path, problem.line) for problem in assert_reads(tmp_path).problems] == [
        (path, 3)
    ]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("0 40 30 40 40\n", r"0\.txt, line 1.*pixels.*Divide"),
        ("1 0.2 0.3 0.2 0.4\n" * 30 + "2 0.7 0.65 0.4 0.5\n", r"0\.txt, line 31.*count from 1"),
        ("0 0.5 0.5 0.9 0.9\n0 0.1 0.1 0.6 0.7\n1 0.2 0.1 0.9 0.5\n", "corners"),
        ("0 0.97 0.2 0.3 0.2 0.4\n1 0.61 0.7 0.65 0.4 0.5\n", "line 1.*score"),
        ("", "no usable label"),
        (ROWS.encode("utf-16"), "UTF-8"),
    ],
)
def test_ruinous_mistakes_stop_the_run(tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        load_dataset(yolo(tmp_path, rows))


@pytest.mark.parametrize(
    "config",
    [
        "path: ../datasets/pets\n" + CONFIG,
        "path: /content/drive/pets\n" + CONFIG + "test: # optional\n",
        "train: C:\\Users\\me\\pets\\images\\train\nval: D:/pets/images/val/\n" + NAMES,
        "train: [./images/train]\nvalid: pets\\images\\val\nnames: {1: dog, 0: cat}\n",
        NAMES,
    ],
)
def test_paths_from_elsewhere(tmp_path, config):
    dataset = assert_reads(yolo(tmp_path / "pets", config=config))
    assert {sample.path.parent.name for sample in dataset.splits["val"]} == {"val"}


def test_a_missing_split_does_not_become_another_folder(tmp_path):
    with pytest.raises(InputError, match="valid/images"):
        load_dataset(yolo(tmp_path, config="train: images/train\nval: ../valid/images\n" + NAMES))


def test_names_that_yaml_would_take_for_other_types(tmp_path):
    assert load_dataset(yolo(tmp_path, config="names: [no, 007]")).names == ["no", "007"]


@pytest.mark.parametrize(
    "folder", ["{split}/{kind}", "{split}", "export/{kind}/{split}/day1", "obj_{split}_data"]
)
def test_layouts_without_yaml(tmp_path, folder):
    dataset = assert_reads(yolo(tmp_path, config="", folder=folder, splits=("train", "valid")))
    assert not dataset.notes and not dataset.problems


def test_each_split_with_a_class_list_of_its_own(tmp_path):
    for split, rows, names in (
        ("train", ROWS, "cat\ndog"),
        ("val", "1 0.2 0.3 0.2 0.4\n0 0.7 0.65 0.4 0.5", "dog\ncat"),
    ):
        yolo(tmp_path, rows, config="", folder="{split}", splits=(split,))
        (tmp_path / "classes.txt").unlink()
        write(tmp_path / split / "classes.txt", names)
    write(tmp_path / "notes.json", "{not json")
    assert assert_reads(tmp_path).names == ["cat", "dog"]


def test_cvat_lists_and_clutter(tmp_path):
    yolo(tmp_path, config="", folder="obj_{split}_data", splits=("train",), count=6)
    (tmp_path / "classes.txt").rename(tmp_path / "obj.names")
    write(
        tmp_path / "train.txt", "".join(f"data/obj_train_data/{index}.jpg\n" for index in range(6))
    )
    for clutter in (
        "obj_train_data/._0.jpg",
        "obj_train_data/._0.txt",
        "__MACOSX/1.jpg",
        "obj_train_data/Thumbs.db",
    ):
        write(tmp_path / clutter, b"\0\5\x16\7\xff")
    dataset = assert_reads(tmp_path)
    assert len(dataset.split("all")) == 6 and not dataset.problems


def test_a_made_split_is_announced_and_survives_new_images(tmp_path):
    def held_out(count):
        dataset = load_dataset(
            yolo(tmp_path, config="", folder="{kind}", splits=("all",), count=count)
        )
        assert "held out" in dataset.notes[0]
        return {sample.path.name for sample in dataset.splits["val"]}

    assert held_out(30) == held_out(60) & {f"{index}.jpg" for index in range(30)}


def test_orphan_labels_and_unreadable_images_are_reported(tmp_path):
    orphan = write(yolo(tmp_path) / "labels/val/gone.txt", ROWS)
    broken = write(tmp_path / "images/train/1.jpg", "<html>")
    assert {problem.path for problem in assert_reads(tmp_path).problems} == {orphan, broken}


@given(seeds)
def test_the_three_formats_agree(tmp_path_factory, seed):
    root, xyxy = tmp_path_factory.mktemp("set"), random_boxes(np.random.default_rng(seed), 3)
    rows = "".join(f"0 {' '.join(map(str, box))}\n" for box in to_centres(xyxy) / ([200, 100] * 2))
    picture(root / "coco/a.jpg")
    sets = [
        yolo(root / "yolo", rows, count=1),
        coco(root / "coco/a1.json", ["a.jpg"], [("cat", *b) for b in xyxy.tolist()]),
    ]
    for path in sets:
        assert np.allclose(load_dataset(path).splits["train"][0].xyxy, xyxy, atol=1e-3)


def test_coco_classes_are_matched_by_name_between_splits(tmp_path):
    for split, ids in (("train2017", {"cat": 1, "dog": 2}), ("val2017", {"dog": 1, "cat": 7})):
        picture(tmp_path / split / "a.jpg")
        coco(tmp_path / f"annotations/instances_{split}.json", ["a.jpg"], ids=ids)
        coco(tmp_path / f"annotations/person_keypoints_{split}.json", ["a.jpg"], TRUTH[:1])
    dataset = assert_reads(tmp_path)
    assert [sample.path.parent.name for sample in dataset.split("all")] == ["train2017", "val2017"]
    assert list(load_dataset(tmp_path / "annotations/instances_val2017.json").splits) == ["val"]


def test_coco_file_names_from_label_studio_and_windows(tmp_path):
    for name in ("a b.jpg", "b.JPG", "c.jpg"):
        picture(tmp_path / "images" / name, format="JPEG")
    coco(
        tmp_path / "result.json",
        ["/data/upload/1/a%20b.jpg", "C:\\work\\images\\b.jpg", "../../c.jpg", "lost.jpg"],
    )
    dataset = assert_reads(tmp_path)
    assert len(dataset.split("all")) == 3 and "lost.jpg" in dataset.problems[0].message


def test_coco_labels_for_a_resized_or_unturned_image(tmp_path):
    picture(tmp_path / "resized/a.jpg")
    doubled = [(name, *(2 * value for value in box)) for name, *box in TRUTH]
    assert_reads(coco(tmp_path / "resized/labels.json", ["a.jpg"], doubled, size=(400, 200)))
    picture(tmp_path / "turned/a.jpg", (100, 200), exif=orientation(6))
    stored = [(name, y1, 200 - x2, y2, 200 - x1) for name, x1, y1, x2, y2 in TRUTH]
    assert_reads(coco(tmp_path / "turned/labels.json", ["a.jpg"], stored, size=(100, 200)))


def test_coco_in_fractions_is_refused(tmp_path):
    picture(tmp_path / "a.jpg")
    with pytest.raises(InputError, match="fractions"):
        load_dataset(coco(tmp_path / "labels.json", ["a.jpg"], [("cat", 0.1, 0.1, 0.5, 0.5)]))


def test_voc_beside_renamed_images_with_parts(tmp_path):
    corners = "<xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>5</ymax>"
    part = f"<part><name>head</name><bndbox>{corners}</bndbox></part>"
    for split in ("train", "valid"):
        picture(tmp_path / split / "a.png")
        voc(tmp_path / split / "a.xml", "old name.jpg", part)
    broken = write(tmp_path / "train/b.xml", "<annotation><object>")
    dataset = assert_reads(tmp_path)
    assert dataset.names == ["cat", "dog"] and [problem.path for problem in dataset.problems] == [
        broken
    ]


def test_an_archive_that_unpacked_into_a_folder(tmp_path):
    assert_reads(yolo(tmp_path / "export").parent)
    shutil.copytree(tmp_path / "export", tmp_path / "other")
    with pytest.raises(InputError, match="several data sets"):
        load_dataset(tmp_path)


@pytest.mark.parametrize(
    ("name", "sizes", "classes"),
    [("bccd", [205, 87, 72], 3), ("aquarium", [448, 127, 63], 7), ("voc2007", [4008, 1003], 20)],
)
def test_real_data_sets(shared, name, sizes, classes):
    dataset = load_dataset(shared / "datasets" / name)
    assert [len(samples) for samples in dataset.splits.values()] == sizes
    assert len(dataset.names) == classes


@pytest.mark.parametrize("name", ["aquarium", "bccd", "coco128"])
def test_reading_only_the_val_split_gives_the_same_val_split(shared, name):
    whole, part = (load_dataset(shared / "datasets" / name, only=only) for only in (None, "val"))
    assert part.names == whole.names and ("train" in part.splits) == (name != "aquarium")
    for one, other in zip(part.splits["val"], whole.splits["val"], strict=True):
        assert one.path == other.path and np.array_equal(one.xyxy, other.xyxy)


def test_coco_results_use_the_ids_of_the_split_that_was_read(tmp_path):
    for split, category in (("train", 1), ("val", 2), ("test", 3)):
        picture(tmp_path / split / "a.jpg")
        document = {
            "images": [{"id": 1, "file_name": "a.jpg"}],
            "categories": [{"id": category, "name": "cat"}],
            "annotations": [{"image_id": 1, "category_id": category, "bbox": [5, 5, 20, 20]}],
        }
        write(tmp_path / split / "labels.json", json.dumps(document))
    tested = load_dataset(tmp_path, only="test")
    assert (
        list(tested.splits) == ["test"] and tested.splits["test"][0].path == tmp_path / "test/a.jpg"
    )
    assert (tested.category_ids, load_dataset(tmp_path).category_ids) == ({"cat": 3}, {"cat": 2})


def test_classes_that_count_from_1_are_noticed_from_a_split_without_the_last(tmp_path):
    write(tmp_path / "classes.txt", "cat\ndog")
    for split, class_id in (("train", 2), ("val", 1)):
        write(
            picture(tmp_path / split / "a.jpg").with_suffix(".txt"), f"{class_id} 0.5 0.5 0.2 0.2"
        )
    with pytest.raises(InputError, match="count from 1"):
        load_dataset(tmp_path, only="val")


def pictures(folder, count=3, name="{}.jpg"):
    return [picture(folder / name.format(index)) for index in range(count)]


def names_in(dataset, split):
    return [sample.path.relative_to(dataset.root).as_posix() for sample in dataset.splits[split]]


# YOLO


def test_boxes_that_differ_however_little_are_two(tmp_path):
    rows = "0 0.2 0.3 0.2 0.4\n0 0.200001 0.3 0.2 0.4\n1 0.2 0.3 0.2 0.4\n"
    assert len(load_dataset(yolo(tmp_path, rows)).splits["val"][0].xyxy) == 3


def test_polygons_along_the_border_are_not_keypoints(tmp_path):
    assert_reads(yolo(tmp_path, "0 .5 .5 1 .5 1 .8 1 1 .5 1\n"), [("cat", 100, 50, 200, 100)])


@pytest.mark.parametrize(("names", "dog"), [("cat\n\ndog\n", 2), ("cat\r\r\ndog\r\r\n", 1)])
def test_the_rows_tell_whether_a_blank_line_is_a_class(tmp_path, names, dog):
    yolo(tmp_path, ROWS.replace("1 0.7", f"{dog} 0.7"), config="")
    write(tmp_path / "classes.txt", names)
    assert_reads(tmp_path)


def test_a_blank_line_that_could_be_either_is_refused(tmp_path):
    yolo(tmp_path, ROWS.replace("1 0.7", "2 0.7"), config="")
    write(tmp_path / "classes.txt", "cat\n\ndog\nbird\n")
    with pytest.raises(InputError, match=r"classes\.txt, line 2.*blank"):
        load_dataset(tmp_path)


def test_two_classes_of_one_name_are_one(tmp_path):
    yolo(tmp_path, "1 0.2 0.3 0.2 0.4\n2 0.7 0.65 0.4 0.5\n", config="names: [cat, cat, dog]")
    dataset = assert_reads(tmp_path)
    assert dataset.names == ["cat", "dog"] and "'cat'" in dataset.notes[0]


@pytest.mark.parametrize(
    ("image", "label"),
    [
        ("a.jpg", "images/train/a.txt"),
        ("a b.jpg", "labels/train/a%20b.txt"),
        ("猫.jpg", "labels/train/%E7%8C%AB.txt"),
        ("a%20b.jpg", "labels/train/a b.txt"),
        ("test.jpg", "labels/train/test.txt"),
        ("license_plate.jpg", "labels/train/license_plate.txt"),
    ],
)
def test_a_label_file_in_an_odd_place_or_spelling(tmp_path, image, label):
    picture(yolo(tmp_path) / "images/train" / image)
    write(tmp_path / label, ROWS)
    assert not assert_reads(tmp_path, count=5).problems


def test_two_label_files_for_one_image_must_agree(tmp_path):
    write(yolo(tmp_path) / "images/train/0.txt", "A photo of a cat and a dog.")
    write(tmp_path / "images/train/1.txt", ROWS)
    assert_reads(tmp_path)
    write(tmp_path / "images/train/1.txt", "0 0.5 0.5 0.1 0.1")
    with pytest.raises(InputError, match=r"labels.train.1\.txt and .*images.train.1\.txt"):
        load_dataset(tmp_path)


@pytest.mark.parametrize("given", ["", "cfg/pets.data"])
def test_darknet(tmp_path, given):
    for image in pictures(tmp_path / "data/obj"):
        write(image.with_suffix(".txt"), ROWS)
    write(tmp_path / "data/a.list", "data/obj/0.jpg\ndata/obj/1.jpg\n")
    write(tmp_path / "data/test.txt", "/home/me/darknet/data/obj/2.jpg\n")
    write(tmp_path / "data/pets.list", "cat\ndog\n")
    settings = "train  = data/a.list\r\nvalid=data/test.txt\r\nnames = data/pets.list\r\neval=coco"
    write(tmp_path / "cfg/pets.data", settings)
    dataset = assert_reads(tmp_path / given, count=3)
    assert [sample.path.name for sample in dataset.splits["val"]] == ["2.jpg"]


def test_a_page_that_is_not_used_is_reported(tmp_path):
    page = Image.new("RGB", (200, 100))
    page.save(yolo(tmp_path) / "images/val/stack.tif", save_all=True, append_images=[page])
    assert "2 pages" in load_dataset(tmp_path).problems[0].message


# COCO and Pascal VOC


def test_a_second_coco_file_never_adds_up(tmp_path):
    files = [image.name for image in pictures(tmp_path)]
    coco(tmp_path / "labels.json", files)
    coco(tmp_path / "labels copy.json", files)
    assert sum(map(len, assert_reads(tmp_path).splits.values())) == 3
    coco(tmp_path / "labels_v2.json", files, TRUTH[:1])
    with pytest.raises(InputError, match="labels_v2"):
        load_dataset(tmp_path)
    assert_reads(tmp_path / "labels_v2.json", TRUTH[:1])


def test_a_combined_coco_file_does_not_put_val_into_train(tmp_path):
    files = [image.name for image in pictures(tmp_path)]
    for name, listed in (("train", files[:2]), ("val", files[2:]), ("trainval", files)):
        coco(tmp_path / f"{name}.json", listed)
    assert names_in(assert_reads(tmp_path), "train") == files[:2]


@pytest.mark.parametrize(
    ("bbox", "extra"), [([100, 40, 180, 90], {}), ([10, 10, 30, 40], {"area": 600})]
)
def test_coco_boxes_as_corners_are_refused(tmp_path, bbox, extra):
    files = [image.name for image in pictures(tmp_path)]
    with pytest.raises(InputError, match="corners"):
        load_dataset(coco(tmp_path / "labels.json", files, TRUTH[:1], bbox=bbox, **extra))


def test_coco_names_from_before_a_conversion(tmp_path):
    pictures(tmp_path)
    coco(tmp_path / "labels.json", ["0.PNG", "1.jpg", "1.png", "2"])
    assert "'1.png' matches no" in assert_reads(tmp_path, count=3).problems[0].message


def test_only_cvats_masks_are_objects_among_crowds(tmp_path):
    picture(tmp_path / "a.jpg")
    path = coco(tmp_path / "labels.json", ["a.jpg"])
    document = json.loads(path.read_text())
    document["annotations"][1].update(iscrowd=1, segmentation={"counts": [0], "size": [100, 200]})
    assert_reads(write(path, json.dumps(document)), TRUTH[:1])
    document["annotations"][1]["attributes"] = {"occluded": False}
    assert_reads(write(path, json.dumps(document)))


@pytest.mark.parametrize(
    ("encoding", "name"),
    [("GB2312", "猫"), ("Shift_JIS", "ねこ"), ("ISO-8859-1", "bébé"), ("UTF-16", "кот")],
)
def test_xml_in_the_encoding_that_it_declares(tmp_path, encoding, name):
    path = voc(picture(tmp_path / "a.jpg").with_suffix(".xml"))
    text = f'<?xml version="1.0" encoding="{encoding}"?>{path.read_text().replace("cat", name)}'
    write(path, text.encode(encoding))
    assert_reads(tmp_path, [(name, *TRUTH[0][1:]), TRUTH[1]])


def test_difficult_objects_are_kept_and_flagged(tmp_path):
    path = voc(picture(tmp_path / "a.jpg").with_suffix(".xml"), extra="<difficult>0</difficult>")
    assert assert_reads(tmp_path).splits["train"][0].difficult is None
    write(path, path.read_text().replace("<difficult>0", "<difficult>1", 1))
    assert assert_reads(tmp_path).splits["train"][0].difficult.tolist() == [True, False]


def test_each_voc_set_has_its_own_lists(tmp_path):
    for year, val in (("VOC2007", 0), ("VOC2012", 1)):
        for image in pictures(tmp_path / year / "JPEGImages", 2):
            picture(tmp_path / year / "AnnotationsVisualization" / image.name)
            voc(tmp_path / year / f"Annotations/{image.stem}.xml", image.name)
        write(tmp_path / year / "ImageSets/Main/trainval.txt", "0\n1\n")
        write(tmp_path / year / "ImageSets/Main/val.txt", f"{val}\n")
        write(tmp_path / year / "ImageSets/Main/train_val.txt", "0 -1\n1 -1\n")  # the class
    val_images = names_in(assert_reads(tmp_path, count=4), "val")
    assert val_images == ["VOC2007/JPEGImages/0.jpg", "VOC2012/JPEGImages/1.jpg"]


# The other formats


def labelme(root, shapes=None):
    shapes = shapes or [
        {"label": "cat", "shape_type": "rectangle", "points": [[60, 10], [20, 50]]},
        {"label": "dog", "group_id": 1, "points": [[100, 40], [120, 40], [110, 60]]},
        {"label": "dog", "group_id": 1, "points": [[160, 70], [180, 70], [170, 90]]},
        {"label": "nose", "shape_type": "point", "points": [[30, 30]]},
    ]
    for image in pictures(root / "images"):
        document = {"shapes": shapes, "imagePath": "..\\old.jpg", "imageData": "A" * 200_000}
        write(root / f"json/{image.stem}.json", json.dumps(document))


CVAT_SHAPES = (
    '<box label="cat" xtl="20" ytl="10" xbr="60" ybr="50"/><tag label="indoors"/>'
    '<polygon label="dog" points="100,40;180,60;150,90"/>'
)


def cvat(root, shapes=CVAT_SHAPES):
    images = [f'<image name="{path.name}">{shapes}</image>' for path in pictures(root / "images")]
    write(root / "annotations.xml", f"<annotations>{''.join(images)}</annotations>")


def cvat_video(root):
    pictures(root / "images", name="frame_00000{}.PNG")
    tracks = ""
    for name, x1, y1, x2, y2 in TRUTH:
        corners = f'xtl="{x1}" ytl="{y1}" xbr="{x2}" ybr="{y2}"'
        boxes = [f'<box frame="{n}" outside="{n // 3}" {corners}/>' for n in range(4)]
        tracks += f'<track label="{name}">{"".join(boxes)}</track>'
    write(root / "annotations.xml", f"<annotations>{tracks}</annotations>")


def percent(name, x1, y1, x2, y2, **extra):
    box = {"x": x1 / 2, "y": y1, "width": (x2 - x1) / 2, "height": y2 - y1}
    return box | {"rectanglelabels": [name]} | extra


def label_studio(root, values=None, url="/data/upload/1/8f3a2c1d-{}"):
    size = {"original_width": 200, "original_height": 100}
    result = [size | {"value": value} for value in values or [percent(*row) for row in TRUTH]]
    wrong = [{"result": [size | {"value": percent("bird", 1, 1, 9, 9)}], "was_cancelled": True}]
    tasks = [
        {
            "data": {"image": url.format(image.name)},
            "annotations": [{"result": result}, *wrong],
            "predictions": wrong,
        }
        for image in pictures(root / "images")
    ]
    picture(root / "images/waiting.jpg")
    tasks.append({"data": {"image": "waiting.jpg"}, "annotations": [], "predictions": wrong})
    write(root / "project.json", json.dumps(tasks))


def label_studio_with_local_files(root):
    label_studio(root, url="/data/local-files/?d=pets/images/{}")


def label_studio_minimal(root):
    boxes = [percent(*row) for row in TRUTH]
    tasks = [{"image": f"s3://pets/{image.name}", "label": boxes} for image in pictures(root)]
    write(root / "project.json", json.dumps(tasks))


def hugging_face(root):
    objects = {"bbox": [[20, 10, 40, 40], [100, 40, 80, 50]], "category": ["cat", "dog"]}
    rows = [json.dumps({"file_name": image.name, "objects": objects}) for image in pictures(root)]
    write(root / "metadata.jsonl", "\n".join(rows))


def kitti(root):
    objects = [*TRUTH, ("DontCare", 70, 5, 90, 15)]
    rows = ["{} 0.00 0 -1.2 {} {} {} {} 1.5 1.6 3.9 -2.1 1.7 21.3 -1.3".format(*o) for o in objects]
    pictures(root / "training/image_3", name="{}.png")
    for image in pictures(root / "training/image_2", name="{}.png"):
        write(root / f"training/label_2/{image.stem}.txt", "\n".join(rows))
        write(root / f"training/calib/{image.stem}.txt", "P0: 707 0 604 0 0 707 180 0 0 0 1 0")


@pytest.mark.parametrize(
    "write_set",
    [
        labelme,
        cvat,
        cvat_video,
        label_studio,
        label_studio_with_local_files,
        label_studio_minimal,
        hugging_face,
        kitti,
    ],
)
def test_a_labelling_tools_own_format(tmp_path, write_set):
    write_set(tmp_path)
    assert assert_reads(tmp_path, count=3).names == ["cat", "dog"]


def test_kitti_has_regions_to_ignore_and_a_second_camera(tmp_path):
    kitti(tmp_path)
    sample = load_dataset(tmp_path).splits["val"][0]
    assert sample.path.parent.name == "image_2"
    assert sample.crowd_xyxy.tolist() == [[70, 5, 90, 15]] * 2
    assert sample.crowd_class_ids.tolist() == [0, 1]


def test_hugging_face_classes_keep_their_numbers(tmp_path):
    objects = [{"bbox": [20, 10, 40, 40], "category": 10}]
    rows = [json.dumps({"file_name": path.name, "objects": objects}) for path in pictures(tmp_path)]
    write(tmp_path / "metadata.jsonl", "\n".join(rows))
    assert assert_reads(tmp_path, [("class10", 20, 10, 60, 50)]).names.index("class10") == 10


def test_a_cvat_project_has_subsets(tmp_path):
    images = ""
    for subset in ("Train", "Validation"):
        picture(tmp_path / "images" / subset / "a.jpg")
        images += f'<image name="a.jpg" subset="{subset}">{CVAT_SHAPES}</image>'
    write(tmp_path / "annotations.xml", f"<annotations>{images}</annotations>")
    assert names_in(assert_reads(tmp_path), "val") == ["images/Validation/a.jpg"]


def test_turned_and_round_shapes_get_the_box_around_them(tmp_path):
    turned = [("cat", 78, 31, 122, 69)]
    picture(tmp_path / "coco/a.jpg")
    box = [("cat", 80, 40, 120, 60)]
    assert_reads(
        coco(tmp_path / "coco/b.json", ["a.jpg"], box, attributes={"rotation": 30}), turned
    )
    cvat(tmp_path / "cvat", '<box label="cat" xtl="80" ytl="40" xbr="120" ybr="60" rotation="30"/>')
    assert_reads(tmp_path / "cvat", turned)
    rotation = "<attribute><name>rotation</name><value>90</value></attribute>"
    picture(tmp_path / "voc/a.jpg")
    voc(tmp_path / "voc/a.xml", extra=f"<attributes>{rotation}</attributes>")
    assert_reads(tmp_path / "voc", [TRUTH[0], ("dog", 115, 25, 165, 100)])
    label_studio(tmp_path / "studio", [percent(*box[0], rotation=90)])  # about the top left corner
    assert_reads(tmp_path / "studio", [("cat", 60, 40, 80, 80)])
    cvat(
        tmp_path / "ellipse", '<ellipse label="cat" cx="50" cy="50" rx="30" ry="9" rotation="90"/>'
    )
    assert_reads(tmp_path / "ellipse", [("cat", 41, 20, 59, 80)])
    circle = {"label": "cat", "shape_type": "circle", "points": [[80, 70], [86, 78]]}
    labelme(tmp_path / "circle", [circle])
    assert_reads(tmp_path / "circle", [("cat", 70, 60, 90, 80)])


@pytest.mark.parametrize(
    "table",
    [
        "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,200,100,cat,20,10,60,50",
        "\ufeffPets\r\n\r\nX min;X max;Y min;Y max;Label;Image\r\n"
        "20,0;60;10;50; cat ;a.jpg\r\n;;;;;",
        "image_id,label,x,y,width,height\na,cat,20,10,40,40",
        "file\tclass\tx_center\ty_center\tw\th\na.jpg\tcat\t0.2\t0.3\t0.2\t0.4",
        "C:\\pets\\a.jpg,20,10,60,50,cat",
    ],
)
def test_csv(tmp_path, table):
    picture(tmp_path / "a.jpg")
    write(tmp_path / "boxes.csv", table)
    assert not assert_reads(tmp_path, TRUTH[:1]).problems


def test_names_that_look_alike(tmp_path):
    picture(tmp_path / "a.jpg")
    names = ["caf\u00e9", "cafe\u0301", "Cat", "cat"]
    rows = [f"a.jpg,{name},{10 * number},10,90,50" for number, name in enumerate(names)]
    write(tmp_path / "boxes.csv", "\n".join(["file,class,x1,y1,x2,y2", *rows]))
    dataset = load_dataset(tmp_path)
    assert dataset.names == ["Cat", "caf\u00e9", "cat"]
    assert dataset.split("all")[0].class_ids.tolist() == [1, 1, 0, 2]
    assert any("separate classes: 'Cat' and 'cat'." in note for note in dataset.notes)


def test_csv_with_a_mark_that_may_be_for_thousands_is_refused(tmp_path):
    picture(tmp_path / "a.jpg")
    write(tmp_path / "boxes.csv", "file;class;x1;y1;x2;y2\na.jpg;cat;20,5;10;1.260;50")
    with pytest.raises(InputError, match=r"line 2.*1\.260.*thousands"):
        load_dataset(tmp_path)


def test_csv_with_splits_backgrounds_and_a_bad_row(tmp_path):
    pictures(tmp_path)
    rows = ["0.jpg,train,cat,20,10,60,50", "1.jpg,train,,,,,", "2.jpg,valid,cat,20,10,60,50"]
    rows.append("2.jpg,valid,cat,n/a,10,60,50")
    write(tmp_path / "boxes.csv", "\n".join(["file,split,class,x1,y1,x2,y2", *rows]))
    dataset = load_dataset(tmp_path)
    assert [len(sample.xyxy) for sample in dataset.splits["train"]] == [1, 0]
    assert names_in(dataset, "val") == ["2.jpg"]
    assert [problem.line for problem in dataset.problems] == [5]


# Several sets or formats in one folder


@pytest.mark.parametrize("config", [CONFIG, ""])
def test_two_sets_at_different_depths_are_refused(tmp_path, config):
    yolo(tmp_path / "spring")
    yolo(tmp_path / "autumn/export", config=config)
    with pytest.raises(InputError, match=r"spring.*autumn|autumn.*spring"):
        load_dataset(tmp_path)


def test_two_formats_must_agree(tmp_path):
    for image in pictures(tmp_path / "JPEGImages"):
        voc(tmp_path / f"Annotations/{image.stem}.xml")
        label = write(tmp_path / f"labels/{image.stem}.txt", ROWS)
    assert "agree" in assert_reads(tmp_path).notes[0]
    write(label, "0 0.2 0.3 0.2 0.4")
    with pytest.raises(InputError, match=r"VOC and YOLO.*disagree on .*2\.jpg"):
        load_dataset(tmp_path)
    assert_reads(tmp_path / "Annotations/0.xml", count=3)
    assert load_dataset(label).format == "YOLO"


def test_a_yaml_file_chooses_yolo_and_the_other_format_is_mentioned(tmp_path):
    coco(yolo(tmp_path) / "val.json", ["0.jpg"], TRUTH[:1])
    assert "val.json" in assert_reads(tmp_path).notes[0]


# Outputs inside a data set

PREDICTED = "0 0.5 0.5 0.9 0.9\n"


def mark(root, *paths):
    write(root / OUTPUT_MARKER, "".join(f"{path.relative_to(root).as_posix()}\n" for path in paths))


def draw_on(image, out):
    with Image.open(image) as drawing:
        ImageDraw.Draw(drawing).rectangle((20, 10, 60, 50), outline="red", width=2)
        out.parent.mkdir(parents=True, exist_ok=True)
        drawing.save(out)


def test_predictions_do_not_replace_ground_truth(tmp_path):
    for image in pictures(tmp_path / "JPEGImages"):
        voc(tmp_path / f"Annotations/{image.stem}.xml")
    mark(tmp_path, *(write(tmp_path / f"labels/{index}.txt", PREDICTED) for index in range(3)))
    assert "predictions" in assert_reads(tmp_path).notes[0]


def test_predictions_do_not_mix_with_ground_truth(tmp_path):
    picture(yolo(tmp_path) / "images/train/new.jpg")
    outputs = [
        write(tmp_path / name, PREDICTED) for name in ("labels/train/new.txt", "images/val/0.txt")
    ]
    mark(tmp_path, *outputs, picture(tmp_path / "images/val/drawn.jpg"))
    notes = " ".join(assert_reads(tmp_path, count=4).notes)
    assert "new.txt" in notes and "drawn.jpg" in notes


@pytest.mark.parametrize("config", ["", "names: [dog, cat]"])
def test_predictions_are_labels_where_there_are_no_others(tmp_path, config):
    labels = [
        write(tmp_path / f"labels/{path.stem}.txt", ROWS) for path in pictures(tmp_path / "images")
    ]
    mark(tmp_path, *labels, write(tmp_path / "labels/classes.txt", "cat\ndog\n"))
    if config:
        write(tmp_path / "data.yaml", config)
    assert "began as predictions" in assert_reads(tmp_path, count=3).notes[0]


@pytest.mark.parametrize("layout", ["{kind}", "photos"])
@pytest.mark.parametrize(
    "files",
    [
        {"mine/.onelook-output": "*\n"},
        {"mine/config.yaml": "format_version: 1"},
        {"mine/metadata.yaml": NAMES, "mine/model.bin": "", "mine/model.xml": "<net/>"},
        {"mine/args.yaml": "train: true", "mine/weights/best.pt": ""},
        {"runs/detect/predict/labels/0.txt": PREDICTED},
    ],
)
def test_runs_and_exports_are_passed_over(tmp_path, layout, files):
    yolo(tmp_path, config="", folder=layout, splits=("all",))
    for name, content in files.items():
        write(tmp_path / name, content)
    picture((tmp_path / next(iter(files))).with_name("results.png"))
    assert_reads(tmp_path, count=2)


@pytest.mark.parametrize("layout", ["{kind}", "photos"])
@pytest.mark.parametrize("drawing", ["seen/{}.jpg", "{folder}/{}-2.jpg", "{folder}/out/{}.jpg"])
def test_drawings_without_a_marker_are_passed_over(tmp_path, layout, drawing):
    yolo(tmp_path, config="", folder=layout, splits=("all",))
    folder = layout.format(kind="images")
    for index in range(2):
        out = tmp_path / drawing.format(index, folder=folder)
        draw_on(tmp_path / folder / f"{index}.jpg", out)
    assert "drawings" in assert_reads(tmp_path, count=2).notes[0]


def test_old_predictions_without_a_marker_lend_neither_labels_nor_names(tmp_path):
    for image in pictures(tmp_path):
        write(image.with_suffix(".txt"), ROWS)
        draw_on(image, tmp_path / "seen" / image.name)
        write(tmp_path / f"seen/labels/{image.stem}.txt", PREDICTED)
    write(tmp_path / "seen/labels/classes.txt", "bus\ncar\n")
    assert_reads(tmp_path, [("class0", *TRUTH[0][1:]), ("class1", *TRUTH[1][1:])], count=3)


def test_backgrounds_are_not_taken_for_drawings(tmp_path):
    yolo(tmp_path, config="", folder="{kind}", splits=("all",))
    for name in ("images/0-2.jpg", "images/sky/1.jpg", "backgrounds/0.jpg"):
        picture(tmp_path / name)
    assert len(load_dataset(tmp_path).split("all")) == 5
