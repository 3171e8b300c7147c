"""How likely a model finds each of some pairs."""

import numpy as np

from dhaa_jax.data.pair_file import Pair
from dhaa_jax.data.prepare import encode_pairs
from dhaa_jax.engines.jax.forced import log_probabilities
from dhaa_jax.model.allocation import complexities, head_counts, variances
from dhaa_jax.model.model import MAX_LENGTH, Model
from dhaa_jax.translation.request import Request


def score_pairs(model: Model, pairs: list[Pair], request: Request) -> tuple[np.ndarray, np.ndarray]:
    """Each one's log-probability, or NaN past `MAX_LENGTH` tokens; and its target's length."""
    encoded = encode_pairs(pairs, model.vocabulary)
    totals = np.full(len(pairs), np.nan)
    if len(fitting := encoded.no_longer_than(MAX_LENGTH)):
        sources = (kept := encoded.take(fitting)).sources
        if request.heads:
            heads = np.full(len(kept), request.heads, np.int32)
        else:
            complexity = complexities(model, variances(model, sources), sources)
            heads = head_counts(model, complexity, sources, request.budget)
        totals[fitting] = log_probabilities(model, kept, heads)
    return totals, encoded.targets.lengths
