import shutil

import pytest
import torch
from helpers import TINY, assert_same_run, stop_after, train_tiny
from torch.distributions import Bernoulli, Categorical, kl_divergence

import onelook
from onelook import InputError
from onelook.export.int8 import read_calibration_images
from onelook.losses.distillation import distillation_loss, mimic_loss
from onelook.models.head import HeadOutput
from onelook.training.teacher import DetectorTeacher


@pytest.fixture
def small_dinov2(tmp_path, monkeypatch):
    """A DINOv2 with random weights stands in for the download."""
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    config = transformers.Dinov2Config(
        hidden_size=48, num_hidden_layers=1, num_attention_heads=2, patch_size=14
    )
    transformers.Dinov2Model(config).save_pretrained(tmp_path / "hub")
    monkeypatch.setattr(
        "onelook.training.teacher.download", lambda _, name, **__: tmp_path / "hub" / name
    )
    monkeypatch.setenv("ONELOOK_CACHE", str(tmp_path / "cache"))


def teacher_losses(run):
    return [epoch.extra_losses["teacher_loss"] for epoch in run.history]


def test_the_loss_is_one_minus_cosine_and_skips_padding():
    student = torch.tensor([[[[2.0, 0], [0, 3], [1, 1]]]])
    teacher = torch.tensor([[[[1.0, 0], [1, 0], [0, 0]]]])
    assert distillation_loss(student, teacher) == pytest.approx(0.5)


def test_the_mimic_loss_is_the_divergence_anchor_by_anchor():
    torch.manual_seed(0)
    student, teacher = (HeadOutput(torch.randn(1, 5, 64), torch.randn(1, 5, 3), None) for _ in "st")

    def divergence(kind, logits_of):
        return kl_divergence(kind(logits=logits_of(teacher)), kind(logits=logits_of(student)))

    cls = divergence(Bernoulli, lambda output: output.class_logits[0]).sum(dim=1)
    box = divergence(Categorical, lambda output: output.box_logits.view(5, 4, 16)).sum(dim=1)
    best = teacher.scores()[0].amax(dim=1)
    assert mimic_loss(student, teacher) == pytest.approx((cls + 2 * best * box).sum() / best.sum())
    assert mimic_loss(teacher, teacher) == 0


def test_mimicking_brings_the_student_nearer_and_resumes_exactly(shapes, weights, tmp_path):
    options = {"teacher": weights, "epochs": 4}
    plain = train_tiny(shapes, tmp_path / "plain", **options)
    whole = train_tiny(shapes, tmp_path / "whole", mimic=4, **options)
    with pytest.raises(KeyboardInterrupt):
        train_tiny(shapes, tmp_path / "stopped", mimic=4, on_epoch=stop_after(3), **options)
    assert_same_run(onelook.train(resume=tmp_path / "stopped"), whole)

    pixels = read_calibration_images(onelook.load_dataset(shapes), TINY["imgsz"], 32, None, 1)
    image = torch.from_numpy(pixels[0]).permute(2, 0, 1)[None] / 255
    wanted, near, far = (onelook.load_model(m)(image) for m in (weights, whole.last, plain.last))
    assert mimic_loss(near, wanted) < mimic_loss(far, wanted)


def test_mimicking_needs_a_detector_of_the_same_classes(shapes, weights, tmp_path):
    with pytest.raises(InputError, match="needs a detector"):
        train_tiny(shapes, tmp_path / "run", mimic=1)
    with pytest.raises(InputError, match="in the same order"):
        train_tiny(shapes, tmp_path / "run", mimic=1, teacher=weights, classes=["circle"])
    assert not (tmp_path / "run").exists()


def test_a_student_learns_dinov2s_features_and_saves_a_plain_model(shapes, tmp_path, small_dinov2):
    run = train_tiny(shapes, tmp_path / "run", teacher="dinov2", teacher_imgsz=84, epochs=5)
    assert teacher_losses(run)[-1] < 0.9 * teacher_losses(run)[0]
    plain = train_tiny(shapes, tmp_path / "plain", epochs=1)
    assert onelook.load_model(run.best).spec == onelook.load_model(plain.best).spec


def test_the_teacher_sees_each_image_once_and_streaming_and_resuming_are_exact(
    shapes, weights, tmp_path, monkeypatch
):
    monkeypatch.setenv("ONELOOK_CACHE", str(tmp_path / "cache"))
    calls, call = [], DetectorTeacher.__call__
    monkeypatch.setattr(DetectorTeacher, "__call__", lambda *both: calls.append(1) or call(*both))
    options = {"teacher": weights, "imgsz": 128, "batch": 2}

    whole = train_tiny(shapes, tmp_path / "whole", **options)
    with pytest.raises(KeyboardInterrupt):
        train_tiny(shapes, tmp_path / "streamed", pool_gb=0.0011, on_epoch=stop_after(1), **options)
    assert_same_run(onelook.train(resume=tmp_path / "streamed"), whole)
    assert len(calls) == 24


def test_unlabelled_images_reach_the_teacher_but_val_images_do_not(
    shapes, weights, tmp_path, capsys
):
    more = shutil.copytree(shapes / "images", tmp_path / "more")
    run = train_tiny(shapes, tmp_path / "run", teacher=weights, unlabelled=more, epochs=1)
    assert f"8 images in {more} are in the val or test split" in capsys.readouterr().err
    without = train_tiny(shapes, tmp_path / "without", teacher=weights, epochs=1)
    assert teacher_losses(run) != teacher_losses(without)

    with pytest.raises(InputError, match="need a teacher"):
        train_tiny(shapes, tmp_path / "alone", unlabelled=more)
    assert not (tmp_path / "alone").exists()


def test_two_processes_train_with_a_teacher(shapes, weights, tmp_path):
    options = {"teacher": weights, "unlabelled": shapes / "images/train", "device": "cpu,cpu"}
    first, second = teacher_losses(train_tiny(shapes, tmp_path, **options))
    assert second < first
