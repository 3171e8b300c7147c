"""The cache for decoding: Flax's keys, values and index, and what the policy needs of the past."""

from collections.abc import Mapping
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax

from dhaa_jax.algorithm.layer.inputs import Inputs, flatten
from dhaa_jax.algorithm.layer.masks import all_of, causal_mask
from dhaa_jax.algorithm.layer.variance import RunningSums

Cache: TypeAlias = Mapping[str, Array]

POLICY_NAMES = *RunningSums._fields, "cached_input", "cached_token"
CACHE_NAMES = "cached_key", "cached_value", "cache_index", *POLICY_NAMES


def check_cache(cache: Cache, queries: Array) -> None:
    """Refuse the cache of another batch, and a step past its end unless `jit` hides the index."""
    index, shape = cache["cache_index"], cache["cached_key"].shape
    batch, steps, size = queries.shape[:-2], queries.shape[-2], shape[-3]
    if not isinstance(index, jax.core.Tracer) and index + steps > size:
        raise ValueError(
            f"the cache is full: it holds {size} tokens, and this needs {index + steps}"
        )
    if shape[:-3] != batch:
        raise ValueError(f"the cache is of shape {shape}, for another batch than {batch}")


def flat_cache(cache: Cache, batch: tuple[int, ...]) -> Cache:
    """Give the cache's arrays one batch axis."""
    return jax.tree.map(lambda x: flatten(x, batch, x.ndim - len(batch)) if x.ndim else x, cache)


def update_cache(cache: Cache, **arrays: Array) -> Cache:
    """Return the cache with the new tokens' arrays written at its index, which does not move."""
    index = cache["cache_index"]
    return dict(cache) | {
        name: lax.dynamic_update_slice_in_dim(cache[name], x.astype(cache[name].dtype), index, 1)
        for name, x in arrays.items()
    }


def hide_later_keys(inputs: Inputs, cache: Cache) -> Inputs:
    """Hide the cache's keys after each new token, and count query lengths from the first one."""
    index, (batch, steps, _) = cache["cache_index"], inputs.queries.shape
    if (lengths := inputs.query_seq_lengths) is not None:
        inputs = inputs._replace(query_seq_lengths=jnp.clip(lengths - index, 0, steps))
    if steps != 1:
        causal = causal_mask(steps, cache["cached_key"].shape[1], index)
        return inputs._replace(mask=all_of(inputs.mask, causal))
    lengths = inputs.key_value_seq_lengths
    lengths = jnp.full(batch, index + 1) if lengths is None else jnp.minimum(lengths, index + 1)
    return inputs._replace(key_value_seq_lengths=lengths)
