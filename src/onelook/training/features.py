"""A teacher's features for the training images.

A teacher is far slower than the student, so it sees each image once, without augmentation. Its
features stay in the user's cache folder, keyed by the image's contents.
"""

import io
import math
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from onelook.errors import InputError, require
from onelook.io import cache
from onelook.io.images import read_for_size
from onelook.io.reading import fingerprint
from onelook.losses.distillation import FEATURE_CHANNELS
from onelook.structures.letterbox import fitted_size, round_up
from onelook.training.teacher import Teacher

SUBFOLDER = "features"
MAX_CACHE_BYTES = 10 << 30
PCA_IMAGES = 256


class FeatureCache:
    """Runs a teacher at one size, on the images that it has not seen yet."""

    def __init__(self, teacher: Teacher, imgsz: int) -> None:
        self._teacher = teacher
        self._teacher_lock = threading.Lock()
        self._imgsz = round_up(imgsz, teacher.max_stride)
        self.cells = self._imgsz // teacher.cell  # along an image's long side

    def fill(self, images: Iterable[Path]) -> None:
        """Make sure that the cache has these images, and drop old features if it is too large."""
        started = time.time()
        for image in images:
            with suppress(InputError):  # the image pool reports an unreadable image
                self._entry(image)
        # Other processes of this run may have begun earlier, and file times are coarse.
        cache.evict(MAX_CACHE_BYTES, SUBFOLDER, spare_since=started - 3600)

    def read(self, image: Path) -> Tensor:
        """Return an image's features as they are stored: (rows, columns, channels) int8."""
        return torch.from_numpy(np.load(io.BytesIO(self._entry(image))))

    def _entry(self, image: Path) -> bytes:
        key = f"{self._teacher.key} {self._imgsz} {fingerprint(image)}"
        content = cache.load(key, SUBFOLDER)
        if content is None:
            content = self._compute(image)
            cache.write(key, content, SUBFOLDER)
        return content

    @torch.inference_mode()
    def _compute(self, image: Path) -> bytes:
        """Run the teacher. Only the direction of a cell's vector counts, so 8 bits hold it."""
        stride = self._teacher.max_stride
        pixels, header = read_for_size(image, self._imgsz)
        columns, rows = fitted_size(header.width, header.height, self._imgsz // stride)
        pixels = cv2.resize(pixels, (columns * stride, rows * stride), interpolation=cv2.INTER_AREA)
        with self._teacher_lock:
            features = self._teacher(torch.from_numpy(pixels).permute(2, 0, 1)[None] / 255)
        vectors = features[0].permute(1, 2, 0).float().cpu()
        vectors = F.normalize(vectors, p=torch.inf, dim=2)
        content = io.BytesIO()
        np.save(content, (vectors * 127).round().to(torch.int8).contiguous().numpy())
        return content.getvalue()


class Projection(NamedTuple):
    mean: Tensor  # (channels,)
    matrix: Tensor  # (channels, FEATURE_CHANNELS)


class TeacherFeatures(NamedTuple):
    """The cached features, reduced to their FEATURE_CHANNELS principal components."""

    source: FeatureCache
    projection: Projection

    @property
    def cells(self) -> int:
        return self.source.cells

    def project(self, stored: Tensor) -> Tensor:
        """Turn stored features into (rows, columns, FEATURE_CHANNELS), with vectors of length 1."""
        centred = F.normalize(stored.float(), dim=2) - self.projection.mean
        return F.normalize(centred @ self.projection.matrix, dim=2)


def fit_projection(source: FeatureCache, images: Sequence[Path]) -> Projection:
    """Fit a PCA to the features of evenly spaced images.

    A few components would dominate the loss, so each is scaled by its variance to the power -1/4.
    That is half way to whitening.
    """
    maps = []
    for image in images[:: math.ceil(len(images) / PCA_IMAGES)]:
        with suppress(InputError):  # the image pool reports it
            maps.append(F.normalize(source.read(image).float(), dim=2).flatten(0, 1))
    require(maps, f"{images[0]}: neither it nor the images after it can be read.")
    vectors = torch.cat(maps)
    mean = vectors.mean(dim=0)
    vectors -= mean
    covariance = (vectors.T @ vectors).double() / len(vectors)

    variances, components = torch.linalg.eigh(covariance)  # in rising order
    variances = variances[-FEATURE_CHANNELS:].clamp(min=1e-6 * float(variances[-1]) + 1e-12)
    components = components[:, -FEATURE_CHANNELS:]
    # A component's sign is arbitrary. Fixing it lets a run resume on another machine.
    largest = components.gather(0, components.abs().argmax(dim=0, keepdim=True))
    matrix = components * largest.sign() * variances**-0.25
    missing = FEATURE_CHANNELS - matrix.shape[1]  # a narrow teacher has fewer channels
    return Projection(mean, F.pad(matrix.float(), (0, missing)))
