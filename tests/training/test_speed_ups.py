import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from onelook.machine import cores
from onelook.training import threads
from onelook.training.sizes import FIXED_WORK, SizeSchedule
from onelook.training.threads import CoreSharing, torch_threads


@given(st.integers(2, 40), st.sampled_from([0.0, 0.35, 2.0, 3.5]))
def test_images_grow_to_full_size_and_the_work_is_their_sum(strides, growth_epochs):
    imgsz = 32 * strides
    schedule = SizeSchedule(imgsz, imgsz, growth_epochs, stride=32, steps=40, seed=0)
    sizes = np.concatenate([schedule.of_epoch(epoch) for epoch in range(5)])
    assert (np.diff(sizes) >= 0).all() and not (sizes % 32).any()
    assert (sizes[round(40 * growth_epochs) :] == imgsz).all()
    assert sizes[0] < imgsz or not growth_epochs or imgsz <= 96
    work = np.cumsum(sizes**2 + FIXED_WORK)
    shares = np.concatenate([schedule.shares_of_work(epoch, 5) for epoch in range(5)])
    assert shares == pytest.approx(work / work[-1], rel=0.02)


def test_a_step_of_random_size_counts_by_its_own_work():
    schedule = SizeSchedule(640, 160, growth_epochs=0, stride=32, steps=40, seed=0)
    work = np.square(schedule.of_epoch(1)) + FIXED_WORK
    shares = np.diff(schedule.shares_of_work(1, 4), prepend=1 / 4)
    assert work.max() > 4 * work.min()
    assert shares == pytest.approx(work / work.sum() / 4)


def test_busy_cores_are_left_to_others_and_taken_back(monkeypatch):
    clock = {"now": 0.0, "others": 0.0}
    monkeypatch.setattr(threads.time, "monotonic", lambda: clock["now"])
    monkeypatch.setattr(threads.os, "sched_getaffinity", lambda _: {0, 1, 2, 3}, raising=False)
    monkeypatch.setattr(CoreSharing, "_seconds_of_others", lambda _: clock["others"])
    with torch_threads(3):
        sharing = CoreSharing(3)
        for load, wanted in ((0.3, 3), (1.0, 3), (2.0, 2), (9.0, 1), (0.0, 3)):
            clock["now"] += 4
            clock["others"] += 4 * load
            sharing.adjust()
            assert torch.get_num_threads() == wanted


def test_other_programs_time_is_seen():
    sharing = CoreSharing(cores())
    before = sharing._seconds_of_others()
    burn = "import time\nwhile time.process_time() < 0.3: pass"
    subprocess.run([sys.executable, "-c", burn], check=True)
    assert sharing._seconds_of_others() - before > 0.2
