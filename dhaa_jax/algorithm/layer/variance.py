"""V and L for each query, as `variance_and_length` gives them for the keys that the query sees.

V and L need three totals over those keys: their number, their sum, and the sum of their squares.
A dense mask gives the totals by a matrix product, and a causal mask by running sums, which decoding
keeps in its cache. Each way adds in another order, and a rounding error that moved a score across a
threshold would change the head count. So each term is split into a multiple of a power of two,
whose sum is exact in any order, and a small remainder, whose rounding errors are negligible.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from dhaa_jax.algorithm.complexity import variance_and_length
from dhaa_jax.algorithm.layer.meshes import make_varying, varying_axes

# Relative to the first token's largest feature. Sums are exact for some 30,000 tokens.
_UNIT, _SQUARE_UNIT = 2.0**-10, 2.0**-12
# A long sequence is scored in this many blocks in turn, which bounds the temporary memory.
_BLOCKS, _SHORTEST_BLOCK = 8, 512


class RunningSums(NamedTuple):
    """Totals over the real tokens so far, from which the first real token is subtracted.

    The axis of size 2 holds the exact part of a sum and its remainder.
    """

    first_token: Float[Array, "B D"]
    token_count: Float[Array, "B"]
    token_sum: Float[Array, "B 2 D"]
    square_sum: Float[Array, "B 2"]


def empty_sums(x: Float[Array, "*B S D"]) -> RunningSums:
    """Return the running sums before any token, sharded as the batch of `x` is."""
    zeros = jnp.zeros_like(x[..., 0, :], jnp.promote_types(x.dtype, jnp.float32))
    pair = jnp.stack([zeros, zeros], -2)
    return RunningSums(zeros, zeros[..., 0], pair, pair[..., 0])


def _split(x: Array, unit: Array) -> tuple[Array, Array]:
    """Return the nearest multiple of `unit`, and the remainder."""
    exact = jnp.round(x * (1 / unit)) * unit
    return exact, x - exact


def _product(a: Array, b: Array | float) -> Array:
    """Return a * b less its last bit, so that no compiler fuses it with the next addition."""
    info = jnp.finfo(a.dtype)
    return lax.reduce_precision(a * b, info.nexp, info.nmant - 1)


def _mean_square(x: Array, unit: Array) -> Array:
    exact, remainder = _split(_product(x, x), unit)
    return _product(exact.sum(-1) + remainder.sum(-1), 1 / x.shape[-1])


def _variance(
    x: Array, real: Array, total: Callable[[Array], Array], before: RunningSums
) -> tuple[Array, Array, RunningSums]:
    """Return each query's V and L, and the sums of the last query.

    `total` takes terms of [B, S, N] to each query's totals of [B, T, N].
    """
    real = real[:, :, None]
    x = jnp.where(real, x.astype(before.first_token.dtype), 0)
    # Subtracting the first real token avoids cancellation. A causal mask hides it from no query.
    is_first = jnp.arange(x.shape[1])[None, :, None] == real.argmax(1, keepdims=True)
    started = before.token_count[:, None] > 0
    first = jnp.where(started, before.first_token, jnp.where(is_first, x, 0).sum(1))
    x = jnp.where(real, x - first[:, None], 0)
    # With no mantissa, the scale is a power of two.
    scale = lax.reduce_precision(jnp.abs(first).max(1), exponent_bits=8, mantissa_bits=0)
    scale = jnp.where((scale > 2.0**-40) & (scale < 2.0**40), scale, 1)[:, None, None]
    unit, square_unit = scale * _UNIT, scale * scale * _SQUARE_UNIT

    parts = _split(x, unit)
    sums = [before.token_sum[:, None, i] + total(part) for i, part in enumerate(parts)]
    parts = _split(_mean_square(x, square_unit)[:, :, None], square_unit)
    scalars = total(jnp.concatenate([real.astype(x.dtype), *parts], 2))
    count = before.token_count[:, None] + scalars[:, :, 0]
    squares = before.square_sum[:, None] + scalars[:, :, 1:]

    # Without the barrier, XLA rounds differently where it knows the counts in advance.
    count = lax.optimization_barrier(count)
    share = 1 / jnp.maximum(count, 1)
    mean = (sums[0] + sums[1]) * share[:, :, None]
    variance = _product(squares.sum(2), share) - _mean_square(mean, square_unit)
    variance = jnp.where(count > 1, jnp.maximum(variance, 0), 0)
    last = jnp.stack([part[:, -1] for part in sums], 1)
    return variance, count, RunningSums(first, count[:, -1], last, squares[:, -1])


@jax.jit
def masked_variance(x: Float[Array, "B S D"], visible: Bool[Array, "B T S"]) -> tuple[Array, Array]:
    """Measure each query over the keys that a dense mask lets it see."""
    if visible.shape[1] == 1:  # The barrier keeps XLA from slowly folding a constant mask.
        variance, length = variance_and_length(x, lax.optimization_barrier(visible[:, 0]))
        return variance[:, None], length[:, None]

    def total(terms: Array) -> Array:
        return jnp.matmul(visible.astype(terms.dtype), terms, precision="highest")

    return _variance(x, visible.any(1), total, empty_sums(x))[:2]


@jax.jit
def causal_variance(
    x: Float[Array, "B S D"], real: Bool[Array, "B S"], before: RunningSums
) -> tuple[Array, Array, RunningSums]:
    """Measure each position over the real tokens up to it, in time and memory linear in S."""
    batch, length, _ = x.shape
    if jax.export.is_symbolic_dim(length) or length < 2 * _SHORTEST_BLOCK:
        return _variance(x, real, lambda terms: terms.cumsum(1), before)
    blocks = min(_BLOCKS, length // _SHORTEST_BLOCK)
    size = -(-length // blocks)

    def advance(sums: RunningSums, start: Array) -> tuple[RunningSums, Array]:
        block, block_real = (lax.dynamic_slice_in_dim(a, start, size, 1) for a in (x, real))
        variance, count, sums = _variance(block, block_real, lambda terms: terms.cumsum(1), sums)
        return sums, jnp.stack([variance, count])

    padding = (0, 0), (0, blocks * size - length)
    x, real = jnp.pad(x, (*padding, (0, 0))), jnp.pad(real, padding)
    before = make_varying(before, varying_axes((x, real, before)))
    after, both = lax.scan(advance, before, jnp.arange(blocks) * size)
    variance, count = jnp.moveaxis(both, 0, 2).reshape(2, batch, -1)[:, :, :length]
    return variance, count, after
