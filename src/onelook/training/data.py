"""Setting up the loader: the images that a run learns from, and a teacher's features for them."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from rich.console import Console
from rich.progress import track

from onelook.augment.labels import LabelTable
from onelook.augment.render import render_images
from onelook.augment.render_cpu import render_images_on_cpu
from onelook.backends.devices import training_dtype
from onelook.console import note
from onelook.datasets.dataset import Dataset, Sample
from onelook.datasets.duplicates import have_near_duplicates
from onelook.errors import InputError, require
from onelook.io.images import is_image, read_header
from onelook.io.reading import walk_files
from onelook.models.spec import ModelSpec
from onelook.tasks import task_of
from onelook.training.distributed import World
from onelook.training.features import FeatureCache, TeacherFeatures, fit_projection
from onelook.training.loader import Loader, Renderer, Sampler
from onelook.training.pool import ImagePool
from onelook.training.settings import TrainSettings
from onelook.training.sizes import SizeSchedule
from onelook.training.teacher import Teacher


class TrainingData(NamedTuple):
    dataset: Dataset
    teacher: Teacher | None = None
    unlabelled: Sequence[Sample] = ()


def load_unlabelled(folder: Path, dataset: Dataset) -> list[Sample]:
    """List the images under a folder, without those that the model will be measured on."""
    require(folder.is_dir(), f"{folder}: there is no such folder of unlabelled images.")
    paths = [path for path in walk_files(folder) if is_image(path)]
    measured = [*dataset.split("val"), *dataset.splits.get("test", [])]
    is_measured = have_near_duplicates(paths, [sample.path for sample in measured])
    if any(is_measured):
        note(
            f"{sum(is_measured)} images in {folder} are in the val or test split, and are not used."
        )

    no_boxes = np.zeros((0, 4), np.float32)
    no_classes = np.zeros(0, np.int64)
    samples = []
    for path, is_left_out in zip(paths, is_measured, strict=True):
        if is_left_out:
            continue
        try:
            header = read_header(path)
        except InputError as error:
            note(f"{error} Training goes on without it.")
            continue
        samples.append(Sample(path, header.width, header.height, no_boxes, no_classes))
    require(samples, f"{folder}: there are no images to use in this folder.")
    return samples


def make_loader(
    data: TrainingData, spec: ModelSpec, settings: TrainSettings, world: World
) -> Loader:
    """Build the loader of one process, which holds its own share of the images."""
    assert settings.batch and settings.pool_gb, "the recipe fills these in"
    labelled = data.dataset.split("train")
    steps = math.ceil(len(labelled) / settings.batch)
    batch_size = settings.batch // world.size
    groups = [labelled, data.unlabelled] if data.unlabelled else [labelled]
    all_samples = [*labelled, *data.unlabelled]

    features = None
    if data.teacher:
        cache = FeatureCache(
            data.teacher, settings.teacher_imgsz or data.teacher.imgsz or spec.imgsz
        )
        _run_teacher(cache, all_samples[world.rank :: world.size], world)
        paths = [sample.path for sample in all_samples]
        features = TeacherFeatures(cache, world.from_main(lambda: fit_projection(cache, paths)))

    task = task_of(spec)
    samplers = []
    for number, samples in enumerate(groups):
        share = samples[world.rank :: world.size] or samples
        pool = ImagePool(
            share,
            imgsz=spec.imgsz,
            batch_size=batch_size,
            budget_bytes=settings.pool_gb * 1e9 / len(groups),
            device=world.device,
            threads=world.threads,
            sharpen=settings.sharpen,
            teacher=features,
        )
        if samples is labelled:
            share = [task.for_training(sample) for sample in share]
            table = LabelTable(share, spec.imgsz, settings.balance, task.flip_idx, task.min_visible)
        else:
            table = LabelTable(share, spec.imgsz)
        seed = (settings.seed, world.rank + number * world.size)
        samplers.append(Sampler(pool, table, batch_size, steps, seed))

    sizes = SizeSchedule(
        imgsz=spec.imgsz,
        min_imgsz=settings.min_imgsz or spec.imgsz,
        growth_epochs=settings.growth_epochs,
        stride=spec.max_stride,
        steps=steps,
        seed=settings.seed,
    )
    # Ranks must capture and replay their CUDA graphs at the same steps, so their shapes must agree.
    agree_on_count = world.largest if settings.cuda_graph else int
    render = _renderer(settings, world.device)
    return Loader(samplers, task, spec, sizes, settings.seed, render, agree_on_count)


def _renderer(settings: TrainSettings, device: torch.device) -> Renderer:
    if settings.triton:
        from onelook.augment.render_triton import render_images_in_triton

        dtype = training_dtype(device) if settings.amp else torch.float32
        return partial(render_images_in_triton, dtype=dtype)
    return render_images_on_cpu if device.type == "cpu" else render_images


def _run_teacher(cache: FeatureCache, samples: Sequence[Sample], world: World) -> None:
    """Fill the cache before the first step, where the teacher has every core to itself."""
    console = Console(stderr=True)
    if world.is_main:
        note("Running the teacher on the images that it has not seen yet.")
    is_shown = world.is_main and console.is_interactive
    paths = [sample.path for sample in samples]
    cache.fill(track(paths, "teacher", console=console, transient=True, disable=not is_shown))
