"""Whole runs on an NVIDIA GPU, with and without its fast paths."""

import pytest
import torch

import onelook
from onelook.datasets.shapes import write_shapes
from onelook.models.spec import TASKS

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
FAST_PATHS = {"cuda_graph": True, "triton": True}


@pytest.mark.parametrize("task", TASKS)
def test_the_fast_paths_learn_as_well_and_every_engine_agrees(task, tmp_path):
    data = write_shapes(tmp_path / "shapes", 128, 32, size=128, task=task)
    options = {"task": task, "imgsz": 128, "epochs": 10, "device": "cuda"}
    plain = onelook.train(data, out=tmp_path / "plain", **options)
    fast = onelook.train(data, out=tmp_path / "fast", **options, **FAST_PATHS)
    assert fast.ap > max(0.05, plain.ap - 0.1)

    exact = onelook.Detector(fast.best, engine="torch", precision="float32").evaluate(data)
    for engine in ("torch", "cuda", "triton"):
        half = onelook.Detector(fast.best, engine=engine).evaluate(data)
        assert half.ap == pytest.approx(exact.ap, abs=0.01)


@pytest.mark.parametrize("options", [{}, FAST_PATHS])
def test_a_run_with_many_shapes_of_batch_fits_in_6_gb(options, tmp_path):
    data = write_shapes(tmp_path / "shapes", 256, 8, size=128)
    _, total = torch.cuda.mem_get_info()
    torch.cuda.set_per_process_memory_fraction(min(1.0, 6e9 / total))
    try:
        run = onelook.train(data, out=tmp_path / "run", epochs=2, min_imgsz=544, **options)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert len(run.history) == 2
