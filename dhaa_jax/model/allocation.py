"""Complexity and head counts at translation time, in NumPy.

`dhaa_jax.algorithm` is the reference, and tests hold these functions to it.
"""

import math

import numpy as np

from dhaa_jax.algorithm.budget import thresholds_for
from dhaa_jax.model.model import Allocation, Model
from dhaa_jax.text.tokens import TokenIds, group_by

_TOKENS_AT_ONCE = 512
# A threshold is a training sentence's C, computed in float32. That sentence must still reach it.
_ROUNDING = 5e-7


def variances(model: Model, sources: TokenIds) -> np.ndarray:
    """V = mean_d (1/L) sum_i (x_id - mean_i x_id)^2, over each sentence's encoder input x."""
    spec, result = model.spec, np.zeros(len(sources))
    for (length,), members in group_by(sources.lengths):
        ids, step = sources.take(members).ids.reshape(-1, length), _TOKENS_AT_ONCE // length + 1
        positions = spec.position_table(max(length, model.limits.max_length))[:length]
        for at in range(0, len(ids), step):
            x = model.weights.embedding[ids[at : at + step]] * math.sqrt(spec.width) + positions
            x = x.astype(np.float64)
            x -= x.sum(1, keepdims=True) / length
            result[members[at : at + step]] = np.square(x, out=x).sum((1, 2)) / x[0].size
    return result


def complexities(model: Model, variance: np.ndarray, sources: TokenIds) -> np.ndarray:
    """C = 2 / (1/V + 1/L), with V and L divided by the model's scales."""
    v, length = variance / model.calibration.scale[0], sources.lengths / model.calibration.scale[1]
    return 2 * v * length / (v + length)


def policy_scores(allocation: Allocation, complexity: np.ndarray, sources: TokenIds) -> np.ndarray:
    """The scores by which the policy ranks sentences. A hash of the text breaks ties in length."""
    if allocation.policy == "length":
        return sources.lengths + sources.hashes(allocation.seed)
    if allocation.policy == "shuffled":
        return sources.hashes(allocation.seed)
    return complexity


def _thresholds(model: Model, budget: float) -> np.ndarray:
    """The score thresholds between tiers. An elastic model uses the two nearest the budget."""
    tiers, elastic = model.spec.tiers, model.allocation.elastic
    return np.asarray(thresholds_for(model.calibration.quantiles, budget, tiers, elastic))


def constant_tier(model: Model, budget: float) -> int | None:
    """The head count that a budget gives every sentence whatever its score, if there is one."""
    thresholds = _thresholds(model, budget).tolist()
    if any(map(math.isfinite, thresholds)):
        return None
    return model.spec.tiers[thresholds.count(-math.inf)]


def head_counts(
    model: Model, complexity: np.ndarray, sources: TokenIds, budget: float
) -> np.ndarray:
    """H = tiers[#{i : score >= t_i}], for the budget's thresholds t."""
    scores = policy_scores(model.allocation, complexity * (1 + _ROUNDING), sources)
    reached = np.searchsorted(_thresholds(model, budget), scores, side="right")
    return np.array(model.spec.tiers, np.int32)[reached]
