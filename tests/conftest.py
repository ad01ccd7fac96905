import os
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

import onelook
from onelook.datasets.shapes import write_shapes

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["ONELOOK_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def shared():
    folder = Path(os.environ.get("ONELOOK_SHARED", Path(__file__).parents[2] / "shared")).absolute()
    if not (folder / "reference").is_dir():
        pytest.skip(
            f"needs the reference files and data sets; set ONELOOK_SHARED (looked in {folder})"
        )
    return folder


@pytest.fixture(scope="session")
def checkpoint(shared):
    return shared / "reference/bccd-n.pt"


@pytest.fixture(scope="session")
def photo(shared):
    return shared / "datasets/bccd/JPEGImages/BloodImage_00007.jpg"


@pytest.fixture(scope="session")
def detector(checkpoint):
    return onelook.Detector(checkpoint, device="cpu")


@pytest.fixture(scope="session")
def bccd(shared):
    return onelook.load_dataset(shared / "datasets/bccd")


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    return write_shapes(tmp_path_factory.mktemp("data") / "shapes", train=24, val=8, size=96)
