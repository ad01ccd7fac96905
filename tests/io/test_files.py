import errno

import pytest
from helpers import write

from onelook import InputError
from onelook.io.reading import read_yaml, walk_files
from onelook.io.writing import replacing
from onelook.parallel import ordered_map


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = write(tmp_path / "weights", "old")
    with pytest.raises(InputError, match="No space"), replacing(path) as partial:
        partial.write_text("ne")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert [entry.read_text() for entry in tmp_path.iterdir()] == ["old"]


def test_yaml_may_use_aliases(tmp_path):
    assert read_yaml(write(tmp_path / "data.yaml", "train: &both [a, b]\nval: *both"))["val"] == [
        "a",
        "b",
    ]


def test_walking_survives_a_loop_of_links(tmp_path):
    write(tmp_path / "a/b.txt", "")
    (tmp_path / "a/up").symlink_to(tmp_path)
    assert list(walk_files(tmp_path)) == [tmp_path / "a/b.txt"]


def test_ordered_map_delivers_what_came_before_a_failure():
    def numbers():
        yield from range(20)
        raise InputError("broken")

    seen = []
    with pytest.raises(InputError):
        seen.extend(ordered_map(str, numbers(), 3))
    assert seen == list(map(str, range(20)))
