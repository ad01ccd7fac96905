"""Inputs past the stated limits, and jobs too large for the machine, under real caps."""

import struct
import subprocess
import sys
import zipfile
import zlib

import pytest
from helpers import FIXTURES, TINY, film, flags, picture, write

from onelook.io.images import read_image

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces these caps")
WEIGHTS = FIXTURES / "run-v1/best.safetensors"
MIB = 1 << 20
# The caps start once the libraries are loaded: what those take depends on the machine.
CAPPED = """
import importlib, resource, sys, time, psutil
from onelook.cli.main import main
memory, seconds, file_size, *arguments = sys.argv[1:]
importlib.import_module(f"onelook.cli.{arguments[0]}")
caps = {
    resource.RLIMIT_DATA: psutil.Process().memory_info().data + int(memory),
    resource.RLIMIT_CPU: round(time.process_time()) + int(seconds),
    resource.RLIMIT_FSIZE: int(file_size),
}
for kind, cap in caps.items():
    resource.setrlimit(kind, (cap, cap))
sys.exit(main(arguments))
"""


def refusal(*arguments, memory=300 * MIB, seconds=5, file_size=-1):
    command = [sys.executable, "-c", CAPPED, *map(str, (memory, seconds, file_size, *arguments))]
    result = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert result.returncode == 2 and "Traceback" not in result.stderr, result.stderr
    return result.stderr


def png_that_claims(side):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    return (
        b"\x89PNG\r\n\x1a\n"
        + header
        + chunk(b"IDAT", zlib.compress(bytes(MIB)))
        + chunk(b"IEND", b"")
    )


def laughs(first, step, levels=20):
    return first + "".join(step.format(this=level + 1, last=level) for level in range(levels))


DATA = {
    "pixels": ("a.png", lambda: png_that_claims(18_000), "limit"),
    "far more pixels": ("a.png", lambda: png_that_claims(200_000), "limit"),
    "boxes": ("a.txt", lambda: "0 0.5 0.5 0.1 0.1\n" * 1_000_000, "limit"),
    "label size": ("a.txt", lambda: bytes(65 * MIB), "limit"),
    "yaml size": ("data.yaml", lambda: "names: [" + "a, " * (2 * MIB) + "]", "limit"),
    "yaml nesting": ("data.yaml", lambda: "names: " + "[" * MIB, "limit"),
    "yaml aliases": (
        "data.yaml",
        lambda: laughs("a0: &a0 [x]\n", "a{this}: &a{this} [*a{last}, *a{last}, *a{last}]\n"),
        "limit",
    ),
    "class number": ("data.yaml", lambda: "train: .\nnames: {99999999: cat}", "class numbers"),
    "json nesting": ("labels.json", lambda: "[" * MIB, "labels.json"),
    "xml nesting": ("a.xml", lambda: "<annotation>" + "<a>" * (10 * MIB), "limit"),
    "xml entities": (
        "a.xml",
        lambda: (
            laughs(
                '<!DOCTYPE a [<!ENTITY e0 "x">', '<!ENTITY e{this} "&e{last};&e{last};&e{last};">'
            )
            + "]><annotation>&e20;</annotation>"
        ),
        "a.xml",
    ),
}


@pytest.mark.parametrize("case", DATA)
def test_a_data_set_past_a_limit(tmp_path, case):
    name, content, word = DATA[case]
    write(tmp_path / name, content())
    if name.endswith(".png"):
        write(tmp_path / "a.txt", "0 0.5 0.5 0.1 0.1")
    else:
        picture(tmp_path / "a.jpg")
    assert word in refusal("check", tmp_path)


def test_a_label_file_without_end(tmp_path):
    picture(tmp_path / "a.jpg").with_suffix(".txt").symlink_to("/dev/zero")
    assert "a.txt" in refusal("check", tmp_path)


PICKLES = {
    "a tuple deep enough to overflow the stack": b"}N" + b"\x85" * 3_000_000 + b"Ns",
    "a tuple that takes for ever to hash": b"}N" + b"q\x00h\x00\x86" * 80 + b"Ns",
    "a million classes": b"(" + b"ca\nb\n" * 1_000_000 + b"l",
    "a string of four gigabytes": b"X\xff\xff\xff\xff",
}


@pytest.mark.parametrize("case", PICKLES)
def test_a_pickle_that_asks_for_too_much(tmp_path, case):
    with zipfile.ZipFile(tmp_path / "a.pt", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a/data.pkl", b"\x80\x02" + PICKLES[case] + b".")
    assert "a.pt" in refusal("export", tmp_path / "a.pt")


def test_a_checkpoint_that_unpacks_past_the_limit(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.pt", "w") as archive:
        archive.writestr("a/data.pkl", b"\x80\x02N.")
        archive.writestr("a/data/0", b"")
        archive.getinfo("a/data/0").file_size = 5 << 30  # the directory is written on closing
    assert "limit" in refusal("export", tmp_path / "a.pt")


def test_a_batch_that_does_not_fit(shapes, tmp_path):
    options = flags({"imgsz": 1024, "batch": 24, "device": "cpu", "out": tmp_path})
    assert "Lower batch (24)" in refusal("train", shapes, *options, memory=1500 * MIB, seconds=60)


@pytest.mark.parametrize(
    ("job", "room"),
    [
        ("video", 10),
        *((job, 8000) for job in ("photo", "video", "val", "onnx", "openvino", "train")),
    ],
)
def test_a_disk_that_fills_up_leaves_no_half_file(shapes, tmp_path, job, room):
    photo, out = picture(tmp_path / "a.jpg", (800, 600)), tmp_path / "out"
    arguments = {
        "photo": ["predict", photo, "--model", WEIGHTS, "--out", out],
        "video": [
            "predict",
            film(tmp_path / "a.mp4", [read_image(photo)] * 40),
            "--model",
            WEIGHTS,
            "--out",
            out,
        ],
        "val": ["val", shapes, "--model", WEIGHTS, "--out", out],
        "onnx": ["export", WEIGHTS, "--out", out / "a.onnx"],
        "openvino": ["export", WEIGHTS, "--format", "openvino", "--out", out / "a"],
        "train": ["train", shapes, "--out", out, *flags(TINY)],
    }[job]
    message = refusal(*arguments, memory=1 << 40, seconds=100, file_size=room).splitlines()[-1]
    assert str(out) in message
    assert [path for path in out.rglob("*") if path.is_file() and path.stat().st_size >= room] == []
