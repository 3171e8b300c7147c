"""From scores to head counts: by the layer's running quantiles, or by rank within the batch."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from dhaa_jax.algorithm.allocation import allocate_heads, quantiles_between
from dhaa_jax.algorithm.budget import thresholds_for, tier_shares
from dhaa_jax.algorithm.complexity import complexity_of, mean_scale, namespace

QUANTILES = 129
FEWEST_RANKED = 8  # A smaller batch would leave the highest tier empty, and its heads untrained.


class Calibration(NamedTuple):
    """Quantiles of the scores, all equal until a batch with different scores has been seen.

    The last quantile is never a threshold. If the paper's score is normalised, that entry holds
    -mean(V) / mean(L) in its place: the order of the scores depends only on that ratio. So raw and
    normalised calibrations have one shape, and a checkpoint of either loads into any layer.
    """

    quantiles: Float[Array, "N"]
    updates: Float[Array, ""]

    @property
    def is_measured(self) -> Array:
        """Whether there are thresholds yet."""
        return self.quantiles[0] < self.quantiles[-2]


class Scores(NamedTuple):
    """A policy's scores, with one column for each query or one for all.

    Attributes:
        values: the scores or, for the paper's, their variances V.
        lengths: the paper's L, and None for any other score.
        weights: each score's share of its example's tokens.
        is_uniform: whether all of an example's queries see the same keys.
    """

    values: Float[Array, "B #T"]
    lengths: Float[Array, "B #T"] | None
    weights: Float[Array, "B #T"]
    is_uniform: Bool[Array, "B 1"]

    def scaled(self, last_quantile: Array) -> Float[Array, "B #T"]:
        """Return the scores in the units of the calibration that has this last quantile."""
        if self.lengths is None:
            return self.values
        scale = jnp.where(last_quantile < 0, -last_quantile, 1), 1
        return jnp.asarray(complexity_of(self.values, self.lengths, scale))


def empty_calibration() -> Calibration:
    """Return the calibration of a layer that has seen no data."""
    return Calibration(jnp.zeros(QUANTILES), jnp.zeros(()))


def pooled(scores: Scores, axis_name: Any) -> Scores:
    """Join the batches along a mapped axis, by a sum, which `shard_map` knows is replicated."""
    is_mine = jnp.arange(lax.axis_size(axis_name)) == lax.axis_index(axis_name)
    placed = jax.tree.map(lambda x: jnp.where(is_mine[:, None, None], x[None], 0), scores)
    return Scores(*jax.tree.map(lambda x: x.reshape(-1, x.shape[2]), lax.psum(placed, axis_name)))


@jax.jit(static_argnames="normalise")
def updated(old: Calibration, scores: Scores, momentum: float, normalise: bool) -> Calibration:
    """Move a calibration towards this batch's quantiles, unless all its scores are equal."""
    counted = (scores.weights > 0) & jnp.isfinite(scores.values)
    weights, last = jnp.where(counted, scores.weights, 0), jnp.zeros(())
    normalise = normalise and scores.lengths is not None
    # A calibration of raw scores starts again when it gets normalised ones, and the other way.
    is_same_score = scores.lengths is None or (old.quantiles[-1] < 0) == normalise
    updates = jnp.where(is_same_score, old.updates, 0)
    # Early updates take a plain mean, so that the initial quantiles leave no trace.
    share = jnp.maximum(1 - momentum, 1 / (updates + 1))
    if normalise:
        by_example = weights / jnp.maximum(weights.sum(1, keepdims=True), 1)
        variances = jnp.where(counted, scores.values, 0)
        variance, length = mean_scale(variances, scores.lengths, by_example)
        last = (1 - share) * old.quantiles[-1] - share * variance / length
    measured = quantiles_between(scores.scaled(last).ravel(), weights.ravel(), QUANTILES)
    quantiles = (1 - share) * old.quantiles + share * measured
    new = Calibration(quantiles.at[-1].set(last) if normalise else quantiles, updates + 1)
    return jax.tree.map(partial(jnp.where, measured[0] < measured[-1]), new, old)


def initial_calibration(scores: Scores, normalise: bool) -> Calibration:
    """Calibrate on the batch given to `init`, unless it is a dummy whose examples all agree."""
    empty = empty_calibration()
    if scores.values.size == 0:
        return empty
    raw = scores.scaled(jnp.zeros(()))
    is_dummy = jnp.allclose(raw.max(0), raw.min(0), rtol=1e-6, atol=0)
    quantiles = updated(empty, scores, 0.0, normalise).quantiles
    return empty._replace(quantiles=jnp.where(is_dummy, 0, quantiles))


def heads_by_threshold(
    scores: Scores, calibration: Calibration, budget: float, tiers: Sequence[int]
) -> Int[Array, "B #T"]:
    """Allocate by the quantiles. With none yet, all get the highest tier within the budget."""
    thresholds = thresholds_for(calibration.quantiles, budget, tiers)
    allocated = allocate_heads(scores.scaled(calibration.quantiles[-1]), thresholds, tiers)
    affordable = max(tier for tier in tiers if tier / tiers[-1] <= budget + 1e-9)
    return jnp.where(calibration.is_measured, allocated, affordable)


def heads_in_order(weights: Any, budget: float, tiers: Sequence[int]) -> Any:
    """Allocate to rows that are sorted by rising score, given their weights in NumPy or JAX.

    Each tier gets its share of a column's weight. A boundary between tiers must fall between two
    rows, and the next boundary makes up for the heads that this rounding gains or loses.
    """
    xp, shares = namespace(weights), tier_shares(budget, tiers)
    total = weights.sum(0, keepdims=True)
    above = total - xp.cumsum(weights, 0) + weights / 2
    heads, owed = xp.full(weights.shape, tiers[0], xp.int32), 0
    for (low, high), share in zip(pairwise(tiers), 1 - np.cumsum(shares)[:-1], strict=True):
        wanted = float(share) * total + owed / (high - low)
        rises = (heads == low) & (above < wanted)
        owed = (wanted - (weights * rises).sum(0, keepdims=True)) * (high - low)
        heads = xp.where(rises, high, heads)
    return heads


def heads_by_rank(
    scores: Scores, calibration: Calibration, budget: float, tiers: Sequence[int], unweighted: bool
) -> Int[Array, "B #T"]:
    """Allocate by rank within the batch, which keeps the budget however the scores have drifted.

    A query is ranked only among the queries at its position, so under a causal mask its rank tells
    nothing of later tokens. An example whose queries all see the same keys has one rank.
    If the examples are `unweighted`, the number in each tier is known when compiling.
    """
    values, real = scores.scaled(calibration.quantiles[-1]), scores.weights > 0
    example_score = jnp.where(real, values, -jnp.inf).max(1, keepdims=True)
    order = jnp.argsort(jnp.where(scores.is_uniform, example_score, values), 0)
    weights: Any = jnp.where(scores.is_uniform, scores.weights.mean(1, keepdims=True), real)
    weights = np.ones((len(order), 1)) if unweighted else jnp.take_along_axis(weights, order, 0)
    heads = jnp.broadcast_to(heads_in_order(weights, budget, tiers), order.shape)
    return jnp.take_along_axis(heads, jnp.argsort(order, 0), 0)
