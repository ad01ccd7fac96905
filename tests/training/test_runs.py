import errno
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest
import torch
import yaml
from helpers import (
    COMMAND,
    FIXTURES,
    TINY,
    assert_same_run,
    flags,
    stop_after,
    train_tiny,
    wait_for,
    write,
)
from PIL import Image

import onelook
from onelook import InputError
from onelook.io.writing import make_output_folder
from onelook.training.run import Run, locked
from onelook.training.step import Student
from onelook.weights.files import load_model


def test_a_run_folder(shapes, tmp_path):
    before, epochs = sorted(shapes.rglob("*")), []
    run = train_tiny(shapes, tmp_path / "run", on_epoch=epochs.append)
    assert run.history == epochs and [epoch.epoch for epoch in epochs] == [1, 2]
    assert "An augmented batch" in run.report.read_text("utf-8") and list(
        run.folder.glob("tensorboard/events*")
    )
    assert load_model(run.best).spec.names == ("circle", "square", "triangle")
    assert sorted(shapes.rglob("*")) == before
    with pytest.raises(InputError, match="never overwritten"):
        train_tiny(shapes, run.folder)
    assert_same_run(onelook.train(config=run.config, out=tmp_path / "again"), run)


def test_the_default_folder_is_new_and_outside_the_data(shapes, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(shapes, tmp_path / "set"))
    folders = [train_tiny(".", None, epochs=1).folder for _ in range(2)]
    assert folders == [tmp_path / "runs/train", tmp_path / "runs/train2"]


@pytest.mark.parametrize(
    "options", [{}, {"recipe": "reference", "close_mosaic": 1, "mixup": 0.5}, {"pool_gb": 0.001}]
)
def test_resuming_is_exact(shapes, tmp_path, options):
    options = {
        "epochs": 3,
        "imgsz": 128,
        **options,
    }  # at this size, 0.001 GB holds 19 of the 24 images
    with pytest.raises(KeyboardInterrupt):
        train_tiny(shapes, tmp_path / "broken", on_epoch=stop_after(1), **options)
    assert_same_run(
        onelook.train(resume=tmp_path / "broken"), train_tiny(shapes, tmp_path / "whole", **options)
    )


def test_streaming_through_a_small_pool_gives_the_same_weights(shapes, tmp_path):
    options = {"imgsz": 128, "batch": 2}  # a window of 9 images holds the 8 tiles of one step
    assert_same_run(
        train_tiny(shapes, tmp_path / "streamed", pool_gb=0.001, **options),
        train_tiny(shapes, tmp_path / "held", **options),
    )


def test_resuming_after_kill_9_is_exact(shapes, tmp_path):
    run = Run(tmp_path / "killed")
    start = ["train", shapes, "--out", run.folder, *flags({**TINY, "epochs": 6})]
    # First before anything is saved, then between the writes that end an epoch.
    for arguments, sign in ((start, run.config), (["train", "--resume", run.folder], run.last)):
        with subprocess.Popen([*COMMAND, *arguments]) as process:
            wait_for(sign.exists)
            process.kill()
    assert_same_run(
        onelook.train(resume=run.folder), train_tiny(shapes, tmp_path / "whole", epochs=6)
    )


@pytest.mark.parametrize("victim", ["last", "metrics", "resume"])
def test_a_full_disk_loses_nothing(shapes, tmp_path, monkeypatch, victim):
    write_bytes = Path.write_bytes

    def half(path, content):
        if path.name.startswith(f".{victim}"):
            write_bytes(path, content[: len(content) // 2])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write_bytes(path, content)

    with pytest.raises(InputError, match="No space"):
        train_tiny(
            shapes,
            tmp_path / "full",
            on_epoch=lambda _: monkeypatch.setattr(Path, "write_bytes", half),
        )
    monkeypatch.undo()
    assert_same_run(onelook.train(resume=tmp_path / "full"), train_tiny(shapes, tmp_path / "whole"))


def test_a_spreadsheet_that_locks_the_metrics_does_not_end_the_run(
    shapes, tmp_path, monkeypatch, capsys
):
    replace, is_open = Path.replace, []

    def as_on_windows(path, target):
        if is_open and target.name == "metrics.csv":
            raise PermissionError(errno.EACCES, "Access is denied")
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    run = train_tiny(
        shapes,
        tmp_path,
        epochs=3,
        on_epoch=lambda row: is_open.append(row) if row.epoch < 3 else is_open.clear(),
    )
    assert len(run.history) == 3 and "metrics.csv is in use" in capsys.readouterr().err


def test_a_run_of_format_1_opens_and_extends(shapes, tmp_path):
    run = Run(shutil.copytree(FIXTURES / "run-v1", tmp_path / "run"))
    before = run.history
    assert (
        onelook.Detector(run.folder).evaluate(shapes).ap == pytest.approx(run.ap, abs=0.03)
        and run.ap > 0.1
    )
    assert onelook.train(shapes, resume=run.folder, epochs=len(before) + 1).history[:-1] == before
    with pytest.raises(InputError, match="keeps its lr"):
        onelook.train(resume=run.folder, lr=0.5)


def test_early_stopping_and_the_time_budget(shapes, tmp_path):
    stale = train_tiny(
        shapes, tmp_path / "stale", epochs=50, patience=2, lr=0, freeze=True, cls=0, box=0, dfl=0
    )
    assert len(stale.history) < 25
    assert onelook.train(resume=stale.folder).history == stale.history
    timed = train_tiny(shapes, tmp_path / "timed", epochs=100_000, minutes=0.04).history
    assert (
        len(timed) < 100
        and timed[-1].ap is not None
        and timed[-1].lr < max(epoch.lr for epoch in timed) / 2
    )


def test_divergence_stops_before_it_is_saved(shapes, tmp_path):
    with pytest.raises(InputError, match="diverged"):
        train_tiny(shapes, tmp_path / "run", epochs=5, lr=1e30)
    for path in (tmp_path / "run").glob("[bl]*.safetensors"):
        assert all(value.isfinite().all() for value in load_model(path).state_dict().values())


def test_images_that_go_bad_in_mid_training(shapes, tmp_path, capsys):
    root = shutil.copytree(shapes, tmp_path / "set")

    def spoil(_epoch):
        (root / "images/train/0001.jpg").unlink(missing_ok=True)
        write(root / "images/train/0002.jpg", "junk")
        write(root / "images/val/0003.jpg", "junk")

    assert (
        len(
            train_tiny(
                root, tmp_path / "run", epochs=3, imgsz=128, pool_gb=0.001, on_epoch=spoil
            ).history
        )
        == 3
    )
    messages = capsys.readouterr().err
    assert all(f"000{number}.jpg" in messages for number in (1, 2, 3))


def test_an_unwritable_folder_is_found_first(tmp_path):
    with pytest.raises(InputError, match="cannot write"):
        make_output_folder(write(tmp_path / "file", "") / "run")


def test_a_frozen_backbone_stays_as_it_is(shapes, tmp_path):
    source = FIXTURES / "run-v1/best.safetensors"
    run = onelook.train(
        shapes, model=source, freeze=True, epochs=1, device="cpu", out=tmp_path / "run"
    )
    before, after = load_model(source), load_model(run.last)
    torch.testing.assert_close(
        after.backbone.state_dict(), before.backbone.state_dict(), rtol=0, atol=0
    )
    assert not torch.equal(after.neck.down4.conv.weight, before.neck.down4.conv.weight)


def test_two_ranks_share_the_images_and_learn_like_one(shapes, tmp_path):
    script = f"""
import os, torch, onelook
from onelook.training.trainer import Trainer
fit = Trainer.fit
def spy(trainer, on_epoch):
    fit(trainer, on_epoch)
    state = trainer._step.state()["weights"], trainer._loader._samplers[0].pool.pixels.shape[0]
    torch.save(state, {str(tmp_path)!r} + "/rank" + os.environ["RANK"])
Trainer.fit = spy
config = {str(FIXTURES / "run-v1/config.yaml")!r}
onelook.train({str(shapes)!r}, out={str(tmp_path / "run")!r}, config=config)
"""
    meeting = [
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    subprocess.run(
        [COMMAND[0], "-m", "torch.distributed.run", *meeting, write(tmp_path / "a.py", script)],
        check=True,
        timeout=200,
    )
    (first, held), (second, _) = (torch.load(tmp_path / f"rank{rank}") for rank in range(2))
    assert torch.equal(first, second) and held == 12
    assert (
        Run(tmp_path / "run").ap > Run(FIXTURES / "run-v1").ap - 0.1
    )  # the same settings in one process


def test_a_killed_rank_ends_the_job_and_it_resumes(shapes, tmp_path):
    run = Run(tmp_path / "run")
    options = flags({**TINY, "device": "cpu,cpu", "epochs": 1000})
    with subprocess.Popen(
        [*COMMAND, "train", shapes, "--out", run.folder, *options],
        stderr=subprocess.PIPE,
        text=True,
    ) as job:
        wait_for(run.checkpoint.exists)
        psutil.Process(job.pid).children()[-1].kill()
        messages = job.communicate(timeout=45)[1]
    assert job.returncode == 2 and "--resume" in messages and "Traceback" not in messages
    epochs = len(run.history) + 1
    assert len(onelook.train(resume=run.folder, epochs=epochs).history) == epochs
    assert yaml.safe_load(run.config.read_text())["device"] == "cpu,cpu"


def test_a_live_run_keeps_others_out_of_its_folder(shapes, tmp_path):
    def intrude(_epoch):
        with pytest.raises(InputError, match="another process"):
            onelook.train(resume=tmp_path / "run", epochs=5)
        with pytest.raises(InputError, match="never overwritten"):
            train_tiny(shapes, tmp_path / "run")

    run = train_tiny(shapes, tmp_path / "run", epochs=1, on_epoch=intrude)
    assert yaml.safe_load(run.config.read_text())["epochs"] == 1
    # Two commands that start together both find the folder empty.
    (tmp_path / "raced").mkdir()
    with locked(Run(tmp_path / "raced")), pytest.raises(InputError, match="another process"):
        train_tiny(shapes, tmp_path / "raced")


def test_the_callers_process_is_left_as_it_was(shapes, tmp_path, monkeypatch):
    def settings():
        rng = torch.get_rng_state().numpy().tobytes()
        return torch.get_num_threads(), torch.backends.cudnn.benchmark, Image.MAX_IMAGE_PIXELS, rng

    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # training takes every core
    before = settings()
    try:
        with pytest.raises(KeyboardInterrupt):
            train_tiny(shapes, tmp_path, on_epoch=stop_after(1))
        assert settings() == before
    finally:
        torch.set_num_threads(threads)


def test_memory_that_the_caller_frees_afterwards_goes_back():
    script = """
import numpy, psutil
from onelook.machine import reserved_heap
before = psutil.Process().memory_info()
with reserved_heap():
    numpy.ones(200 << 20, "B")
numpy.ones(200 << 20, "B")
after = psutil.Process().memory_info()
print(max(after.rss - before.rss, after.vms - before.vms) >> 20)
"""
    assert int(subprocess.check_output([COMMAND[0], "-c", script])) < 50


def test_the_size_varies_between_its_limits_and_resumes_exactly(shapes, tmp_path, monkeypatch):
    options = {"imgsz": 128, "min_imgsz": 90, "growth_epochs": 0}
    sides, forward = set(), Student.forward

    def spy(student, images, count):
        sides.add(images.shape[3])
        return forward(student, images, count)

    monkeypatch.setattr(Student, "forward", spy)
    with pytest.raises(KeyboardInterrupt):
        train_tiny(shapes, tmp_path / "broken", on_epoch=stop_after(1), **options)
    whole = train_tiny(shapes, tmp_path / "whole", **options)
    assert_same_run(onelook.train(resume=tmp_path / "broken"), whole)
    assert sides == {96, 128} and load_model(whole.best).spec.imgsz == 128


def test_a_run_that_may_end_early_still_reaches_its_full_size(shapes, tmp_path):
    def growth(folder):
        return yaml.safe_load((folder / "config.yaml").read_text())["growth_epochs"]

    with pytest.raises(KeyboardInterrupt):
        train_tiny(shapes, tmp_path / "long", epochs=100, on_epoch=stop_after(1))
    assert growth(tmp_path / "long") == 50
    assert growth(onelook.train(resume=tmp_path / "long", epochs=2).folder) == 1
    assert growth(train_tiny(shapes, tmp_path / "patient", epochs=1, patience=5).folder) == 0
