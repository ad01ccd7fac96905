"""The one exception that users are meant to see."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class InputError(Exception):
    """A mistake in a file or an option. The message names the place, the cause and the remedy."""


def place(path: Path | str, line: int | None = None) -> str:
    return f"{path}, line {line}" if line else str(path)


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Wraps the import of an optional library, so that its absence names the command that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f'{purpose} needs the package {error.name}. Run: pip install "onelook[{extra}]"'
        ) from error


def is_out_of_memory(error: BaseException) -> bool:
    """PyTorch on a CPU, OpenCV and the engines have no exception for it, only these words."""
    signs = (
        "DefaultCPUAllocator",
        "out of memory",
        "Insufficient memory",
        "Failed to allocate",
        "bad_alloc",
        "bad allocation",
    )
    return isinstance(error, MemoryError) or any(sign in str(error) for sign in signs)
