"""The decoder's cache in the search: keys and values, or SSRU states, that are never reordered.

All slots write a step's keys and values at one index of a ring. A hypothesis finds its past there
through backpointers, which name the beam that wrote each index.
"""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from dhaa_jax.algorithm.attention import MASKED


class KeyValue(NamedTuple):
    """One attention block's keys and values."""

    key: Float[Array, "B H S E"]
    value: Float[Array, "B H S E"]


class Cache(NamedTuple):
    """What the decoder needs to take one step in each of B slots, for K hypotheses in each.

    Attributes:
        past: each layer's ring of keys and values, or its SSRU state for each hypothesis.
        cursor: the index of the ring to write at.
        backpointers: the beam whose entry a hypothesis sees at each index of the ring, or -1.
        memory: each layer's keys and values for cross-attention.
        in_source: 0 at the places of `memory` that belong to a slot's sentence, and otherwise -1.
    """

    past: list[Any]
    cursor: Int[Array, ""]
    backpointers: Int[Array, "B K T"]
    memory: list[KeyValue]
    in_source: Int[Array, "B 1 S"]

    def with_step(self, layer: int, key: Array, value: Array) -> KeyValue:
        """Return a layer's ring with this step's keys and values, of [B, K, H, E], written in."""
        ring, steps = self.past[layer], self.backpointers.shape[2]
        # One update for each beam: reshaped for a single update, the ring would be copied.
        for k in range(key.shape[1]):
            ring = [
                lax.dynamic_update_index_in_dim(old, new[:, k], k * steps + self.cursor, 2)
                for old, new in zip(ring, (key, value), strict=True)
            ]
        return KeyValue(*ring)

    def parent_states(self, layer: int) -> Float[Array, "B K D"]:
        """Return the SSRU state of each hypothesis's parent, or zero if it has just begun."""
        parent = self.backpointers[:, :, (self.cursor - 1) % self.backpointers.shape[2], None]
        states = jnp.take_along_axis(self.past[layer], parent, 1, mode="clip")
        return jnp.where(parent < 0, 0, states)


def attend_to_cache(
    query: Float[Array, "B K H E"],
    cached: KeyValue,
    entry_index: Int[Array, "B #K S"],
    bias: Float[Array, "1 H 1 S"] | None = None,
) -> tuple[Float[Array, "B K H E"], Float[Array, "B H K S"]]:
    """Attend at each of S places to the entry that `entry_index` names, or to none.

    The cache holds one run of S places for each entry. The attention weights are returned too.
    """
    (key, value), places = cached, entry_index.shape[-1]
    entries = key.shape[2] // places
    query = query.swapaxes(1, 2) * (1 / math.sqrt(query.shape[-1]))
    all_scores = jnp.einsum("bhke,bhse->bhks", query, key, preferred_element_type=jnp.float32)
    selected = [entry_index[:, None] == j for j in range(entries)]
    scores = jnp.full((*query.shape[:3], places), MASKED, jnp.float32)
    for mask, part in zip(selected, jnp.split(all_scores, entries, axis=-1), strict=True):
        scores = jnp.where(mask, part, scores)
    scores = scores if bias is None else scores + bias
    weights = jnp.exp(scores - scores.max(-1, keepdims=True))
    spread = jnp.concatenate([jnp.where(mask, weights, 0) for mask in selected], -1)
    spread, total = spread.astype(value.dtype), weights.sum(-1, keepdims=True)
    out = jnp.einsum("bhks,bhse->bhke", spread, value, preferred_element_type=jnp.float32)
    return (out / total).astype(value.dtype).swapaxes(1, 2), weights / total
