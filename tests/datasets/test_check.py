import shutil

from helpers import write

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
