"""The `onelook` command: run one subcommand, and turn failures into a message and a status."""

import errno
import gc
import io
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from importlib import import_module
from types import FrameType
from typing import Any, TextIO, cast

from onelook.cli.parser import make_parser
from onelook.console import note
from onelook.errors import InputError, is_out_of_memory, needs_full_install

# Exit statuses. A shell reports a signal as 128 plus its number.
FAILED = 2
INTERRUPTED = 130
PIPE_CLOSED = 141

STOP_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


def program() -> int:
    """Run `main` in a process of its own.

    Importing PyTorch or reading labels makes millions of lasting objects. By default the garbage
    collector would go through them again and again, and once more at the exit.
    """
    gc.set_threshold(200_000)
    status = main()
    gc.freeze()
    return status


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line, and return the exit status."""
    _prepare_standard_streams()
    try:
        with _signals_as_ctrl_c():
            options = vars(make_parser().parse_args(arguments))
            name = options.pop("command")
            with needs_full_install(f"`onelook {name}`"):
                command = import_module(f"onelook.cli.{name}")
            status = command.run(**options)
            sys.stdout.flush()
            return status or 0
    except KeyboardInterrupt:
        with outliving_readers():  # the terminal may be gone
            return INTERRUPTED
    except Exception as error:
        if _reader_has_left(error):  # it has seen enough, as `head` does
            _discard_output(sys.stdout)
            _discard_output(sys.stderr)
            return PIPE_CLOSED
        message = _describe(error)
        if message is None:
            raise
        with outliving_readers():
            note(f"onelook: {message}")
        return FAILED


@contextmanager
def outliving_readers() -> Iterator[None]:
    """Keep working when nobody reads standard output or error any more, as after `| head`."""
    output = cast(TextIO, _ForgivingStream(sys.stdout))
    errors = cast(TextIO, _ForgivingStream(sys.stderr))
    with redirect_stdout(output), redirect_stderr(errors):
        try:
            yield
        finally:
            output.flush()
            errors.flush()


class _ForgivingStream:
    """A text stream that discards what it is given once its reader has left."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._forgiving():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._forgiving():
            self._stream.flush()

    @contextmanager
    def _forgiving(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            terminal_is_closed = error.errno == errno.EIO
            if not (terminal_is_closed or _reader_has_left(error)):
                raise
            _discard_output(self._stream)


def _prepare_standard_streams() -> None:
    # After `>&-`, the next file to be opened would become standard output. This fills such gaps.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "w", errors="replace"))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):  # a class name must not crash a narrow console
        sys.stdout.reconfigure(errors="backslashreplace")


@contextmanager
def _signals_as_ctrl_c() -> Iterator[None]:
    """Stop as tidily on `kill` or a closed terminal as on Ctrl-C. `nohup` keeps its effect."""
    handled = [number for number in STOP_SIGNALS if signal.getsignal(number) != signal.SIG_IGN]

    def stop(_number: int, _frame: FrameType | None) -> None:
        for number in handled:  # a repeat must not cut short the finishing of files
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    previous = {number: signal.signal(number, stop) for number in handled}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _reader_has_left(error: Exception) -> bool:
    """Recognise a write to a closed pipe, which Windows calls an invalid argument."""
    if os.name == "nt" and isinstance(error, OSError) and error.errno == errno.EINVAL:
        return error.filename is None
    return isinstance(error, BrokenPipeError)


def _discard_output(stream: TextIO) -> None:
    """Send a stream to the null device, so that the flush at the exit does not fail again."""
    null = os.open(os.devnull, os.O_WRONLY)
    os.dup2(null, stream.fileno())
    os.close(null)


def _describe(error: Exception) -> str | None:
    """Explain a failure that the user can mend. None means that it is a bug."""
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, OSError):
        return f"{error.filename or 'cannot read or write a file'}: {error.strerror or error}."
    if isinstance(error, ImportError) and error.name == "cv2":
        return (
            f"OpenCV does not load ({error}). Its desktop build needs a screen's libraries. "
            "Run: pip install --force-reinstall --no-deps opencv-python-headless"
        )
    if is_out_of_memory(error):
        return "there is not enough memory. Lower imgsz or batch, or use --tile for large images."
    return None
