"""NCNN exports, and running exports without the full install."""

import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_alike

import onelook

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("name", ["potholes-n-seg", "cattle-n-pose", "ssdd-n-obb"])
def test_ncnn_takes_every_head(shared, name, tmp_path):
    checkpoint = shared / f"reference/{name}.pt"
    export = onelook.export_model(checkpoint, tmp_path / "model", format="ncnn")  # which checks it
    assert onelook.Detector(export.path).task == onelook.load_model(checkpoint).spec.task


def test_ncnn_finds_the_same_objects(weights, detector, photo, tmp_path):
    export = onelook.Detector(onelook.export_model(weights, tmp_path / "a", format="ncnn").path)
    assert export.engine == "ncnn" and export.names == detector.names
    assert_alike(export.predict(photo), detector.predict(photo))
    (tmp_path / "a/model.ncnn.bin").write_bytes(b"cut")
    with pytest.raises(onelook.InputError, match="damaged"):
        onelook.Detector(tmp_path / "a")


def test_exports_run_with_only_the_small_installs_packages(weights, shapes, tmp_path):
    model = onelook.export_model(weights, tmp_path / "model.onnx").path
    script = """
import json, sys
absent = "torch safetensors filelock psutil huggingface_hub openvino av rich pillow_heif"
sys.modules |= dict.fromkeys(absent.split())
from onelook.cli.main import main
print(json.dumps([main(arguments) for arguments in json.loads(sys.argv[1])]))
"""
    (tmp_path / "clip.mp4").touch()
    commands = [
        ["predict", shapes / "images/val", "--model", model, "--out", tmp_path / "seen"],
        ["val", shapes, "--model", model, "--out", tmp_path / "scores"],
        ["check", shapes, "--model", model],
        ["train", shapes],
        ["predict", shapes / "images/val", "--model", weights],
        ["predict", tmp_path / "clip.mp4", "--model", model],
    ]
    arguments = [sys.executable, "-c", script, json.dumps(commands, default=str)]
    env = {**os.environ, "ONELOOK_CACHE": str(tmp_path / "cache")}
    result = subprocess.run(arguments, capture_output=True, text=True, env=env)
    assert json.loads(result.stdout.splitlines()[-1]) == [0, 0, 0, 2, 2, 2], result.stderr
    assert result.stderr.count("needs the full install") == 2 and "[video]" in result.stderr


def test_the_small_install_asks_for_the_same_versions():
    def requirements(path):
        project = tomllib.loads((ROOT / path).read_text())["project"]
        return set(
            np.concatenate([project["dependencies"], *project["optional-dependencies"].values()])
        )

    only_small = requirements("runtime/pyproject.toml") - requirements("pyproject.toml")
    assert only_small == {"ai-edge-litert>=2.3"}  # which the converter brings with it
