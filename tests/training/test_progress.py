from types import SimpleNamespace

import pytest

from onelook.training import progress
from onelook.training.run import Epoch


@pytest.mark.parametrize("steps_per_epoch", [3, 8, 50])
def test_the_forecast_is_not_misled_by_the_first_validation(
    steps_per_epoch, tmp_path, monkeypatch, capsys
):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    steps = 1200  # of a second each

    with progress.ProgressDisplay(tmp_path, steps // steps_per_epoch, epochs_done=0) as display:
        for step in range(1, 30):
            clock.now += 1
            display.step(1, step / steps, dict)
            if step == steps_per_epoch:
                clock.now += 6
                display.epoch(Epoch(epoch=1, box_loss=1, class_loss=1, dfl_loss=1, lr=0.01))

    assert "This will take about 20 min." in capsys.readouterr().err
