import errno
import shutil
import subprocess
import time
from pathlib import Path

import psutil
import pytest
import torch
import yaml
from helpers import COMMAND, FIXTURES, TINY, flags, write

import onelook
from onelook import InputError
from onelook.io.writing import make_output_folder
from onelook.training.initial import initial_model
from onelook.training.recipe import Job, complete
from onelook.training.run import Run
from onelook.training.settings import Settings
from onelook.weights.files import load_model


def train(data, out, **options):
    return onelook.train(data, out=out, **{**TINY, "epochs": 2, **options})


def assert_same(run, other):
    for name in ("last", "best", "metrics"):
        assert getattr(run, name).read_bytes() == getattr(other, name).read_bytes(), name


def stop_after(number):
    def callback(epoch):
        if epoch.epoch == number:
            raise KeyboardInterrupt

    return callback


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_run_folder(shapes, tmp_path):
    before, epochs = sorted(shapes.rglob("*")), []
    run = train(shapes, tmp_path / "run", on_epoch=epochs.append)
    assert run.history == epochs and [epoch.epoch for epoch in epochs] == [1, 2]
    assert "An augmented batch" in run.report.read_text("utf-8") and list(
        run.folder.glob("tensorboard/events*")
    )
    assert load_model(run.best).metadata.names == ("circle", "square", "triangle")
    assert sorted(shapes.rglob("*")) == before
    with pytest.raises(InputError, match="never overwritten"):
        train(shapes, run.folder)
    assert_same(onelook.train(config=run.config, out=tmp_path / "again"), run)


def test_the_default_folder_is_new_and_outside_the_data(shapes, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(shapes, tmp_path / "set"))
    folders = [train(".", None, epochs=1).folder for _ in range(2)]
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
        train(shapes, tmp_path / "broken", on_epoch=stop_after(1), **options)
    assert_same(
        onelook.train(resume=tmp_path / "broken"), train(shapes, tmp_path / "whole", **options)
    )


def test_streaming_through_a_small_pool_gives_the_same_weights(shapes, tmp_path):
    options = {"imgsz": 128, "batch": 2}  # a window of 9 images holds the 8 tiles of one step
    assert_same(
        train(shapes, tmp_path / "streamed", pool_gb=0.001, **options),
        train(shapes, tmp_path / "held", **options),
    )


def test_resuming_after_kill_9_is_exact(shapes, tmp_path):
    run = Run(tmp_path / "killed")
    start = ["train", shapes, "--out", run.folder, *flags({**TINY, "epochs": 6})]
    # First before anything is saved, then between the writes that end an epoch.
    for arguments, sign in ((start, run.config), (["train", "--resume", run.folder], run.last)):
        with subprocess.Popen([*COMMAND, *arguments]) as process:
            wait_for(sign.exists)
            process.kill()
    assert_same(onelook.train(resume=run.folder), train(shapes, tmp_path / "whole", epochs=6))


@pytest.mark.parametrize("victim", ["last", "metrics", "resume"])
def test_a_full_disk_loses_nothing(shapes, tmp_path, monkeypatch, victim):
    write_bytes = Path.write_bytes

    def half(path, content):
        if path.name.startswith(f".{victim}"):
            write_bytes(path, content[: len(content) // 2])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write_bytes(path, content)

    with pytest.raises(InputError, match="No space"):
        train(
            shapes,
            tmp_path / "full",
            on_epoch=lambda _: monkeypatch.setattr(Path, "write_bytes", half),
        )
    monkeypatch.undo()
    assert_same(onelook.train(resume=tmp_path / "full"), train(shapes, tmp_path / "whole"))


def test_a_spreadsheet_that_locks_the_metrics_does_not_end_the_run(
    shapes, tmp_path, monkeypatch, capsys
):
    replace, locked = Path.replace, []

    def as_on_windows(path, target):
        if locked and target.name == "metrics.csv":
            raise PermissionError(errno.EACCES, "Access is denied")
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    run = train(
        shapes,
        tmp_path,
        epochs=3,
        on_epoch=lambda row: locked.append(row) if row.epoch < 3 else locked.clear(),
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
    stale = train(
        shapes, tmp_path / "stale", epochs=50, patience=2, lr=0, freeze=True, cls=0, box=0, dfl=0
    )
    assert len(stale.history) < 25
    assert onelook.train(resume=stale.folder).history == stale.history
    timed = train(shapes, tmp_path / "timed", epochs=100_000, minutes=0.04).history
    assert (
        len(timed) < 100
        and timed[-1].ap is not None
        and timed[-1].lr < max(epoch.lr for epoch in timed) / 2
    )


def test_divergence_stops_before_it_is_saved(shapes, tmp_path):
    with pytest.raises(InputError, match="diverged"):
        train(shapes, tmp_path / "run", epochs=5, lr=1e30)
    for path in (tmp_path / "run").glob("[bl]*.safetensors"):
        assert all(
            value.isfinite().all() for value in load_model(path).network.state_dict().values()
        )


def test_images_that_go_bad_in_mid_training(shapes, tmp_path, capsys):
    root = shutil.copytree(shapes, tmp_path / "set")

    def spoil(_epoch):
        (root / "images/train/0001.jpg").unlink(missing_ok=True)
        write(root / "images/train/0002.jpg", "junk")
        write(root / "images/val/0003.jpg", "junk")

    assert (
        len(
            train(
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


def test_fine_tuning_keeps_the_rows_of_known_classes(checkpoint):
    source = load_model(checkpoint).network
    tuned = initial_model(
        Settings.from_flat({"model": checkpoint}), ["wbc", "new", "RBC", "newer"]
    ).network
    for old, new in zip(source.head.cls, tuned.head.cls, strict=True):
        assert (
            torch.equal(new.logits.weight[[0, 2]], old.logits.weight[[2, 1]])
            and len(new.logits.bias) == 4
        )


def test_a_frozen_backbone_stays_as_it_is(shapes, tmp_path):
    source = FIXTURES / "run-v1/best.safetensors"
    run = onelook.train(
        shapes, model=source, freeze=True, epochs=1, device="cpu", out=tmp_path / "run"
    )
    before, after = load_model(source).network, load_model(run.last).network
    torch.testing.assert_close(
        after.backbone.state_dict(), before.backbone.state_dict(), rtol=0, atol=0
    )
    assert not torch.equal(after.neck.down4.conv.weight, before.neck.down4.conv.weight)


def test_the_recipe_obeys_the_user_and_the_memory():
    job = Job(train_images=118_000, val_images=5000, ranks=1, largest_batch=500, memory_gb=80)
    chosen = {
        "lr": 0.123,
        "batch": 7,
        "focus": 0.0,
        "close_mosaic": 0,
        "reach": False,
        "optimizer": "sgd",
    }
    assert complete(chosen, job).flat().items() >= chosen.items()
    assert (
        complete({}, job).run.batch == 64
        and complete({}, job._replace(largest_batch=11)).run.batch == 11
    )
    published = {
        "optimizer": "sgd",
        "lr": 0.01,
        "momentum": 0.937,
        "close_mosaic": 10,
        "cls": 0.5,
        "focus": 0.0,
    }
    assert complete({"recipe": "reference"}, job).flat().items() >= published.items()


def test_two_ranks_share_the_images_and_learn_like_one(shapes, tmp_path):
    script = f"""
import os, torch, onelook
from onelook.training.loop import Trainer
fit = Trainer.fit
def spy(trainer, on_epoch):
    fit(trainer, on_epoch)
    state = trainer._step.tensors()["weights"], trainer._pool.pixels.shape[1]
    torch.save(state, {str(tmp_path)!r} + "/rank" + os.environ["RANK"])
Trainer.fit = spy
onelook.train({str(shapes)!r}, out={str(tmp_path / "run")!r}, config={str(FIXTURES / "run-v1/config.yaml")!r})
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
