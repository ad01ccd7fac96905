"""Sizes past which an input is refused. Each is far above real use, and stops a bad file from exhausting memory."""

MIB = 1 << 20

IMAGE_PIXELS = 300_000_000  # phones take 200 megapixels
IMGSZ = 16_384
BOXES_PER_IMAGE = 100_000
CLASSES = 100_000
LABEL_FILE_BYTES = 64 * MIB  # a YOLO text file, a list of images, or a VOC XML file
YAML_BYTES = 4 * MIB
YAML_VALUES = 1_000_000  # with every alias written out
NESTING = 32  # levels of YAML or XML
JSON_BYTES = 4096 * MIB
CHECKPOINT_BYTES = 4096 * MIB  # unpacked
PICKLE_BYTES = 16 * MIB  # the part of a checkpoint that is not tensors
