import errno
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import write

from onelook import InputError
from onelook.io.reading import OUTPUT_MARKER, read_yaml, walk_files
from onelook.io.writing import create_numbered, mark_as_output, publish, replacing
from onelook.parallel import ordered_map


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = write(tmp_path / "weights", "old")
    with pytest.raises(InputError, match="No space"), replacing(path) as partial:
        partial.write_text("ne")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert [entry.read_text() for entry in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("has_hard_links", [True, False])
def test_publishing_a_file_never_replaces_another(tmp_path, monkeypatch, has_hard_links):
    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    if not has_hard_links:
        monkeypatch.setattr(os, "link", refuse)
    publish(write(tmp_path / "first", "first"), tmp_path / "model")
    with pytest.raises(InputError, match="exists already"):
        publish(write(tmp_path / "second", "second"), tmp_path / "model")
    contents = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert contents == {"model": "first", "second": "second"}


def test_publishing_a_folder_replaces_only_an_empty_one(tmp_path):
    (tmp_path / "model").mkdir()
    publish(write(tmp_path / "first/a", "first").parent, tmp_path / "model")
    with pytest.raises(InputError, match="exists already"):
        publish(write(tmp_path / "second/a", "second").parent, tmp_path / "model")
    assert (tmp_path / "model/a").read_text() == "first"


def test_rivals_get_different_numbered_names(tmp_path):
    write(tmp_path / "a.csv", "the user's")
    with ThreadPoolExecutor(8) as threads:
        paths = list(threads.map(create_numbered, [tmp_path / "a.csv"] * 40))
    names = {path.name for path in paths}
    assert names == {f"a-{number}.csv" for number in range(2, 42)}
    assert set((tmp_path / OUTPUT_MARKER).read_text().split()) == names


def test_rivals_do_not_mix_their_marks(tmp_path):
    names = [f"labels/猫 {number}.txt" for number in range(200)]
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda name: mark_as_output(tmp_path, name), names))
    assert sorted((tmp_path / OUTPUT_MARKER).read_text("utf-8").splitlines()) == sorted(names)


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
