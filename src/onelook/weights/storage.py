"""Tensors and a versioned JSON description in one safetensors file: the form of weights and of the resume state."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from onelook.errors import InputError, require
from onelook.io.writing import write_atomically
from onelook.models.metadata import FORMAT_VERSION


def store(
    path: Path, kind: str, description: Mapping[str, Any], tensors: Mapping[str, Tensor]
) -> None:
    # safetensors refuses views that share memory, as training's do.
    copies = {name: tensor.cpu().contiguous().clone() for name, tensor in tensors.items()}
    # One entry, because safetensors writes several in a random order, and equal weights should be equal files.
    entries = {kind: json.dumps({"format_version": FORMAT_VERSION, **description})}
    write_atomically(path, safetensors.torch.save(copies, entries))


@contextmanager
def stored(path: Path, kind: str, remedy: str) -> Iterator[tuple[Any, dict[str, Tensor]]]:
    """Yields the description and the tensors. A description that the caller cannot make sense of is damage too."""
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            entries = file.metadata() or {}
            require(
                kind in entries, f"{path}: this safetensors file holds something else. {remedy}"
            )
            description = json.loads(entries[kind])
            version = description["format_version"]
            require(
                version <= FORMAT_VERSION,
                f"{path}: a newer onelook wrote it (format {version}). Upgrade onelook.",
            )
            # A tensor is a view of the mapped file, and Windows cannot replace a file that is mapped.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118 (not a dict)
        yield description, tensors
    except (
        safetensors.SafetensorError,
        OSError,
        LookupError,
        TypeError,
        ValueError,
        RecursionError,
    ) as error:
        raise InputError(
            f"{path}: cannot read it ({error}). It is damaged or cut short. {remedy}"
        ) from error
