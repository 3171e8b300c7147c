"""Label-smoothed cross-entropy through the output layer, summed over real tokens."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from dhaa_jax.core.products import contract_rows


class Totals(NamedTuple):
    """Sums over real target tokens, so that batches and devices simply add up."""

    nll: Array
    correct: Array
    tokens: Array


def _forward(
    states: Array, table: Array, targets: Array, real: Array, smoothing: float
) -> tuple[tuple[Array, Totals], tuple[Array, ...]]:
    cast = table.astype(states.dtype)
    logits = jnp.einsum("nd,vd->nv", states, cast, preferred_element_type=jnp.float32)
    top = logits.max(-1)
    unnormalised = jnp.exp(logits - top[:, None])
    mass = unnormalised.sum(-1)
    gold = jnp.take_along_axis(logits, targets[:, None], axis=1, mode="clip")[:, 0]
    # The mean logit is linear in the table, so it needs no pass over the logits.
    mean = states.astype(jnp.float32) @ table.mean(0)
    nll = top + jnp.log(mass) - gold
    loss = jnp.where(real, nll + smoothing * (gold - mean), 0).sum()
    totals = Totals(
        jnp.where(real, nll, 0).sum(),
        (real & (gold >= top)).sum(dtype=jnp.float32),
        real.sum(dtype=jnp.float32),
    )
    return (loss, totals), (states, table, targets, real, unnormalised.astype(states.dtype), mass)


def _backward(
    smoothing: float, saved: tuple[Array, ...], cotangent: tuple[Array, Totals]
) -> tuple[Array, Array, None, None]:
    """d loss / d logits = softmax - (1 - s) one-hot - s / V, applied term by term.

    The softmax's division and the two sparse terms move to the small [N, D] side of each
    product, so the [N, V] array is only read by the two matrix multiplications.
    """
    states, table, targets, real, unnormalised, mass = saved
    product = partial(jnp.einsum, preferred_element_type=jnp.float32)
    weight = (real * cotangent[0])[:, None]
    expected = product("nv,vd->nd", unnormalised, table.astype(states.dtype)) / mass[:, None]
    wanted = (1 - smoothing) * table[targets] + smoothing * table.mean(0, keepdims=True)
    weighted = states * weight
    d_table = contract_rows(unnormalised, (weighted / mass[:, None]).astype(states.dtype))
    d_table = d_table - smoothing / len(table) * weighted.sum(0, keepdims=True)
    d_table = d_table.at[targets].add((smoothing - 1) * weighted)
    return ((expected - wanted) * weight).astype(states.dtype), d_table, None, None


@partial(jax.custom_vjp, nondiff_argnums=(4,))
def cross_entropy(
    states: Float[Array, "N D"],
    table: Float[Array, "V D"],
    targets: Int[Array, "N"],
    real: Bool[Array, "N"],
    smoothing: float,
) -> tuple[Array, Totals]:
    """The summed loss of logits `states @ table.T`, and totals that carry no gradient."""
    return _forward(states, table, targets, real, smoothing)[0]


cross_entropy.defvjp(_forward, _backward)
