"""Sizes past which an input is refused, so that a bad file cannot exhaust memory."""

from onelook.errors import require

MIB = 1 << 20

IMAGE_PIXELS = 300_000_000  # phones take 200 megapixels
IMGSZ = 16_384
BOXES_PER_IMAGE = 20_000  # the memory of a training step grows with this
CLASSES = 100_000
LABEL_FILE_BYTES = 64 * MIB  # the labels of one image, or a list of images
TABLE_BYTES = 1024 * MIB  # the labels of many images, as CSV or XML
JSON_BYTES = 4096 * MIB
YAML_BYTES = 4 * MIB
YAML_VALUES = 1_000_000  # with every alias written out
NESTING = 32  # levels of YAML or XML
CHECKPOINT_BYTES = 4096 * MIB  # unpacked
PICKLE_BYTES = 16 * MIB  # the part of a checkpoint that is not tensors


def check_imgsz(imgsz: int) -> None:
    require(
        isinstance(imgsz, int) and 32 <= imgsz <= IMGSZ,
        f"imgsz must be a whole number from 32 to {IMGSZ}, not {imgsz!r}.",
    )
