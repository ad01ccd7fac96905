import json
import shutil

import numpy as np
import pytest
from helpers import orientation, picture, random_boxes, seeds, write
from hypothesis import given

from onelook import InputError, load_dataset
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


def assert_reads(path, truth=TRUTH):
    dataset = load_dataset(path)
    for sample in [*dataset.splits["train"], *dataset.splits["val"]]:
        rows = zip(sample.class_ids, sample.xyxy.round().tolist(), strict=True)
        assert sorted((dataset.names[class_id], *box) for class_id, box in rows) == truth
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
    part = "<part><name>head</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>5</ymax></bndbox></part>"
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
