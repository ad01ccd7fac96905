import shutil
import sys

import pytest
from helpers import picture, write

from onelook import check_dataset


def test_a_clean_data_set_has_no_problems(shapes):
    findings = check_dataset(shapes)
    assert not findings.problems
    assert sum(findings.box_sizes.values()) == sum(
        sum(counts.values()) for counts in findings.objects.values()
    )


def test_each_kind_of_problem_is_found(shapes, tmp_path):
    root = shutil.copytree(shapes, tmp_path / "set")
    shutil.copy(root / "images/train/0000.jpg", root / "images/val/0001.jpg")
    write(root / "images/train/0002.jpg", (root / "images/train/0002.jpg").read_bytes()[:900])
    write(root / "labels/train/0003.txt", "0 0.5 0.5 0.002 0.002\n0 0.5 0.5 0 0\n")
    write(root / "labels/train/gone.txt", "0 0.5 0.5 0.1 0.1\n")
    write(
        root / "data.yaml",
        "train: images/train\nval: images/val\nnames: [circle, square, triangle, star]\n",
    )
    found = "\n".join(map(str, check_dataset(root).problems))
    wanted = [
        "0001.jpg: this val image is a duplicate",
        "0002.jpg: cannot read",
        "0003.txt, line 2",
        "gone.txt",
    ]
    for text in [
        *wanted,
        "missing from val, and are not measured: star",
        "0003.jpg: it has objects that are too small",
    ]:
        assert text in found


def test_a_cut_file_is_found_where_there_are_no_splits_to_compare(shapes, tmp_path):
    root = shutil.copytree(shapes, tmp_path / "set")
    write(root / "data.yaml", "train: images/train\nnames: [circle, square, triangle]\n")
    cut = write(root / "images/train/0002.jpg", (root / "images/train/0002.jpg").read_bytes()[:900])
    assert [problem.path for problem in check_dataset(root).problems] == [cut]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems limit a path's length sooner")
def test_a_folder_nested_deeper_than_pythons_calls(tmp_path):
    folder = tmp_path
    for _ in range(1100):
        folder /= "a"
        folder.mkdir()
    files = [picture(folder / "a.jpg"), write(folder / "a.txt", "0 0.5 0.5 0.2 0.2")]
    try:
        assert check_dataset(tmp_path).objects["train"] == {"class0": 1}
    finally:  # shutil.rmtree, which pytest would use, is recursive
        for file in files:
            file.unlink()
        for above in (folder, *folder.parents[:1099]):
            above.rmdir()
