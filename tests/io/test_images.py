import cv2
import numpy as np
import pillow_heif
import pytest
from helpers import orientation, picture, write
from PIL import Image, ImageOps, TiffImagePlugin

from onelook import InputError
from onelook.io.images import from_pillow, read_for_size, read_header, read_image, read_pages
from onelook.io.pixels import from_array

RAMP = np.linspace(0, 255, 40 * 60 * 3).round().astype(np.uint8).reshape(40, 60, 3)
PAGE_LEVELS = [0, 102, 204]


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


def test_the_callers_pixel_limit_holds_between_pages(tmp_path, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    limits = [Image.MAX_IMAGE_PIXELS for _ in read_pages(save_pages(tmp_path / "a.tif"))]
    assert limits == [100] * 3


@pytest.mark.parametrize(
    ("image", "hot"),
    [
        ((RAMP * 3.9).astype(np.uint16), 4095),
        ((RAMP * 16.0).astype(np.uint16), 65535),
        (RAMP.astype(np.uint16) + 8000, 16383),  # a thermal camera
        (RAMP.astype(np.uint16) + 8000, 0),
        (RAMP / 255, 1.01),
        (RAMP / 255, 1e6),
        (RAMP / 255, -9999),
        (RAMP / 127.5 - 1, 50),
    ],
)
def test_hot_and_dead_pixels_do_not_change_the_scale(image, hot):
    is_hot = np.zeros(image.shape[:2], bool)
    is_hot[10:30:7, ::9] = True
    is_hot[33, :3] = True
    spoiled = image.copy()
    spoiled[is_hot] = hot
    assert np.array_equal(from_array(spoiled)[~is_hot], from_array(image)[~is_hot])


@pytest.mark.parametrize("white", [1, 255])
def test_floats_that_overshoot_are_clipped(white):
    sharpened = RAMP / 255 * 1.1 - 0.03
    wanted = (sharpened.clip(0, 1) * 255).round()
    assert np.abs(from_array(sharpened * white) - wanted).max() <= 1


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
def test_bytes_are_read_like_their_file(tmp_path, suffix):
    path = picture(tmp_path / f"a{suffix}", exif=orientation(6))
    assert np.array_equal(read_image(path.read_bytes()), read_image(path))
    with pytest.raises(InputError, match="bytes"):
        read_image(b"<html>")


def save_pages(path, **options):
    first, *others = (Image.new("RGB", (64, 32), (level,) * 3) for level in PAGE_LEVELS)
    first.save(path, save_all=True, append_images=others, **options)
    return path


@pytest.mark.parametrize("suffix", [".tif", ".gif", ".png", ".webp"])
def test_every_page_can_be_read(tmp_path, suffix):
    path = save_pages(tmp_path / f"a{suffix}", lossless=True)
    assert read_header(path).pages == 3
    assert [read_image(path, page)[0, 0, 0] for page in range(3)] == PAGE_LEVELS
    assert [pixels[0, 0, 0] for pixels, _ in read_pages(path)] == PAGE_LEVELS
    with pytest.raises(InputError, match="no page 3"):
        read_image(path, 3)


def test_pages_of_deep_colour(tmp_path):
    pages = [RAMP, 255 - RAMP]
    cv2.imwritemulti(str(tmp_path / "a.tif"), [page[..., ::-1] * np.uint16(257) for page in pages])
    assert np.array_equal([pixels for pixels, _ in read_pages(tmp_path / "a.tif")], pages)


def test_previews_and_reduced_copies_are_not_pages(tmp_path):
    assert read_header(save_pages(tmp_path / "a.mpo")).pages == 1
    with TiffImagePlugin.AppendingTiffWriter(tmp_path / "a.tif", new=True) as file:
        for level, side, subfile_type in ((10, 64, 0), (20, 32, 1), (30, 48, 0)):
            Image.new("L", (side, side), level).save(file, "TIFF", tiffinfo={254: subfile_type})
            file.newFrame()
    pages = [(pixels[0, 0, 0], header.size) for pixels, header in read_pages(tmp_path / "a.tif")]
    assert pages == [(10, (64, 64)), (30, (48, 48))]


@pytest.mark.parametrize("value", [1, 2, 3, 6, 8])
def test_heic_is_turned_once(tmp_path, value):
    stored = Image.fromarray(RAMP).resize((128, 64))
    stored.info["exif"] = orientation(value).tobytes()
    wanted = np.asarray(ImageOps.exif_transpose(stored), int)
    heif = pillow_heif.from_bytes("RGB", stored.size, stored.tobytes())
    heif.save(tmp_path / "a.HEIC", exif=stored.info["exif"], thumbnails=[32], quality=90)
    pixels, header = read_for_size(tmp_path / "a.HEIC", None)
    assert (header.height, header.width, header.pages) == (*wanted.shape[:2], 1)
    assert np.abs(pixels - wanted).mean() < 2
    assert np.array_equal(read_image((tmp_path / "a.HEIC").read_bytes()), pixels)
    with pytest.raises(InputError, match=r"cut\.heic"):
        read_image(write(tmp_path / "cut.heic", (tmp_path / "a.HEIC").read_bytes()[:700]))
