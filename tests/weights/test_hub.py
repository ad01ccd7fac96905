import http.server
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import FIXTURES

import onelook
from onelook import InputError
from onelook.cli.main import main
from onelook.models.spec import SCALES, ModelSpec
from onelook.weights.hub import find_model, find_weights


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Put a local server, which has yolov8n only, in the hub's place. Yield the paths asked for."""
    requests = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            requests.append(self.path)
            self.send_response(200 if self.path.endswith("yolov8n.pt") else 404)
            self.send_header("ETag", "a" * 64)
            self.send_header("X-Repo-Commit", "b" * 40)
            self.send_header("Content-Length", len(b"weights"))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(b"weights")

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path))
        for name in ("HF_HUB_OFFLINE", "HF_HUB_ETAG_TIMEOUT"):  # those are meant for the real hub
            monkeypatch.delenv(name, raising=False)
        yield requests
        server.shutdown()


def test_published_weights_come_from_the_hub_once(hub):
    script = """
from onelook.weights.hub import find_model
print(find_model("yolov8n").read_text(), find_model("yolov8n.pt").read_text())
find_model("yolov8s-seg")
"""
    # A process of its own, because the hub's client reads its settings when it is imported.
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout.split() == ["weights", "weights"]
    assert result.stderr.count("AGPL") == 1
    assert hub.count("/Ultralytics/YOLOv8/resolve/main/yolov8n.pt") == 2  # HEAD, then GET
    assert "yolov8s-seg.pt and give that file" in result.stderr


def test_a_run_stands_for_its_best_weights():
    assert find_weights(FIXTURES / "run-v1") == FIXTURES / "run-v1/best.safetensors"


@pytest.mark.parametrize(
    ("model", "message"),
    [("n", "untrained"), ("missing.pt", "no such model"), (__file__, "a model is a")],
)
def test_what_is_no_model(model, message):
    with pytest.raises(InputError, match=message):
        find_model(model)


def test_the_bundled_model_is_a_plain_yolov8n_and_the_default(photo, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "starter").mkdir()  # a folder of that name does not take its place
    spec = onelook.load_model("starter").spec
    assert spec == ModelSpec.scaled(SCALES["n"], spec.names, imgsz=320) and "person" in spec.names
    assert onelook.Detector().names == list(spec.names)
    assert main(["predict", str(photo), "--json"]) == 0
    assert '"detections"' in capsys.readouterr().out
    assert onelook.export_model("starter").path == Path("starter.onnx")


def test_the_bundled_model_keeps_its_accuracy(shared):
    dataset = onelook.load_dataset(shared / "datasets/voc2007", only="val")
    some = replace(dataset, splits={"val": dataset.split("val")[:200]})
    assert onelook.Detector(imgsz=320, device="cpu").evaluate(some).ap50 > 0.61
