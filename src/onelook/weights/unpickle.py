"""Reads a `torch.save` archive as plain data. Nothing that the file names is imported or called."""

import io
import math
import pickle
import pickletools
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from onelook.errors import InputError, require
from onelook.io import limits

STORAGE_TYPES = {
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "DoubleStorage": torch.float64,
    "LongStorage": torch.int64,
}
MOST_PARTS = 2000  # tuples within one tuple, and classes named; a YOLOv8 model has a few dozen


class Inert:
    """Stands in for any class or function that the pickle names. It only remembers what it was given."""

    kind = ""  # the name that it stands in for
    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any, **_: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, *_: Any) -> None:
        """Lets the pickle fill what was a dict or a list."""

    append = extend = __setitem__


class _Storage(NamedTuple):
    kind: str
    key: str


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        return type("Inert", (Inert,), {"kind": name})

    def persistent_load(self, reference: Any) -> _Storage:
        return _Storage(reference[1].kind, reference[2])


class Archive:
    """`root` is the saved object, with an `Inert` for every instance and tensor in it."""

    def __init__(self, file: zipfile.ZipFile, path: Path) -> None:
        self._file = file
        self._budget = (
            limits.CHECKPOINT_BYTES
        )  # many tensors may point at one storage, so reads are counted too
        self._too_large = (
            f"{path}: it unpacks to more than the limit of {self._budget // limits.MIB} MiB."
        )
        require(sum(entry.file_size for entry in file.infolist()) <= self._budget, self._too_large)
        entry = next(entry for entry in file.infolist() if entry.filename.endswith("/data.pkl"))
        require(
            entry.file_size <= limits.PICKLE_BYTES,
            f"{path}: its pickle is far larger than a YOLOv8 model's.",
        )
        self._folder = entry.filename.removesuffix("data.pkl")
        data = file.read(entry)
        _check_opcodes(data)
        self.root = _Unpickler(io.BytesIO(data)).load()

    def tensor(self, saved: Inert) -> Tensor:
        if saved.kind.startswith("_rebuild_parameter"):
            saved = saved.arguments[0]
        storage, offset, shape, strides = saved.arguments[:4]
        name = f"{self._folder}data/{storage.key}"
        self._budget -= self._file.getinfo(name).file_size
        if self._budget < 0:
            raise InputError(self._too_large)
        values = torch.frombuffer(
            bytearray(self._file.read(name)), dtype=STORAGE_TYPES[storage.kind]
        )
        if math.prod(map(int, shape)) > len(values):
            raise ValueError("a tensor is larger than its storage")
        return values.as_strided(shape, strides, offset).contiguous()


def _check_opcodes(data: bytes) -> None:
    """The unpickler trusts what it reads. It allocates for any length or memo index, and hashes a tuple of any
    depth, which can take for ever or overflow the stack. So this follows its stack, with a size for each item.
    """
    stack, marks, memo, names = list[int](), list[int](), dict[Any, int](), 0
    for opcode, argument, _ in pickletools.genops(
        data
    ):  # raises on a length that runs past the end
        name, before = opcode.name, opcode.stack_before
        if name in ("PUT", "LONG_BINPUT", "FRAME") and int(argument or 0) > len(data):
            raise ValueError("an index runs past the end")
        if name.startswith(
            ("EXT", "POP", "DUP")
        ):  # the first bypasses find_class, and torch.save writes none
            raise ValueError(f"it uses {name}")
        if name == "MARK":
            marks.append(len(stack))
        elif name.endswith("PUT") or name == "MEMOIZE":
            memo[len(memo) if argument is None else argument] = stack[-1]
        else:
            has_mark = pickletools.markobject in before
            start = (
                marks.pop() - before.index(pickletools.markobject)
                if has_mark
                else len(stack) - len(before)
            )
            taken = stack[start:]
            size = (
                memo[argument]
                if name.endswith("GET")
                else 1 + sum(taken)
                if "TUPLE" in name
                else sum(taken[:1])
            )
            stack[start:] = [size] * len(opcode.stack_after)
            names += name in ("GLOBAL", "STACK_GLOBAL", "INST")
            if max(size, names) > MOST_PARTS:
                raise ValueError("it is built unlike any model")
