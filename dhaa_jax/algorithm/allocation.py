"""AllocateHeads: our choice of f in equation 7, and the calibration that sets its steps."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from dhaa_jax.algorithm.budget import check_tiers, thresholds_for
from dhaa_jax.algorithm.complexity import Values

DEFAULT_TIERS = (2, 4, 6, 8)
QUANTILES = 1025


def _namespace(*arrays: Any) -> Any:
    """Choose NumPy for NumPy arrays, so that the host can pass any shape without compiling."""
    return np if all(isinstance(array, np.ndarray) for array in arrays) else jnp


def weighted_quantiles(scores: Values, weights: Values, count: int = QUANTILES) -> Values:
    """Q(p) = min {s : the weight of the scores up to s exceeds p of all weight}.

    The result is the quantile function Q at p = 0, 1/(count-1), ..., 1.
    """
    xp = _namespace(scores, weights)
    scores, weights = xp.asarray(scores), xp.asarray(weights)
    lowest = xp.where(weights > 0, scores, scores.max()).min()
    order = xp.argsort(scores)
    mass = xp.cumsum(weights[order])
    index = xp.searchsorted(mass, xp.linspace(0, 1, count) * mass[-1], side="right")
    return xp.maximum(scores[order][xp.minimum(index, len(scores) - 1)], lowest)


def calibrate_thresholds(
    complexity: Values, lengths: Values, budget: float, tiers: Sequence[int] = DEFAULT_TIERS
) -> Values:
    """t_i = Q(p_0 + ... + p_i): thresholds under which these sentences use `budget` of all heads.

    Q is the quantile function of complexity, weighted by tokens, and p_i is tier i's share of the
    tokens.

    Args:
        complexity: the score of each training sentence, [sentences].
        lengths: their token counts.
        budget: from `tiers[0] / tiers[-1]` to 1.
        tiers: the head counts on offer, in rising order.

    >>> scores = jnp.linspace(1.0, 2.0, 1000)
    >>> thresholds = calibrate_thresholds(scores, jnp.ones(1000), budget=0.5)
    >>> round(float(allocate_heads(scores, thresholds).mean()), 1)
    4.0
    """
    return thresholds_for(weighted_quantiles(complexity, lengths), budget, tiers)


def allocate_heads(
    complexity: Values, thresholds: Values, tiers: Sequence[int] = DEFAULT_TIERS
) -> Values:
    """H = f(C) = tiers[#{i : C >= t_i}], for thresholds t (equation 7).

    Args:
        complexity: one score per example. NumPy arrays in give a NumPy array out.
        thresholds: one fewer than the tiers, in rising order; see `calibrate_thresholds`.
        tiers: the head counts on offer, in rising order.

    >>> allocate_heads(jnp.array([0.5, 2.0, 9.0]), jnp.array([1.0, 2.0, 3.0])).tolist()
    [2, 6, 8]
    """
    check_tiers(tiers)
    xp = _namespace(complexity, thresholds)
    thresholds = xp.asarray(thresholds)
    if thresholds.shape != (len(tiers) - 1,):
        raise ValueError(
            f"{len(tiers)} tiers need {len(tiers) - 1} thresholds, got shape {thresholds.shape}"
        )
    reached = xp.searchsorted(thresholds, xp.asarray(complexity), side="right")
    return xp.asarray(tiers, xp.int32)[reached]
