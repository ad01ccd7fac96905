import os
import signal
from pathlib import Path

if "PYTEST_XDIST_WORKER" in os.environ:  # the workers share the cores; PyTorch reads this on import
    os.environ["OMP_NUM_THREADS"] = "1"

import pytest
import torch
from helpers import FIXTURES
from hypothesis import HealthCheck, settings
from PIL import Image, ImageDraw

import onelook
from onelook.datasets.shapes import write_shapes

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

# A suite that is started in the background, or under nohup, ignores these. So would the commands
# that the tests stop with them.
signal.signal(signal.SIGINT, signal.default_int_handler)
if hasattr(signal, "SIGHUP"):
    signal.signal(signal.SIGHUP, signal.SIG_DFL)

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
def smear(shared):
    """A photo of what `checkpoint` detects."""
    return shared / "datasets/bccd/JPEGImages/BloodImage_00007.jpg"


@pytest.fixture(scope="session")
def weights():
    """A small model that finds circles, squares and triangles at imgsz 160."""
    return FIXTURES / "shapes.safetensors"


@pytest.fixture(scope="session")
def detector(weights):
    return onelook.Detector(weights, device="cpu")


@pytest.fixture(scope="session")
def photo(tmp_path_factory):
    """A 640x480 JPEG with two circles, two squares and a triangle."""
    image = Image.new("RGB", (640, 480), (40, 50, 60))
    pen = ImageDraw.Draw(image)
    pen.ellipse((30, 30, 190, 190), (255, 120, 90))
    pen.ellipse((470, 290, 610, 430), (110, 255, 140))
    pen.rectangle((250, 50, 370, 170), (120, 150, 255))
    pen.rectangle((60, 290, 200, 430), (255, 240, 100))
    pen.polygon([(330, 260), (420, 416), (240, 416)], (250, 130, 255))
    path = tmp_path_factory.mktemp("photo") / "photo.jpg"
    image.save(path, quality=95)
    return path


@pytest.fixture(scope="session")
def bccd(shared):
    return onelook.load_dataset(shared / "datasets/bccd")


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    return write_shapes(tmp_path_factory.mktemp("data") / "shapes", train=24, val=8, size=96)
