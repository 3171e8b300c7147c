"""ApplyAttention: multi-head attention that uses only an example's first few heads.

Everywhere in the package `heads` takes two forms. An array gives each example its own count
by masking: this is the reference, and one compilation serves all counts. A Python int gives
the whole batch one count by slicing: this is the fast path, which skips the unused heads.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

Heads: TypeAlias = int | Array
MASKED = -1e30


def apply_attention(
    query: Float[Array, "B T H E"],
    key: Float[Array, "B S G E"],
    value: Float[Array, "B S G E"],
    heads: Heads,
    mask: Bool[Array, "#B #H #T S"] | None = None,
    *,
    dropout: Callable[[Array], Array] | None = None,
    bias: Float[Array, "#B #H T S"] | None = None,
    precision: Any = None,
) -> Float[Array, "B T H E"]:
    """head_h = softmax(Q_h K_h' / sqrt(E)) V_h for h below an example's `heads`, and 0 beyond.

    Args:
        query: [batch, queries, heads, head width], as in `flax.linen.dot_product_attention`.
        key: [batch, keys, key heads, head width]. With fewer heads than `query`, each serves a
            group of consecutive query heads, as in `jax.nn.dot_product_attention`.
        value: the same shape as `key`.
        heads: an integer array of [batch] or [batch, queries], or one Python int for the fast path.
        mask: true where a query may see a key; four axes that broadcast to
            [batch, heads, queries, keys]. A query that sees no key gives 0.
        dropout: a function applied to the attention weights.
        bias: added to the scores; four axes, as `mask` has.
        precision: that of the two matrix products, as in `jax.numpy.einsum`.

    >>> x = jnp.ones((2, 5, 4, 8))
    >>> apply_attention(x, x, x, jnp.array([1, 3]))[:, 0, :, 0].round().tolist()
    [[1.0, 0.0, 0.0, 0.0], [1.0, 1.0, 1.0, 0.0]]
    """
    if mask is not None and mask.ndim != 4:
        raise ValueError(f"mask must broadcast to [batch, heads, queries, keys], got {mask.shape}")
    batch, length, total, _ = query.shape
    check_broadcasts("mask", mask, (batch, total, length, key.shape[1]))
    check_broadcasts("bias", bias, (batch, total, length, key.shape[1]))
    used, used_keys = whole_groups(heads, total, key.shape[2])
    if not isinstance(heads, int):
        check_heads(heads, total)
    elif heads < used:  # The rest of the last group is computed, and so must be masked.
        heads = jnp.asarray(heads)
    query, key, value = query[:, :, :used], key[:, :, :used_keys], value[:, :, :used_keys]
    mask, bias = jax.tree.map(lambda x: x[:, :used], (mask, bias))
    out, _ = attend_all_heads(query, key, value, mask, bias, dropout, precision)
    return jnp.pad(mask_heads(out, heads), ((0, 0), (0, 0), (0, total - used), (0, 0)))


def attend_all_heads(
    query: Float[Array, "B T H E"],
    key: Float[Array, "B S G E"],
    value: Float[Array, "B S G E"],
    mask: Bool[Array, "#B #H #T S"] | None,
    bias: Float[Array, "#B #H T S"] | None = None,
    dropout: Callable[[Array], Array] | None = None,
    precision: Any = None,
) -> tuple[Float[Array, "B T H E"], Float[Array, "B H T S"]]:
    """Return softmax(Q K' / sqrt(E) + bias) V for every head, and the weights before dropout."""
    (batch, length, heads, width), (_, keys, key_heads, _) = query.shape, key.shape
    group = heads // key_heads
    if group > 1:  # A group's heads become further queries of their key head.
        query = query.reshape(batch, length, key_heads, group, width).transpose(0, 3, 1, 2, 4)
        query = query.reshape(batch, group * length, key_heads, width)
    product = partial(jnp.einsum, precision=precision)
    wide = jnp.float32 if query.dtype == jnp.float16 else None  # The product could overflow.
    scores = product("bthe,bshe->bhts", query, key, preferred_element_type=wide)
    scores = scores.reshape(scores.shape[0], heads, length, keys)
    scores = scores.astype(jnp.promote_types(scores.dtype, jnp.float32)) * (1 / math.sqrt(width))
    if bias is not None:
        scores = scores + bias
    if mask is not None:
        scores = jnp.where(mask, scores, MASKED)
    weights = _softmax(scores, value.dtype)
    kept = weights if dropout is None else dropout(weights)
    kept = kept.reshape(kept.shape[0], key_heads, group * length, keys)
    out = product("bhts,bshe->bthe", kept, value)
    if group > 1:
        out = out.reshape(out.shape[0], group, length, key_heads, -1).transpose(0, 2, 3, 1, 4)
        out = out.reshape(out.shape[0], length, heads, -1)
    return out, weights


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def _softmax(scores: Array, dtype: Any) -> Array:
    """exp(s_i) / sum_j exp(s_j) over the last axis; a wholly masked row gets no weight at all."""
    top = jnp.maximum(scores.max(-1, keepdims=True), MASKED / 2)
    weights = jnp.exp(scores - top)
    return (weights * (1 / jnp.maximum(weights.sum(-1, keepdims=True), 1))).astype(dtype)


@_softmax.defjvp
def _softmax_jvp(dtype: Any, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """With this rule, the backward pass stores only the result, in the result's precision."""
    result, (tangent,) = _softmax(*primals, dtype), tangents
    weights = result.astype(tangent.dtype)
    return result, (weights * (tangent - (weights * tangent).sum(-1, keepdims=True))).astype(dtype)


def computed_heads(heads: Heads, total: int) -> int:
    """Return how many of `total` heads must be computed: all of them for an array of counts."""
    if not isinstance(heads, int):
        return total
    if not 1 <= heads <= total:
        raise ValueError(f"heads must be from 1 to {total}, got {heads}")
    return heads


def check_heads(heads: Any, total: int) -> None:
    """Refuse an array of head counts that are not integers or, if known, not from 0 to `total`."""
    traced = isinstance(heads, jax.core.Tracer)
    known = not traced and getattr(heads, "is_fully_addressable", True)
    counts = np.asarray(heads) if known else heads
    if not jnp.issubdtype(counts.dtype, jnp.integer):
        raise ValueError(f"heads must be integers, got {counts.dtype}")
    if known and (outside := counts[(counts < 0) | (counts > total)]).size:
        raise ValueError(f"heads must be from 0 to {total}, got {outside[0]}")


def broadcasts(shape: tuple[int, ...], full: tuple[int, ...]) -> bool:
    """Tell whether an array of `shape` broadcasts to `full`."""
    pairs = zip(reversed(shape), reversed(full), strict=False)
    return all(size == 1 for size in shape[: -len(full)]) and all(a in (1, b) for a, b in pairs)


def check_broadcasts(name: str, array: Any, full: tuple[int, ...]) -> None:
    """Refuse a mask or bias that does not broadcast to `full`."""
    if array is not None and not broadcasts(np.shape(array), full):
        raise ValueError(f"{name} must broadcast to {full}, got {np.shape(array)}")


def whole_groups(heads: Heads, total: int, key_heads: int) -> tuple[int, int]:
    """Return how many query heads and key heads to compute, rounded up to groups of one size."""
    if total % key_heads:
        raise ValueError(f"{total} query heads do not divide among {key_heads} key heads")
    group, used = total // key_heads, computed_heads(heads, total)
    used_keys = -(-used // group)
    return (used if used_keys == 1 else used_keys * group), used_keys


def mask_heads(x: Float[Array, "*N H E"], heads: Heads) -> Float[Array, "*N H E"]:
    """Zero the heads past each count, for counts along x's first axes. An int masks nothing."""
    if isinstance(heads, int):
        return x
    counts = jnp.expand_dims(heads, range(jnp.ndim(heads), x.ndim))
    return jnp.where(jnp.arange(x.shape[-2]).reshape(*[1] * (x.ndim - 2), -1, 1) < counts, x, 0)
