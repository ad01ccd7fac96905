"""Tell which split the name of a folder, a file or a key stands for."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

SPLIT_FOR_WORD = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "validating"), "val"),
    **dict.fromkeys(("eval", "evaluation"), "val"),
    **dict.fromkeys(("test", "tests", "testing", "holdout"), "test"),
}
FILLER = "(?:sets?|data|dataset|images?|imgs?|labels?|split)?"  # as in `testset` or `traindata`
SPLIT_WORD = re.compile(f"{FILLER}({'|'.join(SPLIT_FOR_WORD)}){FILLER}")
TRAINVAL = re.compile(r"train[-_ ]?val(id(ation)?)?", re.IGNORECASE)


def split_for_word(word: str) -> str | None:
    """Return the split that a whole word stands for: `Valid` or `testset`, but not `latest`."""
    match = SPLIT_WORD.fullmatch(word.lower())
    return SPLIT_FOR_WORD[match[1]] if match else None


@lru_cache(maxsize=4096)
def split_in_name(name: str) -> str | None:
    """Return the last split that is named in `valid/images`, `TrainData` or `instances_val2017`."""
    if name.lower() == "dev":
        return "val"
    words = re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", TRAINVAL.sub("_train_", name))
    return next(filter(None, map(split_for_word, reversed(words))), None)


class SplitFolders:
    """The split of each folder of a data set.

    A path may name two. In `val/train`, beside `val/bus`, the inner name is a class. In
    `training/val`, beside `training/train`, it is the split. So the name counts whose sibling
    folders look most like a set of splits.
    """

    def __init__(self, root: Path, folders: Iterable[Path]) -> None:
        self._root_depth = len(root.parts)
        self._children: dict[tuple[str, ...], set[str]] = defaultdict(set)
        self._known: dict[tuple[str, ...], str | None] = {}
        self._likeness: dict[tuple[str, ...], float] = {}
        for folder in folders:
            parts = folder.parts
            for depth in range(self._root_depth, len(parts)):
                self._children[parts[:depth]].add(parts[depth])

    def split_of(self, folder: Path) -> str | None:
        """Return the split that the folder lies in, or None if its path names none."""
        parts = folder.parts
        if parts not in self._known:
            depths = range(self._root_depth, len(parts))
            named = [depth for depth in reversed(depths) if split_in_name(parts[depth])]
            best = max(named, key=lambda depth: self._split_likeness(parts[:depth]), default=None)
            self._known[parts] = None if best is None else split_in_name(parts[best])
        return self._known[parts]

    def _split_likeness(self, parent: tuple[str, ...]) -> float:
        """Return the share of the subfolders that name a split, or 0 unless two splits occur."""
        if parent not in self._likeness:
            children = self._children[parent]
            splits = list(filter(None, map(split_in_name, children)))
            self._likeness[parent] = len(splits) / len(children) if len(set(splits)) > 1 else 0
        return self._likeness[parent]
