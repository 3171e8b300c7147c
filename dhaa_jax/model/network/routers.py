"""A routed model's routers: the gates that they give, and how training moves their thresholds.

A threshold gets no gradient. After each step it moves part of the way to the quantile of that
step's scores which meets the budget. A threshold that the optimiser moved could not keep up with a
router whose weights all move together.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from dhaa_jax.algorithm.allocation import quantiles_between
from dhaa_jax.algorithm.budget import thresholds_for
from dhaa_jax.algorithm.routing import Choice, balance_loss, router_scores
from dhaa_jax.model.network.blocks import PackedRows, TokenPolicy, Trace
from dhaa_jax.model.network.randomness import mix, random_bits
from dhaa_jax.model.spec import Block, ModelSpec
from dhaa_jax.model.weights import Weights

_THRESHOLD_RATE, _QUANTILES = 0.1, 129


def own_policy(spec: ModelSpec) -> TokenPolicy:
    """Return a model's policy for tokens, which gates the blocks that have a router."""

    def gates(block: Block, weights: Any, x: Array, rows: PackedRows) -> Array | None:
        if (share := spec.routed_share(block)) is None:
            return None
        scores, threshold = router_scores(x, weights.router.kernel), weights.router.threshold
        if threshold is not None and 0 < share < 1:
            return Choice(scores, scores >= threshold[0]).gates(spec.heads)
        # The random control chooses by a hash, as does a budget that takes all heads or none.
        seeds = mix(mix(rows.tokens.astype(jnp.uint32)) + rows.positions.astype(jnp.uint32))
        bits = random_bits(seeds, f"{block.stack}/{block.name}", spec.routed_heads)
        return Choice(scores, (bits >> 8) < round(share * 2**24)).gates(spec.heads)

    return gates


def router_terms(
    weights: Weights, trace: Trace, source: PackedRows, target: PackedRows
) -> tuple[Array, dict[Block, tuple[Array, Array]]]:
    """Return the learned routers' summed balance loss, and each router's scores and choices.

    Scores are NaN at padding. A model with no router gives 0 and nothing.
    """
    loss, seen = jnp.zeros(()), {}
    for block, block_weights in weights.blocks():
        if router := getattr(block_weights, "router", None):
            real = (target if block.stack == "decoder" else source).segments > 0
            scores, gates = router_scores(trace[block].input, router.kernel), trace[block].gates
            choice = Choice(scores, jnp.asarray(gates)[:, :, -scores.shape[2] :] > 0)
            loss += 0 if router.threshold is None else balance_loss(choice, real)
            seen[block] = jnp.where(real[:, :, None], scores, jnp.nan), choice.chosen
    return loss, seen


def threshold_steps(spec: ModelSpec, weights: Weights, seen: dict[Block, Any]) -> dict[str, Array]:
    """Return how far to move each threshold, by its path, after a step's `router_terms`."""
    steps = {}
    for block, block_weights in weights.blocks():
        if spec.router and not spec.router.random and 0 < (spec.routed_share(block) or 0) < 1:
            scores = seen[block][0].ravel()
            quantiles = quantiles_between(scores, ~jnp.isnan(scores), _QUANTILES)
            budget = spec.router.budgets[spec.layer_index(block)]
            wanted = thresholds_for(quantiles, budget, (spec.router.shared_heads, spec.heads))
            step = jnp.nan_to_num(wanted - block_weights.router.threshold, posinf=0, neginf=0)
            steps[f"{block.path}.router.threshold"] = _THRESHOLD_RATE * step
    return steps


def skipped_heads(spec: ModelSpec, seen: dict[Block, Any]) -> Float[Array, ""]:
    """The mean number of heads that a token did not use, times the number of source tokens."""
    shares = [jnp.mean(~chosen, where=~jnp.isnan(scores)) for scores, chosen in seen.values()]
    source_choices = (~jnp.isnan(seen[spec.allocated_blocks[0]][0])).sum()
    return jnp.stack(shares).mean() * source_choices
