"""What a CPU can show of how GPUs are chosen and used. The cards here are stand-ins."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import write

from onelook import Detector, InputError, load_model, machine
from onelook.backends import devices
from onelook.backends.pytorch import TorchBackend
from onelook.training.recipe import Job, fill_in

CUDA = torch.device("cuda", 0)


@pytest.mark.parametrize(("is_built", "cause"), [(True, "no kernel image"), (False, "CPUs only")])
def test_a_gpu_that_pytorch_cannot_use_is_explained(monkeypatch, capsys, is_built, cause):
    def fail(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available\nand a long hint")

    monkeypatch.setattr(devices, "has_nvidia_gpu", lambda: True)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: is_built)
    monkeypatch.setattr(torch, "ones", fail)
    assert devices.pick_device("auto").type != "cuda" and cause in capsys.readouterr().err
    with pytest.raises(InputError, match=f"{cause}.*pytorch.org"):
        devices.pick_device("0")


@pytest.mark.parametrize(
    ("name", "capability", "training", "prediction"),
    [
        ("NVIDIA GeForce GTX 1660 Ti", (7, 5), torch.float32, torch.float32),
        ("NVIDIA T600", (7, 5), torch.float32, torch.float32),
        ("NVIDIA GeForce GTX 1080", (6, 1), torch.float32, torch.float32),
        ("Tesla T4", (7, 5), torch.float16, torch.float16),
        ("NVIDIA H100", (9, 0), torch.bfloat16, torch.float16),
    ],
)
def test_each_card_gets_a_precision_that_works(monkeypatch, name, capability, training, prediction):
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: name)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    assert (devices.training_dtype(CUDA), devices.prediction_dtype(CUDA)) == (training, prediction)


@pytest.mark.parametrize(("capability", "cause"), [((7, 5), "Ampere"), ((9, 0), "C compiler")])
def test_triton_says_why_it_cannot_run(monkeypatch, capability, cause):
    def fail():
        raise RuntimeError("no gcc")

    runtime = pytest.importorskip("triton.runtime")
    broken = SimpleNamespace(active=SimpleNamespace(get_current_target=fail))
    monkeypatch.setattr(runtime, "driver", broken)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    with pytest.raises(InputError, match=cause):
        devices.require_triton(CUDA)


def test_every_backend_on_a_gpu_runs_in_one_lasting_thread(weights, monkeypatch):
    threads = set()
    monkeypatch.setattr(
        TorchBackend, "_run_here", lambda *_: threads.add(threading.current_thread())
    )
    for _ in range(2):
        backend = TorchBackend(load_model(weights), torch.device("meta"))
        with ThreadPoolExecutor(3) as callers:
            list(callers.map(backend, range(6), range(6)))
    assert len(threads) == 1 and threads.pop().is_alive()


def test_mixed_shapes_fill_their_batches_and_keep_their_order(weights, monkeypatch):
    sizes = np.random.default_rng(0).choice([16, 48, 64], 120, p=[0.45, 0.45, 0.1]).tolist()
    sizes[3] = 128  # the only one of its shape
    images = [np.zeros((height, 128, 3), np.uint8) for height in sizes]
    batches = []
    run = TorchBackend.predict_all
    monkeypatch.setattr(
        TorchBackend, "predict_all", lambda self, x: batches.append(len(x)) or run(self, x)
    )
    results = Detector(weights, engine="torch", device="cpu", imgsz=128).stream(images)
    assert [found.height for found in results] == sizes and np.mean(batches) > 3.5


def test_the_limits_of_a_version_1_cgroup_are_seen(tmp_path, monkeypatch):
    write(tmp_path / "memory/memory.limit_in_bytes", "1000000\n")
    write(tmp_path / "cpu/cpu.cfs_quota_us", "100000\n")
    write(tmp_path / "cpu/cpu.cfs_period_us", "100000\n")
    monkeypatch.setattr(machine, "CGROUP", tmp_path)
    assert (machine.memory(), machine.cores.__wrapped__()) == (1_000_000, 1)


def test_the_batch_of_a_long_run_grows_with_the_devices():
    batches = [fill_in({}, Job(100_000, 5000, count, 128, 80))["batch"] for count in (1, 4)]
    assert batches == [64, 256]
