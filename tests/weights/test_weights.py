import http.server
import os
import re
import threading
import zipfile
from dataclasses import replace

import pytest
import safetensors.torch
import torch
from helpers import FIXTURES, run_command, write
from torch import nn

from onelook import InputError
from onelook.io import limits
from onelook.models.spec import Metadata
from onelook.models.spec import SCALES, Architecture
from onelook.models.yolov8 import YOLOv8
from onelook.models.yolov8 import YOLOv8
from onelook.weights.files import load_model, save_model
from onelook.weights.ultralytics import LAYERS

THEIR_NAMES = {
    "expand": "cv1",
    "reduce": "cv1",
    "first": "cv1",
    "merge": "cv2",
    "second": "cv2",
    "chain": "m",
}
THEIR_HEAD = {"box": "cv2", "cls": "cv3", "first": "0", "second": "1", "logits": "2"}


def save_as_ultralytics(network, path, monkeypatch, head="Detect"):
    """A module tree with the class and layer names that the specification gives for their checkpoints."""

    def instance(kind):
        stand_in = globals().get(kind) or type(kind, (nn.Module,), {"__module__": __name__})
        monkeypatch.setitem(globals(), kind, stand_in)
        return stand_in()

    def convert(module, kind, names):
        converted = instance(kind)
        converted._parameters, converted._buffers = module._parameters, module._buffers
        for name, child in module.named_children():
            converted.add_module(
                {"norm": "bn", **names}.get(name, name), convert(child, "Part", names)
            )
        return converted

    root = instance("DetectionModel")
    root.names = {index: f"thing {index}" for index in range(network.architecture.classes)}
    layers = [
        convert(network.get_submodule(name), kind, THEIR_NAMES) if name else instance(kind)
        for kind, name in LAYERS[:-1]
    ]
    root.model = nn.Sequential(*layers, convert(network.head, head, THEIR_HEAD))
    torch.save({"model": None, "ema": root.half(), "train_args": {"imgsz": 416}}, path)
    return path


def test_round_trip(tmp_path):
    model = Model(YOLOv8(Architecture.scaled(0.06, 0.7, 1, 2, "elan")), Metadata(("<b>", "猫"), 96))
    save_model(model, tmp_path / "a.safetensors")
    loaded = load_model(tmp_path / "a.safetensors")
    assert (loaded.metadata, loaded.network.architecture) == (
        model.metadata,
        model.network.architecture,
    )
    torch.testing.assert_close(
        loaded.network.state_dict(), model.network.state_dict(), rtol=0, atol=0
    )


@pytest.mark.parametrize(("scale", "class_width"), [("n", 120), ("m", 48), ("x", 80)])
def test_their_checkpoints_at_other_depths_and_widths(tmp_path, monkeypatch, scale, class_width):
    width, depth, ratio = SCALES[scale]
    network = YOLOv8(
        replace(Architecture.scaled(width / 4, depth, ratio, 120), class_width=class_width)
    )
    loaded = load_model(save_as_ultralytics(network, tmp_path / "a.pt", monkeypatch))
    assert (loaded.network.architecture, loaded.metadata.imgsz) == (network.architecture, 416)
    torch.testing.assert_close(
        loaded.network.state_dict(), network.float().state_dict(), rtol=0, atol=0
    )


@pytest.mark.parametrize(
    ("head", "word"), [("Segment", "segmentation"), ("Pose", "pose"), ("Odd", "ending in Odd")]
)
def test_other_models_are_named(tmp_path, monkeypatch, head, word):
    path = save_as_ultralytics(
        YOLOv8(Architecture.scaled(0.06, 0.3, 1, 2)), tmp_path / "a.pt", monkeypatch, head
    )
    with pytest.raises(InputError, match=word):
        load_model(path)


def test_nothing_that_the_pickle_names_is_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"model": Trap()}, tmp_path / "a.pt")
    with pytest.raises(InputError):
        load_model(tmp_path / "a.pt")
    assert not (tmp_path / "ran").exists()


def test_damaged_and_foreign_files(tmp_path, checkpoint):
    safetensors.torch.save_file({"a": torch.ones(1)}, tmp_path / "foreign.safetensors")
    write(tmp_path / "cut.safetensors", (FIXTURES / "run-v1/best.safetensors").read_bytes()[:-9])
    write(tmp_path / "cut.pt", checkpoint.read_bytes()[:100_000])
    with zipfile.ZipFile(tmp_path / "greedy.pt", "w") as archive:
        archive.writestr(
            "a/data.pkl", b"\x80\x02Nr\xff\xff\xff\x7f."
        )  # a memo index of two billion
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match=re.escape(path.name)):
            load_model(path)


def test_the_unpacked_size_is_limited(checkpoint, monkeypatch):
    monkeypatch.setattr(limits, "CHECKPOINT_BYTES", limits.MIB)
    with pytest.raises(InputError, match="limit"):
        load_model(checkpoint)


def test_a_newer_format_asks_for_an_upgrade(monkeypatch):
    monkeypatch.setattr("onelook.weights.storage.FORMAT_VERSION", 0)
    with pytest.raises(InputError, match="Upgrade"):
        load_model(FIXTURES / "run-v1/best.safetensors")


def test_published_weights_come_from_the_hub_once(tmp_path, checkpoint, photo):
    content, requests = checkpoint.read_bytes(), []

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            requests.append(self.path)
            self.send_response(200 if self.path.endswith("yolov8n.pt") else 404)
            for name, value in {
                "ETag": "a" * 64,
                "X-Repo-Commit": "b" * 40,
                "Content-Length": len(content),
            }.items():
                self.send_header(name, value)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(content)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        env = {
            **os.environ,
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path),
        }
        first = run_command("predict", photo, "--model", "yolov8n", env=env)
        count = len(requests)
        second = run_command("predict", photo, "--model", "yolov8n", env=env)
        server.shutdown()
    assert (
        set(requests) == {"/Ultralytics/YOLOv8/resolve/main/yolov8n.pt"} and len(requests) == count
    )
    assert "AGPL" in first.stderr and "AGPL" not in second.stderr and "RBC" in second.stdout

    offline = run_command(
        "predict", photo, "--model", "yolov8s", env={**env, "HF_HUB_OFFLINE": "1"}
    )
    assert offline.returncode == 2 and "yolov8s.pt and give that file" in offline.stderr
