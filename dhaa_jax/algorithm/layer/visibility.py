"""Which keys each query sees, with no array of queries by keys unless the caller gave one."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from dhaa_jax.algorithm.layer.kernel import Conditions, all_of, causal_mask, length_mask
from dhaa_jax.algorithm.layer.scoring import causal_complexity, empty_sums, masked_complexity

# Models that mask by adding a bias use -10,000 or less.
_HIDING_BIAS = -5000


class Visibility(NamedTuple):
    """The keys that each query sees in at least one head.

    Attributes:
        keys: the keys seen. The queries' axis is of size 1 unless there is a dense mask or bias.
        is_causal: whether later keys are hidden too. If `keys` is dense, it says so instead.
        queries: which queries are real and see a key.
    """

    keys: Bool[Array, "B #T S"]
    is_causal: bool
    queries: Bool[Array, "B #T"]


def visibility(conditions: Conditions, is_causal: bool, shape: tuple[int, int, int]) -> Visibility:
    """Combine the masks, the bias and the lengths, for `shape` of [batch, queries, keys]."""
    batch, queries, keys = shape
    mask = all_of(
        jnp.ones((batch, 1, 1, keys), bool),
        conditions.mask,
        None if conditions.bias is None else conditions.bias > _HIDING_BIAS,
        length_mask(conditions.key_value_seq_lengths, keys),
    )
    assert mask is not None
    visible = mask.any(1)
    if is_causal and (visible.shape[1] > 1 or queries != keys):
        visible, is_causal = visible & causal_mask(queries, keys)[0], False
    seeing = visible.any(2)
    if is_causal:
        seeing = seeing & (jnp.arange(queries)[None] >= visible.argmax(2))
    if (real := length_mask(conditions.query_seq_lengths, queries)) is not None:
        seeing = seeing & real[:, 0, 0]
    return Visibility(visible, is_causal, seeing)


def score_queries(x: Float[Array, "B S D"], visible: Visibility) -> Float[Array, "B #T"]:
    """Score each query on the keys' inputs `x`, or each example if all its queries see alike."""
    if visible.is_causal:
        return causal_complexity(x, visible.keys[:, 0], empty_sums(x))[0]
    return masked_complexity(x, visible.keys)


def score_weights(visible: Visibility, columns: int) -> Float[Array, "B #T"]:
    """Weigh `columns` scores of each example, so that together they count as its real keys do."""
    tokens = visible.keys.any(1).sum(1, keepdims=True)
    seeing = visible.queries if columns > 1 else visible.queries.any(1, keepdims=True)
    return seeing * (tokens / jnp.maximum(seeing.sum(1, keepdims=True), 1))
