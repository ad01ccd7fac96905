"""The `onelook` command: runs one subcommand, and turns failures into a message and an exit status."""

import errno
import gc
import io
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from onelook.cli.parser import make_parser
from onelook.console import note
from onelook.errors import InputError, is_out_of_memory


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(
            errors="backslashreplace"
        )  # a class name must not crash a narrow console
    before = signal.signal(
        signal.SIGTERM, signal.default_int_handler
    )  # stop as tidily as on Ctrl-C
    try:
        options = vars(make_parser().parse_args(arguments))
        status = import_module(f"onelook.cli.{options.pop('command')}").run(**options)
        sys.stdout.flush()
        return status or 0
    except InputError as error:
        note(f"onelook: {error}")
    except KeyboardInterrupt:
        return 130
    except OSError as error:
        # The reader has seen enough, as `head` does. Windows calls that an invalid argument.
        if isinstance(error, BrokenPipeError) or (os.name, error.errno, error.filename) == (
            "nt",
            errno.EINVAL,
            None,
        ):
            for stream in (
                sys.stdout,
                sys.stderr,
            ):  # else the interpreter fails again, flushing them on its way out
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
            return 141
        note(
            f"onelook: {error.filename or 'cannot read or write a file'}: {error.strerror or error}."
        )
    except ImportError as error:
        if error.name != "cv2":
            raise
        remedy = "pip install --force-reinstall --no-deps opencv-python-headless"
        note(
            f"onelook: OpenCV does not load ({error}). Its desktop build needs a screen's libraries. Run: {remedy}"
        )
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        note(
            "onelook: there is not enough memory. Lower imgsz or batch, or use --tile for large images."
        )
    finally:
        signal.signal(signal.SIGTERM, before)
    return 2


def program() -> int:
    """`main`, in a process of its own. Importing PyTorch or reading labels makes millions of lasting objects, which
    Python's collector would go through again and again, and once more at the exit.
    """
    gc.set_threshold(50_000)
    status = main()
    gc.freeze()
    return status
