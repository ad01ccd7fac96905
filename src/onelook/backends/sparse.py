"""The default engine on a CPU. It runs the graph of `graphs/sparse.py` and decodes the survivors' boxes."""

import math

import numpy as np

from onelook.backends.protocol import Candidates
from onelook.backends.sessions import Session
from onelook.models.spec import Metadata
from onelook.structures.boxes import Array

GRAPH_VERSION = (
    1  # of that graph's inputs and outputs; part of the cache key and of exported folders
)
OUTWARD = np.array([-1, -1, 1, 1], np.float32)


class SparseBackend:
    fixed_size: tuple[int, int] | None = None
    batch = 1

    def __init__(self, session: Session, metadata: Metadata) -> None:
        self._session, self.metadata = session, metadata
        self.name, self.workers = session.name, session.workers
        self._moments = np.array([(1, distance) for distance in range(16)], np.float32)

    def __call__(self, images: Array, conf: float, *, bulk: bool = False) -> list[Candidates]:
        return [
            self._decode(self._session.run(sparse_inputs(image, conf), bulk), image.shape[1])
            for image in images
        ]

    def _decode(self, outputs: list[Array], width: int) -> Candidates:
        cells, box_logits, class_logits = (np.concatenate(outputs[start::3]) for start in range(3))
        strides = np.repeat(self.metadata.strides, [len(level) for level in outputs[0::3]])
        rows, columns = np.divmod(cells, width // strides)
        reg_max = len(self._moments)
        moments = (
            np.exp(box_logits.clip(-80, 80)).reshape(-1, reg_max) @ self._moments
        )  # softmax, not yet normalised
        xyxy = (moments[:, 1] / moments[:, 0]).reshape(-1, 4) * OUTWARD + 0.5
        xyxy[:, 0::2] += columns[:, None]
        xyxy[:, 1::2] += rows[:, None]
        xyxy *= strides[:, None]
        return Candidates(xyxy, 1 / (1 + np.exp(-class_logits.clip(-80, 80))))


def sparse_inputs(image: Array, conf: float) -> list[Array]:
    # A little low, because the graph may compare in bfloat16. Suppression applies the exact threshold.
    logit = math.log(max(conf, 1e-30) / max(1 - conf, 1e-9))
    return [image[None], np.array([logit - 0.01 * abs(logit) - 0.01], np.float32)]
