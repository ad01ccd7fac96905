"""Tensors and a versioned JSON description in one safetensors file.

Weights and the state for resuming are both stored this way.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import safetensors
import safetensors.torch
from torch import Tensor

from onelook.errors import InputError, require
from onelook.io.writing import write_atomically

FORMAT_VERSION = 2  # of weight files and run folders


class Stored(NamedTuple):
    description: dict[str, Any]  # with its "format_version"
    tensors: dict[str, Tensor]


def save_tensors(
    path: Path, kind: str, description: Mapping[str, object], tensors: Mapping[str, Tensor]
) -> None:
    """Write the file in one step. `kind` says what it is, and is the description's key."""
    # safetensors refuses tensors that share memory, as those of a model in training do.
    copies = {name: tensor.cpu().contiguous().clone() for name, tensor in tensors.items()}
    # One entry only: several come in a random order, and equal weights should be equal files.
    entries = {kind: json.dumps({"format_version": FORMAT_VERSION, **description})}
    write_atomically(path, safetensors.torch.save(copies, entries))


@contextmanager
def open_tensors(content: bytes, path: Path, kind: str, remedy: str) -> Iterator[Stored]:
    """Parse what `save_tensors` wrote. `path` is for messages.

    If the caller's block cannot make sense of the description, that is reported as damage too.
    """
    try:
        tensors = safetensors.torch.load(content)
        # The file starts with the length of its JSON header.
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        entries = header.get("__metadata__") or {}
        require(kind in entries, f"{path}: this file holds something else. {remedy}")
        description = json.loads(entries[kind])
        version = description["format_version"]
        require(
            version <= FORMAT_VERSION,
            f"{path}: a newer onelook wrote it (format {version}). Upgrade onelook.",
        )
        yield Stored(description, tensors)
    except (
        safetensors.SafetensorError,
        LookupError,
        TypeError,
        ValueError,
        RecursionError,
    ) as error:
        message = f"{path}: cannot read it ({error}). It is damaged or cut short. {remedy}"
        raise InputError(message) from error
