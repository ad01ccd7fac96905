"""The commands and their options. This imports only settings, so that `--help` answers at once."""

import argparse
from typing import TYPE_CHECKING, NoReturn, get_args

from onelook import __version__
from onelook.augment.settings import AugmentSettings
from onelook.compression.settings import CompressSettings
from onelook.errors import InputError
from onelook.export.settings import ExportSettings
from onelook.inference.settings import EngineSettings, FilterSettings, TrackSettings
from onelook.losses.settings import LossSettings
from onelook.options import TaskName, options_of
from onelook.serving.settings import ServerSettings
from onelook.training.settings import (
    DataSettings,
    NetworkSettings,
    OptimizerSettings,
    RunSettings,
    TeacherSettings,
)

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

DATA_HELP = "a data set's folder, or the file that describes it, such as data.yaml"
MODEL_HELP = "a weight file, a run folder, an export, starter, or a name such as yolov8n-seg"
SOURCE_HELP = "a file, a folder, a camera's number or a URL"
STRIDE_HELP = "take every Nth frame of a video (default: 1)"
OVERWRITE_HELP = "replace what onelook saved there earlier under the same names"
JSON_HELP = "print JSON, and nothing else"


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def make_parser() -> Parser:
    """Build the parser. An option that is not given is absent from its result."""
    parser = Parser("onelook", description="YOLOv8 object detection. New here? Try: onelook demo")
    parser.add_argument("--version", action="version", version=f"onelook {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, purpose: str) -> Parser:
        return commands.add_parser(
            name,
            help=purpose,
            description=purpose,
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
        )

    _add_demo_options(
        command("demo", "Generate a small data set, train on it, evaluate and predict.")
    )
    _add_check_options(command("check", "Show what a data set holds, and what is wrong with it."))
    _add_train_options(command("train", "Train a detector."))
    _add_val_options(command("val", "Measure a model on a data set, or compare several."))
    _add_predict_options(command("predict", "Find objects in images, folders, videos and streams."))
    _add_label_options(command("label", "Pre-label photos or video frames, as a new data set."))
    _add_export_options(command("export", "Write a model in another format, and check the result."))
    _add_compress_options(command("compress", "Make a trained model smaller and faster."))
    _add_serve_options(command("serve", "Answer predictions over HTTP, with a page to try them."))
    return parser


def _add_demo_options(parser: Parser) -> None:
    parser.add_argument("--out", metavar="DIR", help="where everything goes (default: runs/demo)")
    parser.add_argument("--task", choices=get_args(TaskName), help="(default: detect)")


def _add_check_options(parser: Parser) -> None:
    add = parser.add_argument
    add("data", metavar="DATA", help=DATA_HELP)
    add("--imgsz", type=int, metavar="N", help="the size that you mean to train at (default: 640)")
    add("--model", metavar="M", help="also list the labels that this model doubts")
    add("--out", metavar="DIR", help="write pictures of those here")
    add("--overwrite", action="store_true", help=OVERWRITE_HELP)
    add("--json", action="store_true", help=JSON_HELP)


def _add_train_options(parser: Parser) -> None:
    parser.usage = (
        "onelook train DATA [DATA ...] [options]\n       onelook train --resume DIR [--epochs N]"
    )
    add = parser.add_argument
    add("data", metavar="DATA", nargs="*", help=f"{DATA_HELP}; several are joined")
    add("--out", metavar="DIR", help="the run folder (default: runs/train, runs/train2, ...)")
    add("--overwrite", action="store_true", help="replace an earlier run in that folder")
    add("--resume", metavar="DIR", help="go on with the run in this folder")
    add("--config", metavar="FILE", help="take settings from YAML, such as a run's config.yaml")
    _add_settings(parser, RunSettings)
    _add_settings(parser.add_argument_group("data"), DataSettings)
    _add_settings(parser.add_argument_group("network"), NetworkSettings)
    _add_settings(parser.add_argument_group("distillation"), TeacherSettings)
    for title, settings_class in (
        ("optimizer", OptimizerSettings),
        ("augmentation", AugmentSettings),
        ("loss", LossSettings),
    ):
        group = parser.add_argument_group(f"{title} (defaults come from the recipe)")
        _add_settings(group, settings_class, show_defaults=False)


def _add_val_options(parser: Parser) -> None:
    parser.usage = "onelook val DATA --model M [M ...] [options]"
    add = parser.add_argument
    add("data", metavar="DATA", nargs="?", help=DATA_HELP)
    add(
        "--model",
        dest="models",
        metavar="M",
        nargs="+",
        action="extend",
        required=True,
        help=MODEL_HELP,
    )
    add("--rename", nargs="+", metavar="OLD=NEW", help="rename or merge the data set's classes")
    add("--classes", nargs="+", metavar="NAME", help="evaluate only these classes")
    add("--split", choices=("train", "val", "test", "all"), help="(default: val)")
    add("--out", metavar="DIR", help="write report.html, and the detections as COCO results, here")
    add("--overwrite", action="store_true", help=OVERWRITE_HELP)
    _add_settings(parser, EngineSettings)
    add("--json", action="store_true", help=JSON_HELP)


def _add_predict_options(parser: Parser) -> None:
    outputs = ("drawn", "labels", "crops", "csv", "coco")
    add = parser.add_argument
    add("sources", metavar="SOURCE", nargs="+", help=SOURCE_HELP)
    add("--model", metavar="M", help=f"{MODEL_HELP} (default: starter)")
    add("--out", metavar="DIR", help="save the results here")
    add("--save", nargs="+", choices=outputs, help="what to save under --out (default: drawn)")
    add("--overwrite", action="store_true", help=OVERWRITE_HELP)
    add("--show", action="store_true", help="show the drawn results in a window")
    add("--stride", type=int, metavar="N", help=STRIDE_HELP)
    _add_detector_options(parser)
    add("--json", action="store_true", help=JSON_HELP)
    tracking = parser.add_argument_group("tracking")
    tracking.add_argument("--track", action="store_true", help="give each object a lasting id")
    _add_settings(tracking, TrackSettings)


def _add_label_options(parser: Parser) -> None:
    add = parser.add_argument
    add("sources", metavar="SOURCE", nargs="+", help=SOURCE_HELP)
    add("--model", metavar="M", help=f"{MODEL_HELP} (default: starter)")
    add("--out", metavar="DIR", required=True, help="a new folder for the data set")
    add("--format", choices=("yolo", "coco"), help="(default: yolo)")
    add("--stride", type=int, metavar="N", help=STRIDE_HELP)
    _add_detector_options(parser)


def _add_serve_options(parser: Parser) -> None:
    parser.add_argument("--model", metavar="M", help=f"{MODEL_HELP} (default: starter)")
    _add_settings(parser, ServerSettings)
    _add_detector_options(parser)


def _add_detector_options(parser: Parser) -> None:
    parser.add_argument("--classes", nargs="+", metavar="NAME", help="report only these classes")
    _add_settings(parser, FilterSettings)
    _add_settings(parser, EngineSettings)


def _add_export_options(parser: Parser) -> None:
    add = parser.add_argument
    add("model", metavar="M", help="a weight file, a run folder, starter, or yolov8n ... yolov8x")
    add("--out", metavar="PATH", help="the file or folder to write (default: beside the model)")
    add("--int8", metavar="DATA", help="quantise to INT8, calibrated on this data set")
    _add_settings(parser, ExportSettings)


def _add_compress_options(parser: Parser) -> None:
    add = parser.add_argument
    add("model", metavar="M", help="a weight file or a run folder")
    add("--data", metavar="DATA", required=True, help="the data set that it was trained on")
    add("--out", metavar="DIR", help="the run folder (default: runs/train, runs/train2, ...)")
    _add_settings(parser, CompressSettings)


def _add_settings(
    parser: argparse._ActionsContainer,
    settings_class: type["DataclassInstance"],
    show_defaults: bool = True,
) -> None:
    """Add a flag for each declared setting."""
    for option in options_of(settings_class):
        flag = "--" + option.name.replace("_", "-")
        help_text = option.help.replace("%", "%%")
        if show_defaults and option.default is not None and option.default is not False:
            help_text += f" (default: {option.default})"

        if option.type is bool:
            parser.add_argument(flag, action=argparse.BooleanOptionalAction, help=help_text)
        elif option.type is list:
            parser.add_argument(flag, nargs="+", metavar="NAME", help=help_text)
        elif option.choices:
            parser.add_argument(flag, choices=option.choices, help=help_text)
        else:
            metavar = {int: "N", float: "X", str: option.name[0].upper()}[option.type]
            parser.add_argument(flag, type=option.type, metavar=metavar, help=help_text)
