"""The one exception that users are meant to see."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# PyTorch on a CPU, OpenCV and the runtimes have no exception type for it, only these words.
OUT_OF_MEMORY_SIGNS = (
    "DefaultCPUAllocator",
    "out of memory",
    "Insufficient memory",
    "Failed to allocate",
    "bad_alloc",
    "bad allocation",
)
SMALL_INSTALL = "onelook-runtime"
FULL_INSTALL_ONLY = ("torch", "safetensors", "filelock", "psutil", "huggingface_hub")


class InputError(Exception):
    """A mistake in a file or an option. The message names the place, the cause and the remedy."""


def place(path: Path | str, line: int | None = None) -> str:
    """Name a file, and a line in it, for the start of a message."""
    return f"{path}, line {line}" if line else str(path)


def require(condition: object, message: str) -> None:
    """Raise an `InputError` unless the condition holds."""
    if not condition:
        raise InputError(message)


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Wrap the import of an optional library, so that its absence says how to install it."""
    try:
        yield
    except ModuleNotFoundError as error:
        remedy = f'Run: pip install "{_distribution()}[{extra}]"'
        raise InputError(f"{purpose} needs the package {error.name}. {remedy}") from error


@contextmanager
def needs_full_install(purpose: str) -> Iterator[None]:
    """Wrap imports that lead to PyTorch, or to something else that the small install lacks."""
    try:
        yield
    except ModuleNotFoundError as error:
        if str(error.name).partition(".")[0] not in FULL_INSTALL_ONLY:
            raise
        raise InputError(
            f"{purpose} needs the full install, with PyTorch. The small one runs only exports. "
            f"In a clone, run: pip uninstall {SMALL_INSTALL} && pip install ."
        ) from error


def _distribution() -> str:
    from importlib.metadata import distributions

    return next((SMALL_INSTALL for _ in distributions(name=SMALL_INSTALL)), "onelook")


def is_out_of_memory(error: BaseException) -> bool:
    """Tell whether an exception from any library means that memory has run out."""
    if isinstance(error, MemoryError):
        return True
    return any(sign in str(error) for sign in OUT_OF_MEMORY_SIGNS)
