"""The layer's running quantiles of complexity, and the head counts that follow from them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from dhaa_jax.algorithm.allocation import allocate_heads
from dhaa_jax.algorithm.budget import thresholds_for

QUANTILES = 129


class Calibration(NamedTuple):
    """Quantiles of the scores, all equal until a batch with different scores has been seen."""

    quantiles: Float[Array, "N"]
    updates: Float[Array, ""]


def empty_calibration() -> Calibration:
    """Return the calibration of a layer that has seen no data."""
    return Calibration(jnp.zeros(QUANTILES), jnp.zeros(()))


@jax.jit
def _quantiles(scores: Array, weights: Array) -> Array:
    """Return weighted quantiles, or zeros if the finite scores that have weight are all equal.

    Each quantile lies halfway between two different scores. One that equalled a score would leave
    rounding errors to choose the tier of that input, and of every input with the same prompt.
    """
    counted = (weights > 0) & jnp.isfinite(scores)
    scores, weights = scores.ravel(), jnp.where(counted, weights, 0).ravel()
    lowest = jnp.where(counted.ravel(), scores, jnp.inf).min()
    highest = jnp.where(counted.ravel(), scores, -jnp.inf).max()
    scores, weights = lax.sort((jnp.where(weights > 0, scores, highest), weights), num_keys=1)
    mass_before = jnp.pad(jnp.cumsum(weights), (1, 0))
    targets = jnp.linspace(0, 1, QUANTILES) * mass_before[-1]
    reached = scores[jnp.minimum(jnp.searchsorted(mass_before[1:], targets), len(scores) - 1)]
    below, above = (jnp.searchsorted(scores, reached, side) for side in ("left", "right"))
    cut = jnp.where(targets - mass_before[below] <= mass_before[above] - targets, below, above)
    margin = (highest - lowest) / QUANTILES
    bounds = jnp.concatenate([(lowest - margin)[None], scores, (highest + margin)[None]])
    return jnp.where(lowest < highest, (bounds[cut] + bounds[cut + 1]) / 2, 0)


@jax.jit
def initial_calibration(scores: Float[Array, "B T"], weights: Float[Array, "B T"]) -> Calibration:
    """Calibrate on the batch given to `init`, unless it is a dummy whose examples all agree."""
    alike = jnp.allclose(scores.max(0), scores.min(0), rtol=1e-6, atol=0)
    quantiles = jnp.where(alike, 0, _quantiles(scores, weights))
    return empty_calibration()._replace(quantiles=quantiles)


def updated_calibration(
    calibration: Calibration, scores: Array, weights: Array, momentum: float, axis_name: Any
) -> Calibration:
    """Move the quantiles towards this batch's, which is pooled over `axis_name` if there is one."""
    if axis_name is not None:
        # A sum, unlike `all_gather`, gives a result that `shard_map` knows to be replicated.
        is_mine = jnp.arange(lax.axis_size(axis_name)) == lax.axis_index(axis_name)
        mine = jnp.stack([scores.ravel(), weights.ravel()])
        scores, weights = lax.psum(jnp.where(is_mine[None, :, None], mine[:, None], 0), axis_name)
    measured = _quantiles(scores, weights)
    usable = measured[0] < measured[-1]
    # Early updates take a plain mean, so that the initial quantiles leave no trace.
    share = usable * jnp.maximum(1 - momentum, 1 / (calibration.updates + 1))
    quantiles = (1 - share) * calibration.quantiles + share * measured
    return Calibration(quantiles, calibration.updates + usable)


def head_counts(
    scores: Float[Array, "B T"], quantiles: Array, budget: float, tiers: Sequence[int]
) -> Int[Array, "B T"]:
    """Allocate by the quantiles. With none yet, all get the highest tier within the budget."""
    allocated = allocate_heads(scores, thresholds_for(quantiles, budget, tiers), tiers)
    affordable = max(tier for tier in tiers if tier / tiers[-1] <= budget + 1e-9)
    return jnp.where(quantiles[0] < quantiles[-1], allocated, affordable)
