"""Which keypoints an object has, and how they belong together."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from onelook.structures.names import name_key, plain_names

# COCO's 17 keypoints in their order, each with the sigma that COCO measured for it.
COCO_SIGMAS = {"nose": 0.026} | {
    f"{side}_{part}": sigma
    for part, sigma in (
        ("eye", 0.025), ("ear", 0.035), ("shoulder", 0.079), ("elbow", 0.072), ("wrist", 0.062),
        ("hip", 0.107), ("knee", 0.087), ("ankle", 0.089),
    )
    for side in ("left", "right")
}  # fmt: skip
COCO_EDGES = (
    (0, 1), (0, 2), (1, 3), (2, 4),  # the face
    (5, 6), (5, 11), (6, 12), (11, 12),  # the trunk
    (5, 7), (7, 9), (6, 8), (8, 10),  # the arms
    (11, 13), (13, 15), (12, 14), (14, 16),  # the legs
)  # fmt: skip
MAX_KEYPOINTS = 1000  # a face mesh has about 500
MAX_DEFAULT_SIGMA = 0.1  # about COCO's loosest; with few keypoints, 1 / K would accept anything

OTHER_SIDE = {"left": "right", "l": "r", "左": "右"}
OTHER_SIDE |= {right: left for left, right in OTHER_SIDE.items()}
WORDS = re.compile(r"left|right|[左右]|[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W_]")


@dataclass(frozen=True)
class Skeleton:
    """The K keypoints that all classes of a data set or a model share."""

    names: tuple[str, ...]  # "0", "1", ... where they have none
    dims: int = 3  # x and y, and with 3 a visibility
    flip_idx: tuple[int, ...] = ()  # the keypoint that each becomes in a mirror, if known
    sigmas: tuple[float, ...] = ()  # for OKS, if the data set states them
    edges: tuple[tuple[int, int], ...] = ()  # pairs that pictures join with a line

    def __len__(self) -> int:
        return len(self.names)

    @classmethod
    def from_yolo(cls, kpt_shape: Any, kpt_names: Any = None, edges: Any = None) -> "Skeleton":
        """Read `kpt_shape`, which is [K, dims], and `kpt_names`, with a list for each class."""
        count, dims = map(int, kpt_shape)
        if not (0 < count <= MAX_KEYPOINTS and dims in (2, 3)):
            raise ValueError("kpt_shape is not [keypoints, 2 or 3]")
        stated = kpt_names.values() if isinstance(kpt_names, dict) else [kpt_names or ()]
        lists = {plain_names(names) for names in stated if len(names) == count}
        # Several lists mean that the classes use the keypoints for different things.
        names = lists.pop() if len(lists) == 1 else tuple(map(str, range(count)))
        return cls(names, dims, edges=tuple((int(start), int(end)) for start, end in edges or ()))

    @classmethod
    def from_dict(cls, entries: Mapping[str, Any]) -> "Skeleton":
        """Undo `dataclasses.asdict` and a trip through JSON, which has no tuples."""
        return cls(
            names=tuple(map(str, entries["names"])),
            dims=int(entries["dims"]),
            flip_idx=tuple(map(int, entries["flip_idx"])),
            sigmas=tuple(map(float, entries["sigmas"])),
            edges=tuple((int(start), int(end)) for start, end in entries["edges"]),
        )

    @property
    def has_names(self) -> bool:
        return not all(name.isdecimal() for name in self.names)

    def oks_sigmas(self) -> tuple[float, ...]:
        """Give each keypoint's tolerance: as stated, else COCO's for 17, else one for all."""
        if self.sigmas:
            return self.sigmas
        if len(self) != len(COCO_SIGMAS):
            return (min(1 / len(self), MAX_DEFAULT_SIGMA),) * len(self)
        sigmas = list(COCO_SIGMAS.values())
        return tuple(sigmas[index] for index in COCO.positions_of(self) or range(len(self)))

    def drawn_edges(self) -> tuple[tuple[int, int], ...]:
        """Give the stated edges, or else a person's limbs if these are COCO's keypoints."""
        positions = [] if self.edges else self.positions_of(COCO)
        if not positions:
            return self.edges
        return tuple((positions[start], positions[end]) for start, end in COCO_EDGES)

    def positions_of(self, other: "Skeleton") -> list[int]:
        """Find each of the other's keypoints here. The list is empty if the two differ.

        Keypoints are matched by name, or by number if either side has no names.
        """
        if len(self) != len(other):
            return []
        own_keys = [name_key(name) for name in self.names]
        other_keys = [name_key(name) for name in other.names]
        if own_keys == other_keys or not (self.has_names and other.has_names):
            return list(range(len(self)))
        if sorted(own_keys) != sorted(other_keys):
            return []
        return [own_keys.index(key) for key in other_keys]


COCO = Skeleton(tuple(COCO_SIGMAS))


def flip_idx_from_names(names: Sequence[str]) -> tuple[int, ...]:
    """Pair names such as `left_eye` and `right_eye`, `l_foot` and `r_foot`, or `earL` and `earR`.

    The result is empty unless some name has a side, and each that has one has its partner.
    """
    words = [tuple(word.lower() for word in WORDS.findall(name)) for name in names]
    mirrored = [tuple(OTHER_SIDE.get(word, word) for word in name) for name in words]
    if mirrored == words or set(mirrored) != set(words) or len(set(words)) < len(words):
        return ()
    return tuple(words.index(name) for name in mirrored)
