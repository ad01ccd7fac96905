import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import COMMAND, FIXTURES, run_command, write

from onelook import Detector, InputError
from onelook.backends.choose import open_backend
from onelook.backends.onnx_builder import Graph
from onelook.backends.pytorch import TorchBackend
from onelook.io import cache
from onelook.models.spec import Metadata
from onelook.weights.files import load_model, save_model

WEIGHTS = FIXTURES / "run-v1/best.safetensors"


@pytest.mark.parametrize("runtime", ["openvino", "onnxruntime"])
@pytest.mark.parametrize("conf", [0.0, 0.02, 0.999])
def test_the_sparse_box_branch_equals_the_dense_one(shared, checkpoint, runtime, conf):
    images = np.load(shared / "reference/forward.npz")["images"][:, :160, :224].copy()
    dense = TorchBackend(load_model(checkpoint), torch.device("cpu"))(images, conf)
    for found, wanted in zip(
        open_backend(checkpoint, "cpu", runtime, True)(images, conf), dense, strict=True
    ):
        passing = found.scores.max(axis=1) > conf
        np.testing.assert_allclose(found.xyxy[passing], wanted.xyxy, atol=0.01)
        np.testing.assert_allclose(found.scores[passing], wanted.scores, atol=1e-4)


def test_a_second_start_needs_no_pytorch(shapes):
    image = shapes / "images/val/0000.jpg"
    Detector(WEIGHTS, device="cpu").predict(image)
    script = "import onelook, sys; onelook.Detector(sys.argv[1], device='cpu').predict(sys.argv[2]); print(*sys.modules)"
    modules = subprocess.check_output(
        [sys.executable, "-c", script, WEIGHTS, image], text=True
    ).split()
    assert not {"torch", "onnx", "av", "openvino_telemetry"} & set(modules)


def test_two_processes_fill_one_cache(shapes, tmp_path):
    command = [
        *COMMAND,
        "predict",
        shapes / "images/val/0000.jpg",
        "--model",
        WEIGHTS,
        "--json",
        "--conf=0.01",
    ]
    env = {**os.environ, "ONELOOK_CACHE": str(tmp_path)}
    rivals = [subprocess.Popen(command, env=env, stdout=subprocess.PIPE) for _ in range(2)]
    outputs = {rival.communicate()[0] for rival in rivals} | {
        subprocess.check_output(command, env=env)
    }
    assert len(outputs) == 1 and b"xyxy" in outputs.pop()


def test_a_damaged_or_unwritable_cache_only_costs_time(tmp_path, monkeypatch):
    monkeypatch.setenv("ONELOOK_CACHE", str(tmp_path))
    assert (
        cache.cached("key", lambda: b"first") == cache.cached("key", lambda: b"second") == b"first"
    )
    (entry,) = tmp_path.iterdir()
    write(entry, entry.read_bytes()[:-1])
    assert cache.cached("key", lambda: b"third") == b"third"
    monkeypatch.setenv("ONELOOK_CACHE", str(entry / "below a file"))
    assert cache.cached("key", lambda: b"fourth") == b"fourth"


def test_the_cache_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setenv("ONELOOK_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "MAX_BYTES", 250)
    for key in "abcde":
        cache.cached(key, lambda: bytes(100))
    assert len(list(tmp_path.iterdir())) == 2


def test_changed_weights_get_a_new_engine(shapes, tmp_path):
    path, image = shutil.copy(WEIGHTS, tmp_path / "a.safetensors"), shapes / "images/val/0000.jpg"
    before, model, status = Detector(path, conf=0).predict(image), load_model(path), path.stat()
    for branch in model.network.head.cls:
        branch.logits.bias.data -= 3
    save_model(model, path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert Detector(path, conf=0).predict(image).scores[0] < before.scores[0]


def test_nothing_reaches_for_the_network(shapes, tmp_path):
    isolate = ["unshare", "--net", "--map-root-user"]
    if not (shutil.which("strace") and shutil.which("unshare")) or subprocess.call(
        [*isolate, "true"]
    ):
        pytest.skip("needs strace, and permission to make a network namespace")
    script = """
import sys, time, onelook
data, folder = sys.argv[1:]
run = onelook.train(data, width=0.06, imgsz=64, epochs=1, device="cpu", out=f"{folder}/run")
for engine in ("openvino", "onnxruntime"):
    onelook.Detector(run.best, engine=engine).evaluate(data)
onelook.export_model(run.best)
onelook.export_model(run.best, format="openvino", int8=data)
list(onelook.Detector(run.best).stream(f"{data}/images/val", track=True))
time.sleep(3)
"""
    switches = ("CI", "ORT_DISABLE_TELEMETRY", "OPENVINO_TELEMETRY_OPTOUT")
    env = {name: value for name, value in os.environ.items() if name not in switches}
    (home := tmp_path / "home").mkdir()
    trace = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-e",
        "trace=connect,sendto,sendmsg,sendmmsg",
        "-o",
        tmp_path / "trace",
    ]
    command = [*isolate, *trace, sys.executable, "-c", script, shapes, tmp_path]
    subprocess.run(command, env={**env, "HOME": str(home)}, check=True, timeout=400)
    assert "AF_INET" not in (tmp_path / "trace").read_text()
    assert not (
        home / "intel"
    ).exists()  # where OpenVINO's telemetry keeps its consent file and client id


def test_a_missing_extra_names_its_install_command(shapes, tmp_path):
    write(tmp_path / "onnxruntime.py", "raise ModuleNotFoundError(name='onnxruntime')")
    arguments = ["predict", shapes / "images/val", "--model", WEIGHTS, "--engine", "onnxruntime"]
    result = run_command(*arguments, env={**os.environ, "PYTHONPATH": str(tmp_path)})
    assert result.returncode == 2 and 'pip install "onelook[onnxruntime]"' in result.stderr


def test_a_desktop_opencv_on_a_server_names_the_remedy(shapes, tmp_path):
    write(
        tmp_path / "cv2.py",
        "raise ImportError('libGL.so.1: cannot open shared object file', name='cv2')",
    )
    result = run_command("check", shapes, env={**os.environ, "PYTHONPATH": str(tmp_path)})
    assert result.returncode == 2 and "opencv-python-headless" in result.stderr


@pytest.mark.parametrize("engine", ["openvino", "onnxruntime"])
def test_an_export_that_fails_when_it_runs(tmp_path, engine):
    graph = Graph()
    images = graph.input("images", np.float32, (1, 3, "height", "width"))
    graph.output("output0", graph.op("Reshape", images, [1, 5, 7]), np.float32, (1, 5, 7))
    path = write(tmp_path / "a.onnx", graph.serialise(Metadata(("cat",), 64).to_strings()))
    with pytest.raises(InputError, match="export it again"):
        Detector(path, engine=engine).predict(np.zeros((64, 64, 3), np.uint8))
