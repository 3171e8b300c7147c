"""The cache for decoding: Flax's keys, values and index, and what the policy needs of the past."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax

from dhaa_jax.algorithm.layer.arguments import BatchAxes
from dhaa_jax.algorithm.layer.kernel import MasksAndBias, all_of, causal_mask
from dhaa_jax.algorithm.layer.scoring import RunningSums

Cache: TypeAlias = Mapping[str, Array]

POLICY_NAMES = *RunningSums._fields, "cached_input", "cached_token"
CACHE_NAMES = "cached_key", "cached_value", "cache_index", *POLICY_NAMES


def check_room(cache: Cache, steps: int) -> None:
    """Refuse to decode past the cache's end, unless `jit` hides the index."""
    index, size = cache["cache_index"], cache["cached_key"].shape[-3]
    if not isinstance(index, jax.core.Tracer) and index + steps > size:
        raise ValueError(
            f"the cache is full: it holds {size} tokens, and this needs {index + steps}"
        )


def flat_cache(cache: Cache, batch: BatchAxes) -> Cache:
    """Give the cache's arrays one batch axis."""
    shape, rank = cache["cached_key"].shape, len(batch.shape)
    if shape[:-3] != batch.shape:
        raise ValueError(f"the cache is of shape {shape}, for another batch than {batch.shape}")
    return {name: batch.flatten(x, x.ndim - rank) if x.ndim else x for name, x in cache.items()}


def update_cache(cache: Cache, key: Array, value: Array) -> Cache:
    """Write new keys and values at the cache's index, and move the index past them."""
    index = cache["cache_index"]
    return {**cache, "cache_index": index + key.shape[1]} | {
        name: lax.dynamic_update_slice_in_dim(cache[name], x.astype(cache[name].dtype), index, 1)
        for name, x in (("cached_key", key), ("cached_value", value))
    }


def decoding_masks(masks: MasksAndBias, cache: Cache, steps: int) -> MasksAndBias:
    """Hide the keys after each of `steps` new tokens, and count query lengths from the first."""
    index, (batch, keys, *_) = cache["cache_index"], cache["cached_key"].shape
    if masks.query_seq_lengths is not None:
        masks = masks._replace(
            query_seq_lengths=jnp.clip(masks.query_seq_lengths - index, 0, steps)
        )
    if steps != 1:
        return masks._replace(mask=all_of(masks.mask, causal_mask(steps, keys, index)))
    lengths: Any = masks.key_value_seq_lengths
    lengths = jnp.full(batch, index + 1) if lengths is None else jnp.minimum(lengths, index + 1)
    return masks._replace(key_value_seq_lengths=lengths)
