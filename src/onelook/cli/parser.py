"""The commands and their options. This imports only settings, so that `--help` answers at once."""

import argparse
from typing import Any, NoReturn

from onelook import __version__
from onelook.augment.settings import Augmentation
from onelook.errors import InputError
from onelook.export.settings import ExportSettings
from onelook.inference.settings import EngineSettings, FilterSettings
from onelook.losses.settings import LossSettings
from onelook.options import options_of
from onelook.training.settings import Optimisation, RunSettings, Shape

DATA = "a data set's folder, its data.yaml or its COCO JSON file"
MODEL = "a .safetensors, Ultralytics .pt or .onnx file, an OpenVINO folder, or yolov8n ... yolov8x"
OUTPUTS = ("drawn", "labels", "crops", "csv", "coco")


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def make_parser() -> Parser:
    parser = Parser(
        prog="onelook", description="YOLOv8 object detection. New here? Try: onelook demo"
    )
    parser.add_argument("--version", action="version", version=f"onelook {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        return commands.add_parser(
            name,
            help=purpose,
            description=purpose,
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
        )

    demo = command("demo", "Generate a small data set, train on it, evaluate and predict.")
    demo.add_argument("--out", metavar="DIR", help="where everything goes (default: runs/demo)")

    check = command("check", "Show what a data set holds, and what is wrong with it.")
    check.add_argument("data", metavar="DATA", help=DATA)
    check.add_argument(
        "--imgsz", type=int, metavar="N", help="the size that you mean to train at (default: 640)"
    )

    train = command("train", "Train a detector.")
    train.usage = "onelook train DATA [options]\n       onelook train --resume DIR [--epochs N]"
    train.add_argument("data", metavar="DATA", nargs="?", help=DATA)
    train.add_argument(
        "--out", metavar="DIR", help="the run folder (default: runs/train, runs/train2, ...)"
    )
    train.add_argument("--resume", metavar="DIR", help="go on with the run in this folder")
    train.add_argument(
        "--config",
        metavar="FILE",
        help="take settings from a YAML file, such as a run's config.yaml",
    )
    _add_settings(train, RunSettings)
    _add_settings(train.add_argument_group("network"), Shape)
    for title, group in (
        ("optimiser", Optimisation),
        ("augmentation", Augmentation),
        ("loss", LossSettings),
    ):
        _add_settings(
            train.add_argument_group(f"{title} (defaults come from the recipe)"),
            group,
            show_defaults=False,
        )

    val = command("val", "Measure a model's AP on a data set.")
    val.add_argument("data", metavar="DATA", help=DATA)
    val.add_argument("--model", metavar="M", required=True, help=MODEL)
    val.add_argument("--split", choices=("train", "val", "test", "all"), help="(default: val)")
    val.add_argument(
        "--out", metavar="DIR", help="write report.html, and the detections as COCO results, here"
    )
    _add_settings(val, EngineSettings)

    predict = command("predict", "Find objects in images, folders, videos and streams.")
    predict.add_argument(
        "sources", metavar="SOURCE", nargs="+", help="a file, a folder, a camera's number or a URL"
    )
    predict.add_argument("--model", metavar="M", required=True, help=MODEL)
    predict.add_argument("--out", metavar="DIR", help="save the results here")
    predict.add_argument(
        "--save", nargs="+", choices=OUTPUTS, help="what to save under --out (default: drawn)"
    )
    predict.add_argument("--classes", nargs="+", metavar="NAME", help="report only these classes")
    predict.add_argument(
        "--track", action="store_true", help="give each object an id that lasts from frame to frame"
    )
    _add_settings(predict, FilterSettings)
    _add_settings(predict, EngineSettings)

    export = command("export", "Write a model as ONNX or OpenVINO, and check the result.")
    export.add_argument(
        "model", metavar="M", help="a .safetensors or Ultralytics .pt file, or yolov8n ... yolov8x"
    )
    export.add_argument(
        "--out", metavar="PATH", help="the file or folder to write (default: beside the model)"
    )
    export.add_argument(
        "--int8", metavar="DATA", help="quantise to INT8, calibrated on this data set"
    )
    _add_settings(export, ExportSettings)

    for subparser in (check, val, predict):
        subparser.add_argument("--json", action="store_true", help="print JSON, and nothing else")
    return parser


def _add_settings(parser: Any, group: Any, show_defaults: bool = True) -> None:
    for setting in options_of(group):
        kind, choices = setting.type, setting.choices
        text = setting.help.replace("%", "%%")
        if show_defaults and setting.default is not None and setting.default is not False:
            text += f" (default: {setting.default})"
        flag = "--" + setting.name.replace("_", "-")
        if kind is bool:
            parser.add_argument(flag, action=argparse.BooleanOptionalAction, help=text)
        else:
            metavar = (
                None if choices else {int: "N", float: "X", str: setting.name[0].upper()}[kind]
            )
            parser.add_argument(flag, type=kind, choices=choices, metavar=metavar, help=text)
