"""Which frames of an image file are pages, and not previews, masks or reduced copies."""

from PIL import ImageFile

TIFF_SUBFILE_TYPE = 254
TIFF_REDUCED_OR_MASK = 0b101
TIFF_WIDTH = 256
TIFF_TILE_WIDTH = 322


def page_frames(image: ImageFile.ImageFile) -> list[int]:
    """List which of Pillow's frames are pages."""
    if image.format in ("JPEG", "MPO"):  # further frames are previews, depth maps or a second eye
        return [0]
    if image.format == "TIFF":
        return _tiff_page_frames(image) or [0]
    frames = range(getattr(image, "n_frames", 1))
    primary = image.tell()  # in HEIC it need not be the first
    return [primary, *(frame for frame in frames if frame != primary)]


def _tiff_page_frames(image: ImageFile.ImageFile) -> list[int]:
    """Leave out a TIFF's masks and reduced copies. Only tags are read: Pillow cannot open masks."""
    from PIL.TiffImagePlugin import ImageFileDirectory_v2

    file = image.fp
    assert file is not None
    file.seek(0)
    start = file.read(16)
    is_big_tiff = start[2] == 43
    tags = ImageFileDirectory_v2(start if is_big_tiff else start[:8])

    frames: list[int] = []
    offsets: set[int] = set()
    full_width = 0
    while tags.next and tags.next not in offsets:
        offsets.add(tags.next)
        file.seek(tags.next)
        tags.load(file)
        width = tags.get(TIFF_WIDTH, 0)
        is_flagged = tags.get(TIFF_SUBFILE_TYPE, 0) & TIFF_REDUCED_OR_MASK
        is_pyramid_level = TIFF_TILE_WIDTH in tags and width < full_width  # not always flagged
        if width and not is_flagged and not is_pyramid_level:
            frames.append(len(offsets) - 1)
            full_width = max(full_width, width)
    return frames
