"""Draw the figures of how-yolov8-works.md, with onelook's own augmentation, assigner and network.

python docs/figures/make.py
"""

import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

import onelook
from onelook.datasets.shapes import write_shapes
from onelook.io.images import read_image
from onelook.models.spec import SCALES, ModelSpec
from onelook.structures.drawing import class_colour
from onelook.training.data import TrainingData, make_loader
from onelook.training.distributed import World
from onelook.training.settings import TrainSettings

HERE = Path(__file__).parent
MODEL = onelook.load_model(HERE.parents[1] / "tests/fixtures/shapes.safetensors")
IMGSZ = MODEL.spec.imgsz
FONT = ImageFont.load_default(16)
INK = (31, 41, 55)
BLUE = (37, 99, 235)
ORANGE = (234, 88, 12)


def enlarged(pixels: np.ndarray, zoom: int) -> tuple[Image.Image, ImageDraw.ImageDraw]:
    image = Image.fromarray(pixels).resize((IMGSZ * zoom, IMGSZ * zoom), Image.BICUBIC)
    return image, ImageDraw.Draw(image)


def save_row(name: str, panels: dict[str, Image.Image]) -> None:
    """Put panels side by side, each under its title."""
    width = sum(panel.width + 12 for panel in panels.values()) - 12
    row = Image.new("RGB", (width, max(panel.height for panel in panels.values()) + 28), "white")
    left = 0
    for title, panel in panels.items():
        ImageDraw.Draw(row).text((left, 3), title, INK, FONT)
        row.paste(panel, (left, 28))
        left += panel.width + 12
    row.save(HERE / name, quality=88)


def draw_mosaics(dataset: onelook.Dataset) -> None:
    panels = {}
    for title, options in {
        "no mosaic": {"mosaic": 0},
        "mosaic, as published": {},
        "mosaic, with focus": {"focus": 1},
    }.items():
        settings = TrainSettings(batch=1, pool_gb=1, seed=3, **options)
        loader = make_loader(
            TrainingData(dataset), MODEL.spec, settings, World(torch.device("cpu"))
        )
        images, labels = loader.preview(settings, count=1)
        panels[title], pen = enlarged(images[0], zoom=2)
        for box, class_id in zip(labels.xyxy, labels.class_ids, strict=True):
            pen.rectangle((2 * box).tolist(), outline=class_colour(class_id), width=2)
    save_row("mosaic.jpg", panels)


@torch.no_grad()
def draw_assignment_and_distributions(sample: onelook.Sample) -> None:
    pixels = read_image(sample.path)
    output = MODEL(torch.from_numpy(pixels).permute(2, 0, 1)[None] / 255)
    targets = onelook.Targets.from_lists(
        [torch.from_numpy(sample.xyxy)], [torch.from_numpy(sample.class_ids)]
    )
    assigner = onelook.DetectionLoss(MODEL.spec).assigner
    assignment = assigner(output.scores(), output.boxes(), output.anchors, targets)
    target_scores = assignment.target_scores[0].amax(dim=1)
    points, strides = output.anchors

    panels = {}
    for level, stride in enumerate(MODEL.spec.strides, start=3):
        panels[f"P{level}, stride {stride}"], pen = enlarged(pixels // 2, zoom=2)
        for box in sample.xyxy:
            pen.rectangle((2 * box).tolist(), outline="white")
        on_level = strides[:, 0] == stride
        for point, score in zip(points[on_level], target_scores[on_level].tolist(), strict=True):
            pen.circle((2 * point).tolist(), 1 + 6 * score, "yellow" if score else "grey")
    save_row("assignment.jpg", panels)

    row = assignment.weight.argmax()
    anchor = assignment.anchor_index[row]
    x, y = points[anchor].tolist()
    x1, y1, x2, y2 = targets.xyxy[assignment.gt_index[row]].tolist()
    stride = int(strides[anchor])
    picture, pen = enlarged(pixels // 2, zoom=2)
    pen.rectangle([2 * x1, 2 * y1, 2 * x2, 2 * y2], outline="white")
    pen.line([2 * x1, 2 * y, 2 * x2, 2 * y], "yellow", 2)
    pen.line([2 * x, 2 * y1, 2 * x, 2 * y2], "yellow", 2)
    pen.circle((2 * x, 2 * y), 6, "yellow")
    distances = {"left": x - x1, "top": y - y1, "right": x2 - x, "bottom": y2 - y}
    probabilities = output.box_logits[0, anchor].view(4, -1).softmax(dim=1).tolist()
    chart = bar_charts(probabilities, {side: px / stride for side, px in distances.items()})
    title = "predicted distribution (blue) and true distance (orange), in strides"
    save_row("dfl.jpg", {f"one anchor, at stride {stride}": picture, title: chart})


def bar_charts(probabilities: list[list[float]], distances: dict[str, float]) -> Image.Image:
    chart = Image.new("RGB", (4 * IMGSZ + 12, 2 * IMGSZ), "white")
    pen = ImageDraw.Draw(chart)
    for row, (side, distance) in enumerate(distances.items()):
        base = 72 * (row + 1)
        pen.text((0, base - 22), side, INK, FONT)
        for number, probability in enumerate(probabilities[row]):
            centre = 85 + 36 * number
            pen.rectangle([centre - 15, base - 64 * probability, centre + 15, base], BLUE)
            if row == 3:
                pen.text((centre, base + 8), str(number), INK, FONT, anchor="mt")
        pen.line([85 + 36 * distance, base - 62, 85 + 36 * distance, base + 3], ORANGE, 3)
    return chart


def draw_network() -> None:
    """Write an SVG of YOLOv8n at 640 px, with the channels that its spec gives."""
    spec = ModelSpec.scaled(SCALES["n"], ["class"] * 80)
    parts = []

    def text(x: float, y: float, words: str, style: str = "") -> None:
        parts.append(f'<text x="{x}" y="{y}" {style}>{words}</text>')

    def block(x: int, y: int, name: str, detail: str, colour: str) -> None:
        parts.append(f'<rect x="{x - 75}" y="{y - 22}" width="150" height="44" fill="{colour}"/>')
        text(x, y - 4, name)
        text(x, y + 14, detail, 'class="detail"')

    def arrow(x1: int, y1: int, x2: int, y2: int, label: str = "") -> None:
        parts.append(f'<path d="M{x1} {y1}L{x2} {y2}" marker-end="url(#tip)"/>')
        if label:
            text(x1 + 8, (y1 + y2) / 2 + 4, label, 'class="detail" style="text-anchor:start"')

    backbone, top_down, bottom_up, head = 95, 305, 515, 725
    rows = [130, 205, 280, 375, 470]
    shapes = [f"{c} × {320 >> n} × {320 >> n}" for n, c in enumerate(spec.channels)]
    for x, title in ((backbone, "backbone"), (410, "neck"), (head, "head")):
        text(x, 20, title, 'font-weight="bold"')
    block(backbone, 58, "image", "3 × 640 × 640", "#f3f4f6")
    stages = ["Conv", *["Conv, C2f"] * 3, "Conv, C2f, SPPF"]
    for above, y, name, shape in zip([58, *rows], rows, stages, shapes, strict=False):
        arrow(backbone, above + 22, backbone, y - 24)
        block(backbone, y, name, shape, "#dbeafe")

    p3, p4, p5 = rows[2:]
    for y, shape, above in ((p4, shapes[3], p5), (p3, shapes[2], p4)):
        block(top_down, y, "concat, C2f", shape, "#dcfce7")
        arrow(backbone + 75, y, top_down - 77, y)
        arrow(top_down, above - 22 * (above == p4), top_down, y + 24, "upsample")
    for y, shape, above in ((p4, shapes[3], p3), (p5, shapes[4], p4)):
        block(bottom_up, y, "concat, C2f", shape, "#dcfce7")
        arrow(bottom_up, above + 22 * (above == p4), bottom_up, y - 24, "Conv, stride 2")
        arrow(bottom_up + 75, y, head - 77, y)
    arrow(top_down + 75, p4, bottom_up - 77, p4)
    arrow(backbone + 75, p5, bottom_up - 77, p5)
    arrow(top_down + 75, p3, head - 77, p3)
    for level, (y, stride) in enumerate(zip(rows[2:], spec.strides, strict=True), start=3):
        side = 640 // stride
        block(head, y, f"P{level}: box, class", f"(64 + C) × {side} × {side}", "#ffedd5")

    style = (
        "text{font:14px sans-serif;text-anchor:middle;fill:#1f2937}"
        "text[font-weight]{font-weight:bold}.detail{font-size:12px;fill:#4b5563}"
        "rect{stroke:#9ca3af;rx:6px}path{stroke:#4b5563;stroke-width:1.5}"
    )
    (HERE / "network.svg").write_text(
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 820 510" style="background:white">\n'
        f"<style>{style}</style>\n"
        '<marker id="tip" viewBox="0 0 8 8" refX="7" refY="4" markerWidth="6" markerHeight="6" '
        'orient="auto"><polygon points="0,0 8,4 0,8" fill="#4b5563"/></marker>\n'
        + "\n".join(parts)
        + "\n</svg>\n",
        encoding="utf-8",
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        shapes = onelook.load_dataset(write_shapes(Path(folder), train=16, val=4, size=IMGSZ))
        draw_mosaics(shapes)
        draw_assignment_and_distributions(shapes.split("val")[0])
    draw_network()
