"""Read a `torch.save` archive as plain data. Nothing that the file names is imported or called."""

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

from onelook.errors import require
from onelook.io import limits

STORAGE_TYPES = {
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "DoubleStorage": torch.float64,
    "LongStorage": torch.int64,
}
# A YOLOv8 checkpoint stays under a hundred of each.
MAX_CLASSES = 2000
MAX_NESTED_TUPLES = 2000


class StandIn:
    """Takes the place of any class or function in the pickle, and only keeps what it is given."""

    kind = ""  # the name of the class or function
    arguments: tuple[Any, ...] = ()
    state: Any = None  # for most objects, their attributes as a dict

    def __init__(self, *arguments: object, **keywords: object) -> None:
        self.arguments = arguments

    def __setstate__(self, state: object) -> None:
        self.state = state

    def __call__(self, *arguments: object) -> "StandIn":
        """Let the pickle call what was a function."""
        return StandIn(*arguments)

    def __setitem__(self, *items: object) -> None:
        """Let the pickle fill what was a dict or a list."""

    append = extend = __setitem__


class Archive:
    """An opened checkpoint. `root` is the saved object, with a `StandIn` for every instance."""

    def __init__(self, file: zipfile.ZipFile, path: Path) -> None:
        self._file = file
        self._path = path
        self._bytes_read = 0
        self._require_within_limit(sum(entry.file_size for entry in file.infolist()))

        entry = next(entry for entry in file.infolist() if entry.filename.endswith("/data.pkl"))
        require(
            entry.file_size <= limits.PICKLE_BYTES,
            f"{path}: its pickle is far larger than a YOLOv8 model's.",
        )
        self._folder = entry.filename.removesuffix("data.pkl")
        pickled = file.read(entry)
        _check_opcodes(pickled)
        self.root = _Unpickler(pickled).load()

    def tensor(self, saved: StandIn) -> Tensor:
        """Read the tensor or parameter whose place `saved` took."""
        if saved.kind.startswith("_rebuild_parameter"):
            saved = saved.arguments[0]
        storage, offset, shape, strides = saved.arguments[:4]
        entry = self._file.getinfo(f"{self._folder}data/{storage.key}")
        self._bytes_read += entry.file_size  # many tensors may point at one storage
        self._require_within_limit(self._bytes_read)

        content = bytearray(self._file.read(entry))
        values = torch.frombuffer(content, dtype=STORAGE_TYPES[storage.kind])
        if math.prod(map(int, shape)) > len(values):
            raise ValueError("a tensor is larger than its storage")
        return values.as_strided(shape, strides, offset).contiguous()

    def _require_within_limit(self, size: int) -> None:
        mebibytes = limits.CHECKPOINT_BYTES // limits.MIB
        require(
            size <= limits.CHECKPOINT_BYTES,
            f"{self._path}: it unpacks to more than the limit of {mebibytes} MiB.",
        )


class _Storage(NamedTuple):
    kind: str  # a key of STORAGE_TYPES
    key: str  # its file's name in the archive


class _Unpickler(pickle.Unpickler):
    def __init__(self, pickled: bytes) -> None:
        super().__init__(io.BytesIO(pickled))
        self._num_classes = 0

    def find_class(self, module: str, name: str) -> object:
        # dill gets some classes by calling its helpers: the first for built-in types such as
        # `set`, and the second for those that a script defined.
        if (module, name) == ("dill._dill", "_load_type"):
            return lambda type_name: self._class_for(type_name)
        if (module, name) == ("dill._dill", "_create_type"):
            return lambda metaclass, type_name, *_: self._class_for(type_name)
        return self._class_for(name)

    def persistent_load(self, reference: Any) -> _Storage:
        _, storage_class, key, *_ = reference
        return _Storage(storage_class.kind, key)

    def _class_for(self, name: str) -> type:
        if name == "OrderedDict":  # modules keep their layers and tensors in these
            return OrderedDict
        self._num_classes += 1
        if self._num_classes > MAX_CLASSES or not isinstance(name, str):
            raise ValueError("it names classes unlike any model")
        return type("StandIn", (StandIn,), {"kind": name})


def _check_opcodes(pickled: bytes) -> None:
    """Refuse a pickle that would exhaust the unpickler, which trusts what it reads.

    It allocates for any length or memo index. It also hashes a tuple of any depth, which can take
    for ever or overflow the stack. So this follows its stack, counting the tuples in each item.
    """
    stack: list[int] = []
    marks: list[int] = []  # positions in the stack
    memo: dict[object, int] = {}
    for opcode, argument, _ in pickletools.genops(pickled):  # raises on a length past the end
        name = opcode.name
        if name in ("PUT", "LONG_BINPUT", "FRAME") and int(argument or 0) > len(pickled):
            raise ValueError("an index runs past the end")
        pops_a_mark = name == "POP" and marks[-1:] == [len(stack)]
        if name.startswith(("EXT", "DUP")) or pops_a_mark:  # EXT would bypass find_class
            raise ValueError(f"it uses {name} as no checkpoint does")

        if name == "MARK":
            marks.append(len(stack))
        elif name == "MEMOIZE":
            memo[len(memo)] = stack[-1]
        elif name.endswith("PUT"):
            memo[argument] = stack[-1]
        elif name.endswith("GET"):
            stack.append(memo[argument])
        else:
            _apply_opcode(opcode, stack, marks)


def _apply_opcode(opcode: pickletools.OpcodeInfo, stack: list[int], marks: list[int]) -> None:
    """Replace an opcode's operands by its results. Each is the number of tuples that it holds."""
    if pickletools.markobject in opcode.stack_before:
        start = marks.pop() - opcode.stack_before.index(pickletools.markobject)
    else:
        start = len(stack) - len(opcode.stack_before)
    operands = stack[start:]

    # Other opcodes make no tuple, but may leave their first operand on the stack.
    num_tuples = 1 + sum(operands) if "TUPLE" in opcode.name else sum(operands[:1])
    if num_tuples > MAX_NESTED_TUPLES:
        raise ValueError("it nests tuples unlike any model")
    stack[start:] = [num_tuples] * len(opcode.stack_after)
