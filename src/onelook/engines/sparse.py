"""The default engine on a CPU. It runs the graph of `graphs/sparse.py` and decodes the survivors' boxes."""

import math

import numpy as np

from onelook.core.boxes import Array
from onelook.core.metadata import REG_MAX, STRIDES, Metadata
from onelook.engines.protocol import Candidates
from onelook.engines.sessions import Session

GRAPH_VERSION = 1  # of that graph's inputs and outputs; part of the cache key and of exported folders
BINS = np.arange(REG_MAX, dtype=np.float32)


class SparseEngine:
    fixed_size: tuple[int, int] | None = None
    batch = 1

    def __init__(self, session: Session, metadata: Metadata) -> None:
        self._session, self.metadata = session, metadata
        self.name, self.workers = session.name, session.workers

    def __call__(self, images: Array, conf: float, *, bulk: bool = False) -> list[Candidates]:
        return [self._decode(self._session.run(sparse_inputs(image, conf), bulk), image.shape[1]) for image in images]

    def _decode(self, outputs: list[Array], width: int) -> Candidates:
        cells, box_logits, class_logits = (np.concatenate(outputs[start::3]) for start in range(3))
        strides = np.repeat(STRIDES, [len(level) for level in outputs[0::3]])
        rows, columns = np.divmod(cells, width // strides)
        odds = box_logits.reshape(-1, REG_MAX)
        odds = np.exp(odds - odds.max(axis=1, keepdims=True))
        distances = (np.einsum("nr,r->n", odds, BINS) / odds.sum(axis=1)).reshape(-1, 4)
        xyxy = (np.stack([columns, rows] * 2, axis=1) + 0.5 + distances * (-1, -1, 1, 1)) * strides[:, None]
        return Candidates(xyxy.astype(np.float32), 1 / (1 + np.exp(-np.maximum(class_logits, -80))))


def sparse_inputs(image: Array, conf: float) -> list[Array]:
    # A little low, because the graph may compare in bfloat16. Suppression applies the exact threshold.
    logit = math.log(max(conf, 1e-30) / max(1 - conf, 1e-9))
    return [image[None], np.array([logit - 0.01 * abs(logit) - 0.01], np.float32)]
