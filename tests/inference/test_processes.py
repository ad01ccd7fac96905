import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
from helpers import FIXTURES, write

from onelook import Detector, InputError

OTHER_WEIGHTS = FIXTURES / "run-v1/best.safetensors"

FORKING_SCRIPT = """
import multiprocessing, sys
import torch
import onelook

weights, photo = sys.argv[1:]
torch.set_num_threads(2)
detectors = [onelook.Detector(weights, device="cpu", engine=name) for name in ("openvino", "torch")]

def count(index):
    try:
        detector = detectors[index] if index < 2 else onelook.Detector(weights, device="cpu")
        return len(detector.predict(photo))
    except onelook.InputError as error:
        return "spawn" if "spawn" in str(error) else str(error)

for _ in range(2):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        print(*pool.map_async(count, range(3)).get(60))
    print(*map(count, range(3)))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks by default")
def test_a_forked_child_works_until_its_parent_has_predicted(weights, photo, tmp_path):
    script = write(tmp_path / "fork.py", FORKING_SCRIPT)
    output = subprocess.check_output([sys.executable, script, weights, photo], text=True)
    assert output.splitlines() == ["5 5 5", "5 5 5", "spawn spawn spawn", "5 5 5"]


def test_a_pickled_detector_keeps_its_options(weights, photo, tmp_path, monkeypatch):
    monkeypatch.chdir(weights.parent)
    detector = Detector(weights.name, conf=0.5, classes=(name for name in ["circle"]), imgsz=192)
    monkeypatch.chdir(tmp_path)
    found = pickle.loads(pickle.dumps(detector)).predict(photo)
    assert found.class_names == ["circle"] * 2
    assert np.array_equal(found.xyxy, detector.predict(photo).xyxy)
    assert np.array_equal(pickle.loads(pickle.dumps(found)).draw(), found.draw())


def test_a_pickled_detector_never_runs_other_weights(weights, photo, tmp_path):
    path = shutil.copy(weights, tmp_path)
    pickled = pickle.dumps(Detector(path))
    not_yet_pickled = Detector(path)
    shutil.copy(OTHER_WEIGHTS, path)
    unpickled = pickle.loads(pickled)
    with pytest.raises(InputError, match="has changed"):
        unpickled.predict(photo)
    with pytest.raises(InputError, match="has changed"):
        pickle.dumps(not_yet_pickled)
