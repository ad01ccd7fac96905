import cv2
import numpy as np
import pytest
from helpers import orientation, picture, write
from PIL import Image, ImageOps

from onelook import InputError
from onelook.io.images import from_pillow, read_for_size, read_header, read_image
from onelook.io.pixels import from_array

RAMP = np.linspace(0, 255, 40 * 60 * 3).round().astype(np.uint8).reshape(40, 60, 3)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".webp"])
@pytest.mark.parametrize("value", range(1, 9))
def test_every_orientation_is_read_upright(tmp_path, suffix, value):
    path = tmp_path / f"a{suffix}"
    Image.fromarray(RAMP).save(path, exif=orientation(value), lossless=True)
    stored = Image.fromarray(RAMP)
    stored.info["exif"] = orientation(value).tobytes()
    wanted = np.asarray(ImageOps.exif_transpose(stored))
    assert np.array_equal(read_image(path), wanted)
    assert read_header(path)[:2] == wanted.shape[1::-1]
    with Image.open(path) as opened:
        assert np.array_equal(from_pillow(opened), wanted)


@pytest.mark.parametrize("mode", ["RGBA", "CMYK", "P", "L", "LA", "1"])
def test_modes(tmp_path, mode):
    image = Image.fromarray(RAMP).convert(mode)
    image.save(tmp_path / "a.tif")
    assert np.array_equal(read_image(tmp_path / "a.tif"), np.asarray(image.convert("RGB")))


@pytest.mark.parametrize("white", [1023, 4095, 65535])
@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_deep_colour_and_grey(tmp_path, white, suffix):
    deep = (RAMP * (white / 255)).round().astype(np.uint16)
    cv2.imwrite(str(tmp_path / f"colour{suffix}"), deep[..., ::-1])
    cv2.imwrite(str(tmp_path / f"grey{suffix}"), deep[..., 0])
    assert np.array_equal(read_image(tmp_path / f"colour{suffix}"), RAMP)
    assert np.array_equal(read_image(tmp_path / f"grey{suffix}")[..., 2], RAMP[..., 0])


@pytest.mark.parametrize("value", range(1, 9))
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_a_jpeg_is_read_as_pillow_reads_it(tmp_path, mode, value):
    Image.fromarray(RAMP).convert(mode).save(tmp_path / "a.jpg", exif=orientation(value))
    with Image.open(tmp_path / "a.jpg") as opened:
        assert np.abs(read_image(tmp_path / "a.jpg") - from_pillow(opened).astype(int)).max() <= 2


def test_arrays_of_other_types():
    for array in (
        RAMP / 255,
        RAMP.astype(np.float32),
        RAMP.astype(np.int64),
        RAMP.astype(np.uint16) + 30_000,
    ):
        assert np.array_equal(from_array(array), RAMP)
    with pytest.raises(InputError, match="shape"):
        from_array(RAMP.transpose(2, 0, 1))


def test_transparent_pixels_are_white():
    pixels = np.array([[[9, 9, 9, 0], [9, 9, 9, 255]]], np.uint8)
    assert from_array(pixels).tolist() == [[[255] * 3, [9] * 3]]


def test_a_large_jpeg_is_decoded_small_and_keeps_its_size(tmp_path):
    pixels, header = read_for_size(
        picture(tmp_path / "a.jpg", (2000, 1000), exif=orientation(6)), 320
    )
    assert (pixels.shape, header[:2]) == ((500, 250, 3), (1000, 2000))


def test_bad_files_are_named(tmp_path):
    whole = picture(tmp_path / "whole.jpg", (600, 600)).read_bytes()
    for name, content in {
        "cut.jpg": whole[:2000],
        "empty.png": b"",
        "vector.jpg": b"%!PS-Adobe-3.0 EPSF-3.0",
    }.items():
        with pytest.raises(InputError, match=name):
            read_image(write(tmp_path / name, content))


def test_too_many_pixels_are_refused_before_decoding(tmp_path):
    with pytest.raises(InputError, match="limit"):
        read_image(write(tmp_path / "huge.ppm", b"P6 50000 50000 255 "))


def test_pillows_own_pixel_limit_neither_applies_nor_changes(tmp_path):
    before = Image.MAX_IMAGE_PIXELS
    assert read_header(write(tmp_path / "phone.ppm", b"P6 16320 12240 255 "))[:2] == (16320, 12240)
    assert before == Image.MAX_IMAGE_PIXELS
