"""What a model knows about itself, in the form that travels inside weight files and exports."""

import ast
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from onelook.errors import InputError, require
from onelook.io import limits

STRIDES = (8, 16, 32)  # of P3, P4 and P5
REG_MAX = 16  # bins in the distribution of one side's distance
FORMAT_VERSION = 1  # of weight files and run folders


@dataclass(frozen=True, slots=True)
class Metadata:
    names: tuple[str, ...]
    imgsz: int

    def to_strings(self) -> dict[str, str]:
        """The keys and spellings that Ultralytics' exports use, so that tools written for those read ours."""
        return {
            "names": repr(dict(enumerate(self.names))),
            "imgsz": json.dumps([self.imgsz] * 2),
            "stride": str(STRIDES[-1]),
            "task": "detect",
        }

    @classmethod
    def from_strings(cls, entries: Mapping[str, str], path: Path) -> "Metadata":
        task = entries.get("task", "detect")
        require(
            task == "detect",
            f"{path}: this is a model for the task '{task}'. onelook runs detection models.",
        )
        try:
            names = ast.literal_eval(entries["names"])
            imgsz = int(max(json.loads(entries.get("imgsz", "[640]"))))
            metadata = cls(tuple(str(names[index]) for index in range(len(names))), imgsz)
        except (
            LookupError,
            ValueError,
            TypeError,
            SyntaxError,
            RecursionError,
            MemoryError,
        ) as error:
            raise InputError(
                f"{path}: it holds no readable class names and image size. Export it again."
            ) from error
        check_imgsz(imgsz)
        return metadata


def check_imgsz(imgsz: int) -> None:
    require(
        isinstance(imgsz, int) and STRIDES[-1] <= imgsz <= limits.IMGSZ,
        f"imgsz must be a whole number from {STRIDES[-1]} to {limits.IMGSZ}, not {imgsz!r}.",
    )


def name_key(name: str) -> str:
    """Class names match when they differ only in case, spaces, hyphens and underscores."""
    return "".join(name.casefold().replace("_", " ").replace("-", " ").split())


def match_names(names: Sequence[str], known: Sequence[str]) -> list[int]:
    """For each of `names`, its index in `known`, or -1. An exact match comes before a loose one."""
    if list(names) == list(known):
        return list(range(len(names)))
    exact = {name: index for index, name in enumerate(known)}
    loose = {name_key(name): exact[name] for name in sorted(exact.keys() - set(names))}
    return [exact.get(name, loose.get(name_key(name), -1)) for name in names]
