"""What passes from the network to NMS, and from NMS to the results."""

from typing import NamedTuple

from onelook.structures.boxes import Array


class Candidates(NamedTuple):
    """The K anchors of one image that may be objects, in pixels of the network's input."""

    xyxy: Array  # (K, 4) float32; a rotated box as it is before turning about its centre
    scores: Array  # (K, C) float32
    extras: Array | None = None  # (K, E) mask coefficients, keypoints or an angle
    prototypes: Array | None = None  # (E, H / 4, W / 4), which mask coefficients weight
    is_final: bool = False  # the model has run NMS itself, or needs none


class Kept(NamedTuple):
    """The N candidates that NMS kept, from the highest score down.

    Whatever else a head predicts for an anchor is looked up through `anchors`.
    """

    anchors: Array  # (N,) index into the candidates
    class_ids: Array  # (N,)
    scores: Array  # (N,)
