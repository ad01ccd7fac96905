"""Matching class names between a model and a data set."""

import unicodedata
from collections.abc import Iterable, Sequence

from onelook.errors import InputError


def match_names(names: Sequence[str], known: Sequence[str]) -> list[int]:
    """Find each of `names` in `known`. Returns its index there, or -1.

    Names also match when they differ only in case, spaces, hyphens and underscores, but an exact
    match comes first.
    """
    if list(names) == list(known):
        return list(range(len(names)))
    exact = {name: index for index, name in enumerate(known)}
    unclaimed = sorted(exact.keys() - set(names))
    loose = {name_key(name): exact[name] for name in unclaimed}
    return [exact.get(name, loose.get(name_key(name), -1)) for name in names]


def find_classes(
    classes: Iterable[str | int] | str | int, names: Sequence[str], owner: str
) -> list[int]:
    """Look up classes that are given by name or by id. A name comes first, even if it is digits.

    The ids are returned in rising order. `owner` says whose `names` they are, for a message.
    """
    if isinstance(classes, str | int):
        classes = [classes]
    class_ids = set()
    for wanted in map(str, classes):
        (class_id,) = match_names([wanted], names)
        if class_id < 0 and wanted.isdecimal():
            class_id = int(wanted)
        if not 0 <= class_id < len(names):
            raise InputError(f"{owner} has no class '{wanted}': {', '.join(names)}.")
        class_ids.add(class_id)
        class_ids.update(other for other, name in enumerate(names) if name == wanted)  # namesakes
    return sorted(class_ids)


def plain_names(names: Sequence[object]) -> tuple[str, ...]:
    """Convert names from a file to text. A nested value could be made to expand without end."""
    if not all(isinstance(name, str | int | float) for name in names):
        raise TypeError("a name is not text")
    return tuple(map(str, names))


def name_key(name: str) -> str:
    """Reduce a name to what counts in a loose match."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    words = folded.replace("_", " ").replace("-", " ").split()
    return "".join(words)
