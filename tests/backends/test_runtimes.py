"""The libraries that run models: their telemetry, and their absence."""

import os
import shutil
import subprocess
import sys

import pytest
from helpers import run_command, write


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
    assert not (home / "intel").exists()  # where OpenVINO's telemetry keeps its client id


def test_ctrl_c_works_after_detectors_were_freed_in_any_order(weights):
    script = """
import gc, signal, sys, onelook
signal.signal(signal.SIGINT, lambda *_: print("handled"))
first, second = onelook.Detector(sys.argv[1]), onelook.Detector(sys.argv[1])
del first
gc.collect()
del second
gc.collect()
signal.raise_signal(signal.SIGINT)
"""
    output = subprocess.check_output([sys.executable, "-c", script, weights], text=True)
    assert output == "handled\n"


def test_a_missing_extra_names_its_install_command(weights, shapes, tmp_path):
    write(tmp_path / "onnxruntime.py", "raise ModuleNotFoundError(name='onnxruntime')")
    arguments = ["predict", shapes / "images/val", "--model", weights, "--engine", "onnxruntime"]
    result = run_command(*arguments, env={**os.environ, "PYTHONPATH": str(tmp_path)})
    assert result.returncode == 2 and 'pip install "onelook[onnxruntime]"' in result.stderr


def test_a_desktop_opencv_on_a_server_names_the_remedy(shapes, tmp_path):
    write(
        tmp_path / "cv2.py",
        "raise ImportError('libGL.so.1: cannot open shared object file', name='cv2')",
    )
    result = run_command("check", shapes, env={**os.environ, "PYTHONPATH": str(tmp_path)})
    assert result.returncode == 2 and "opencv-python-headless" in result.stderr
