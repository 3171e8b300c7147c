"""AllocateHeads: our choice of f in equation 7, and the calibration that sets its steps."""

from collections.abc import Sequence
from typing import Any

from dhaa_jax.algorithm.budget import check_tiers, thresholds_for
from dhaa_jax.algorithm.complexity import namespace

DEFAULT_TIERS = (2, 4, 6, 8)
QUANTILES = 1025


def allocate_heads(complexity: Any, thresholds: Any, tiers: Sequence[int] = DEFAULT_TIERS) -> Any:
    """H = f(C) = tiers[#{i : C >= t_i}], for thresholds t (equation 7).

    Args:
        complexity: one score per example. NumPy arrays in give a NumPy array out.
        thresholds: one fewer than the tiers, in rising order; see `calibrate_thresholds`.
        tiers: the head counts on offer, in rising order.

    >>> allocate_heads([0.5, 2.0, 9.0], [1.0, 2.0, 3.0]).tolist()
    [2, 6, 8]
    """
    check_tiers(tiers)
    xp = namespace(complexity, thresholds)
    thresholds = xp.asarray(thresholds)
    if thresholds.shape != (len(tiers) - 1,):
        raise ValueError(
            f"{len(tiers)} tiers need {len(tiers) - 1} thresholds, got shape {thresholds.shape}"
        )
    complexity = xp.asarray(complexity)
    heads = xp.full_like(complexity, tiers[-1], xp.int32)
    for tier, threshold in zip(tiers[-2::-1], thresholds[::-1], strict=True):
        heads = xp.where(complexity < threshold, tier, heads)
    return heads


def calibrate_thresholds(
    complexity: Any, lengths: Any, budget: float, tiers: Sequence[int] = DEFAULT_TIERS
) -> Any:
    """t_i = Q(p_0 + ... + p_i): thresholds under which these sentences use `budget` of all heads.

    Q is the quantile function of complexity, weighted by tokens, and p_i is tier i's share of the
    tokens.

    Args:
        complexity: the score of each training sentence, [sentences].
        lengths: their token counts.
        budget: from `tiers[0] / tiers[-1]` to 1.
        tiers: the head counts on offer, in rising order.

    >>> import numpy as np
    >>> scores = np.linspace(1.0, 2.0, 1000)
    >>> thresholds = calibrate_thresholds(scores, np.ones(1000), budget=0.5)
    >>> round(float(allocate_heads(scores, thresholds).mean()), 1)
    4.0
    """
    return thresholds_for(weighted_quantiles(complexity, lengths), budget, tiers)


def _sorted_with_weights(scores: Any, weights: Any) -> tuple[Any, Any]:
    """Return the scores in rising order, and the weight before each one and after the last."""
    xp = namespace(scores, weights)
    scores, weights = xp.asarray(scores), xp.asarray(weights)
    # A score with no weight, which may be NaN, takes the value of the highest that has some.
    scores = xp.where(weights > 0, scores, xp.where(weights > 0, scores, -xp.inf).max())
    order = xp.argsort(scores)
    return scores[order], xp.pad(xp.cumsum(weights[order]), (1, 0))


def weighted_quantiles(scores: Any, weights: Any, count: int = QUANTILES) -> Any:
    """Q(p) = min {s : the weight of the scores up to s exceeds p of all weight}.

    The result is the quantile function Q at p = 0, 1/(count-1), ..., 1.
    """
    xp, (scores, before) = namespace(scores, weights), _sorted_with_weights(scores, weights)
    index = xp.searchsorted(before[1:], xp.linspace(0, 1, count) * before[-1], side="right")
    return scores[xp.minimum(index, scores.shape[0] - 1)]


def quantiles_between(scores: Any, weights: Any, count: int) -> Any:
    """Return `weighted_quantiles`, each moved halfway to the next lower score.

    No rounding error can then move a score across a threshold. A quantile that is one of many
    equal scores moves past the nearer end of those scores.
    """
    xp, (scores, before) = namespace(scores, weights), _sorted_with_weights(scores, weights)
    targets = xp.linspace(0, 1, count) * before[-1]
    # For a few quantiles, comparing with every score is one kernel where a search is a loop.
    index = (before[None, 1:] <= targets[:, None]).sum(1)
    reached = scores[xp.minimum(index, scores.shape[0] - 1)][:, None]
    below, above = (scores[None] < reached).sum(1), (scores[None] <= reached).sum(1)
    cut = xp.where(2 * before[index] <= before[below] + before[above], below, above)
    margin = (scores[-1:] - scores[:1]) / count
    bounds = xp.concatenate([scores[:1] - margin, scores, scores[-1:] + margin])
    return (bounds[cut] + bounds[cut + 1]) / 2
