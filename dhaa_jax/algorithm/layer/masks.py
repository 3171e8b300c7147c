"""Which keys each query sees, with no array of queries by keys unless the caller gave one."""

from functools import reduce
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Int

from dhaa_jax.algorithm.layer.inputs import Inputs

# Models that mask by adding a bias use -10,000 or less.
_HIDING_BIAS = -5000


def all_of(*masks: Array | None) -> Any:
    """Return the conjunction of the masks that are given, or None if none is."""
    given = [mask for mask in masks if mask is not None]
    return reduce(jnp.logical_and, given) if given else None


def length_mask(lengths: Int[Array, "B"] | None, size: int) -> Bool[Array, "B 1 1 S"] | None:
    """Return a mask that is true at the first `lengths` of `size` positions."""
    return None if lengths is None else (jnp.arange(size)[None] < lengths[:, None])[:, None, None]


def causal_mask(queries: int, keys: int, offset: Array | int = 0) -> Bool[Array, "1 1 T S"]:
    """Return a mask under which query t sees the keys up to t + offset."""
    return (jnp.arange(keys)[None] <= jnp.arange(queries)[:, None] + offset)[None, None]


class Visibility(NamedTuple):
    """The keys that each query sees in at least one head.

    Attributes:
        keys: the keys seen. The queries' axis is of size 1 unless there is a dense mask or bias.
        is_causal: whether later keys are hidden too. A dense `keys` already hides them.
        queries: true at the queries that are within their example's length, and see a key.
        real: true at those queries that are not padding. In self-attention, a query is padding if
            no query sees its key.
    """

    keys: Bool[Array, "B #T S"]
    is_causal: bool
    queries: Bool[Array, "B #T"]
    real: Bool[Array, "B #T"]


def visibility(inputs: Inputs, keys: int, is_causal: bool, is_self: bool = False) -> Visibility:
    """Combine the mask, the bias and the lengths of flat inputs that have this many `keys`."""
    batch, queries, _ = inputs.queries.shape
    visible = all_of(
        jnp.ones((batch, 1, 1, keys), bool),
        inputs.mask,
        None if inputs.bias is None else inputs.bias > _HIDING_BIAS,
        length_mask(inputs.key_value_seq_lengths, keys),
    ).any(1)
    if is_causal and (visible.shape[1] != 1 or queries != keys):
        visible, is_causal = visible & causal_mask(queries, keys)[0], False
    seeing = visible.any(2)
    if is_causal:
        seeing = seeing & (jnp.arange(queries)[None] >= visible.argmax(2))
    if (within_length := length_mask(inputs.query_seq_lengths, queries)) is not None:
        seeing = seeing & within_length[:, 0, 0]
    return Visibility(visible, is_causal, seeing, seeing & visible.any(1) if is_self else seeing)
