"""Ultralytics' checkpoints, as module trees with the class and layer names that those have."""

import os
import re
import sys
import types
import zipfile
from dataclasses import replace

import pytest
import torch
from helpers import write
from torch import nn

from onelook import InputError
from onelook.io import limits
from onelook.models.blocks import Conv
from onelook.models.spec import SCALES, ModelSpec, Scale
from onelook.models.yolov8 import YOLOv8
from onelook.weights.files import load_model
from onelook.weights.ultralytics import LAYERS

TINY = ModelSpec.scaled(Scale(0.06, 0.3, 1), ["cat", "dog"], 416)
THEIR_NAMES = {
    "expand": "cv1",
    "reduce": "cv1",
    "first": "cv1",
    "merge": "cv2",
    "second": "cv2",
    "chain": "m",
    "pool": "m",
    "norm": "bn",
}
THEIR_HEAD_NAMES = {"box": "cv2", "cls": "cv3", "first": "0", "second": "1", "logits": "2"}


@pytest.fixture(autouse=True)
def their_package(monkeypatch):
    """Give pickle a module to find their classes in."""
    monkeypatch.setitem(sys.modules, "theirs", types.ModuleType("theirs"))


def their_module(kind):
    classes = vars(sys.modules["theirs"])
    return classes.setdefault(kind, type(kind, (nn.Module,), {"__module__": "theirs"}))()


def convert(module, kind, names):
    if not list(module.children()):
        return module
    converted = their_module(kind)
    for name, child in module.named_children():
        converted.add_module(names.get(name, name), convert(child, type(child).__name__, names))
    if isinstance(module, Conv):
        converted.act = nn.SiLU() if module.activation else nn.Identity()
    return converted


def their_checkpoint(model):
    layers = nn.Sequential()
    for kind, name, _ in LAYERS:
        names = THEIR_NAMES | THEIR_HEAD_NAMES if name == "head" else THEIR_NAMES
        layers.append(
            convert(model.get_submodule(name), kind, names) if name else their_module(kind)
        )
    root = their_module("DetectionModel")
    root.names = dict(enumerate(model.spec.names))
    root.model = layers
    return {"model": None, "ema": root.half(), "train_args": {"imgsz": model.spec.imgsz}}


def save(checkpoint, folder):
    torch.save(checkpoint, folder / "a.pt")
    return folder / "a.pt"


def rewrite_pickle(path, change):
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in entries.items():
            archive.writestr(name, change(content) if name.endswith("data.pkl") else content)


def assert_loads_as(path, model):
    loaded = load_model(path)
    assert loaded.spec == model.spec
    torch.testing.assert_close(loaded.state_dict(), model.float().state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("scale", "changes"),
    [
        ("n", {"class_width": 120}),
        ("n", {"sppf_activation": False}),
        ("m", {"reg_max": 20, "box_width": 80}),
        ("x", {"neck_depth": 1}),
    ],
)
def test_the_spec_is_measured_from_the_file(tmp_path, scale, changes):
    narrow = SCALES[scale]._replace(width=SCALES[scale].width / 4)
    names = [f"thing {index}" for index in range(120)]
    model = YOLOv8(replace(ModelSpec.scaled(narrow, names, 416), **changes))
    assert_loads_as(save(their_checkpoint(model), tmp_path), model)


def test_a_checkpoint_saved_with_dill(tmp_path):
    def text(value):
        return b"X" + len(value).to_bytes(4, "little") + value

    def as_dill_writes_it(pickled):
        """It calls helpers for built-in types and a script's classes, and drops some results."""
        load_set = b"cdill._dill\n_load_type\n" + text(b"set") + b"\x85R"
        create_model = b"cdill._dill\n_create_type\n(N" + text(b"DetectionModel") + b")}tR"
        dropped_call = b"c__builtin__\ngetattr\n)R)R0"
        assert b"c__builtin__\nset\n" in pickled
        pickled = pickled.replace(b"c__builtin__\nset\n", load_set)
        return pickled.replace(b"ctheirs\nDetectionModel\n", create_model + dropped_call)

    model = YOLOv8(TINY)
    path = save(their_checkpoint(model), tmp_path)
    rewrite_pickle(path, as_dill_writes_it)
    assert_loads_as(path, model)


@pytest.mark.parametrize(
    ("index", "kind", "message"),
    [
        (22, "Classify", "classification"),
        (22, "WorldDetect", "YOLO-World"),
        (22, "Odd", "ending in Odd"),
        (2, "C3k2", r'YOLO11.* `yolo export model="a.pt" format=onnx`'),
    ],
)
def test_other_models_are_named(tmp_path, index, kind, message):
    checkpoint = their_checkpoint(YOLOv8(TINY))
    checkpoint["ema"].model[index] = their_module(kind)
    with pytest.raises(InputError, match=message):
        load_model(save(checkpoint, tmp_path))


@pytest.mark.parametrize(
    ("module", "attribute", "value"),
    [
        ("9.cv2", "act", nn.Identity()),
        ("9.cv1", "act", nn.ReLU()),
        ("9", "add", True),
        ("9.m", "kernel_size", 7),
        ("2.m.0", "add", False),
        ("3.conv", "dilation", (2, 2)),
        ("10", "mode", "bilinear"),
        ("17", "f", [-1, 6]),
    ],
)
def test_a_modified_network_with_the_same_tensors_is_refused(tmp_path, module, attribute, value):
    checkpoint = their_checkpoint(YOLOv8(TINY))
    setattr(checkpoint["ema"].model.get_submodule(module), attribute, value)
    with pytest.raises(InputError, match="plain YOLOv8 only"):
        load_model(save(checkpoint, tmp_path))


def test_a_network_without_dfl_is_refused(tmp_path):
    checkpoint = their_checkpoint(YOLOv8(replace(TINY, reg_max=1)))
    with pytest.raises(InputError, match="without DFL"):
        load_model(save(checkpoint, tmp_path))


def test_nothing_that_the_pickle_names_is_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(InputError):
        load_model(save({"model": Trap()}, tmp_path))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("pickled", "cause"),
    [
        pytest.param(b"Nr\xff\xff\xff\x7f.", "past the end", id="memo index of two billion"),
        pytest.param(b")" + b"\x85" * 5000 + b".", "nests tuples", id="deep tuple"),
        pytest.param(b"ca\nb\n0" * 5000 + b"N.", "names classes", id="many classes"),
        pytest.param(b"N(0.", "POP", id="dropped mark"),
    ],
)
def test_pickles_that_would_exhaust_the_reader(tmp_path, pickled, cause):
    path = save({}, tmp_path)
    rewrite_pickle(path, lambda _: b"\x80\x02" + pickled)
    with pytest.raises(InputError, match="damaged") as raised:
        load_model(path)
    assert cause in str(raised.value.__cause__)


def test_a_file_that_is_cut_short_or_too_large(tmp_path, monkeypatch):
    path = save(their_checkpoint(YOLOv8(TINY)), tmp_path)
    with pytest.raises(InputError, match=re.escape("cut.pt")):
        load_model(write(tmp_path / "cut.pt", path.read_bytes()[:100_000]))
    monkeypatch.setattr(limits, "CHECKPOINT_BYTES", 100_000)
    with pytest.raises(InputError, match="limit"):
        load_model(path)
