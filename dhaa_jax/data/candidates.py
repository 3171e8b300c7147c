"""Drawing the pieces over which a step takes its softmax, in place of the whole vocabulary."""

from typing import NamedTuple

import numpy as np

_LEAST_DRAWN = 1 / 8


class Candidates(NamedTuple):
    """Distinct pieces, and for each the log of how many like it it stands for."""

    ids: np.ndarray
    log_weights: np.ndarray


def draw_candidates(
    labels: np.ndarray, counts: np.ndarray, size: int, rng: np.random.RandomState
) -> Candidates:
    """Every label, and other pieces by priority sampling (Duffield et al., 2007) on their `counts`.

    A weighted sum over the candidates is an unbiased estimate of the sum over all pieces. If the
    labels leave too little room, `size` is doubled, so that few shapes are compiled.
    """
    labels = np.unique(labels)
    while len(labels) > (1 - _LEAST_DRAWN) * size:
        size *= 2
    # Pieces that no target has are drawn now and then, so that they stay improbable.
    worth = np.sqrt(counts + 0.05 * counts.mean())
    worth[labels] = np.inf
    priority = worth / (1 - rng.random_sample(len(worth)))
    order = np.argsort(-priority, kind="stable")
    threshold = priority[order[size]] if size < len(order) else 0
    ids = np.sort(order[:size])
    weights = np.maximum(1, threshold / worth[ids])
    return Candidates(ids.astype(np.int32), np.log(weights).astype(np.float32))
