"""One call of a public layer, whichever of Flax's two module systems holds its state."""

import math
from functools import cached_property, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from dhaa_jax.algorithm.allocation import allocate_heads, weighted_quantiles
from dhaa_jax.algorithm.attention import Heads, computed_heads
from dhaa_jax.algorithm.budget import default_tiers, thresholds_for
from dhaa_jax.algorithm.complexity import assess_complexity, query_complexity
from dhaa_jax.algorithm.projected import (
    Examples,
    LayerParams,
    attend,
    attend_by_tier,
    combine,
    project,
)

QUANTILES = 129


class Cache(NamedTuple):
    """Flax's key-value cache, and the inputs so far, on which complexity is measured."""

    cached_key: Array
    cached_value: Array
    cache_index: Array
    cached_input: Array


class Call:
    """One call's arguments, flattened to one batch axis. `layer` is the Linen or NNX module."""

    def __init__(
        self,
        layer: Any,
        params: LayerParams,
        inputs: tuple[Array, ...],
        mask: Array | None,
        token_mask: Array | None,
        cache: Cache | None,
    ) -> None:
        self._layer, self._params, self._cache = layer, params, cache
        self.batch_shape = inputs[0].shape[:-2]
        dtype = layer.dtype or jnp.result_type(*inputs, float)
        flat = {id(x): jnp.asarray(self._flat(x, 2), dtype) for x in inputs}
        self._inputs = tuple(flat[id(x)] for x in inputs)
        self._keys = self._flat(inputs[1], 2)
        masks = [] if mask is None else [self._flat(jnp.asarray(mask, bool), 3, shared=True)]
        if token_mask is not None:
            masks.append(self._flat(jnp.asarray(token_mask, bool), 1, shared=True)[:, None, None])
        if cache:
            self._keys = self._written(cache.cached_input, self._keys, cache.cache_index)
            positions = cache.cache_index + jnp.arange(inputs[0].shape[-2])[:, None]
            masks.append((jnp.arange(self._keys.shape[1])[None] <= positions)[None, None])
        self._mask = reduce(jnp.logical_and, masks) if masks else None

    def _flat(self, x: Array, rank: int, shared: bool = False) -> Array:
        """Merge the axes before the last `rank`. A `shared` array keeps a batch axis of size 1."""
        x = x.reshape((1,) * (rank - x.ndim) + x.shape)
        if shared and math.prod(x.shape[:-rank]) == 1:
            return x.reshape(1, *x.shape[-rank:])
        return jnp.broadcast_to(x, self.batch_shape + x.shape[-rank:]).reshape(-1, *x.shape[-rank:])

    def _written(self, cached: Array, new: Array, index: Array) -> Array:
        if cached.shape[: len(self.batch_shape)] != self.batch_shape:
            raise ValueError(f"the cache is of shape {cached.shape}, for another batch than this")
        flat = self._flat(cached, new.ndim - 1)
        return lax.dynamic_update_slice_in_dim(flat, new.astype(flat.dtype), index, 1)

    def unflat(self, x: Array) -> Array:
        """Restore the caller's batch axes."""
        return x.reshape(self.batch_shape + x.shape[1:])

    @property
    def tiers(self) -> tuple[int, ...]:
        """The head counts that an example can be given."""
        total = self._layer.num_heads
        tiers = tuple(self._layer.tiers or default_tiers(total))
        if tiers[-1] != total:
            raise ValueError(f"tiers must end at num_heads ({total}), got {tiers}")
        return tiers

    @cached_property
    def _scores(self) -> tuple[Array, Array]:
        """Each query's complexity, and its weight: an example's weights sum to its token count."""
        keys = lax.stop_gradient(self._keys)
        visible = jnp.ones((1, 1, 1), bool) if self._mask is None else self._mask.any(1)
        visible = jnp.broadcast_to(visible, (len(keys), visible.shape[1], keys.shape[1]))
        seeing, tokens = visible.any(2), visible.any(1).sum(1, keepdims=True)
        if visible.shape[1] == 1:
            return assess_complexity(keys, visible[:, 0])[:, None], tokens
        shares = seeing / jnp.maximum(seeing.sum(1, keepdims=True), 1)
        return query_complexity(keys, visible), shares * tokens

    def measured(self, axis_name: str | None = None) -> Array:
        """Return the quantiles of complexity in this batch, pooled over `axis_name`."""
        pooled = tuple(x.ravel() for x in self._scores)
        if axis_name:
            pooled = lax.all_gather(pooled, axis_name, tiled=True)
        return weighted_quantiles(pooled[0], pooled[1], QUANTILES)

    def calibrated(self, quantiles: Array, updates: Array) -> Array:
        """Update the running quantiles. Early updates take a plain mean, to forget the start."""
        share = jnp.maximum(1 - self._layer.momentum, 1 / (updates + 1))
        return (1 - share) * quantiles + share * self.measured(self._layer.axis_name)

    def allocated(self, quantiles: Array) -> Array:
        """Return head counts of [batch, queries], or [batch, 1] if queries see the same keys."""
        thresholds = thresholds_for(quantiles, self._layer.budget, self.tiers)
        return allocate_heads(self._scores[0], thresholds, self.tiers)

    def given(self, heads: Heads) -> Heads:
        """Reshape the caller's head counts to [batch, 1] or [batch, queries]."""
        if isinstance(heads, int) or jnp.size(heads) == 1:
            return heads if isinstance(heads, int) else jnp.reshape(heads, (1, 1))
        return jnp.reshape(heads, (len(self._keys), -1))

    def _dropout_factors(self, key: Array) -> Array:
        layer, query = self._layer, self._inputs[0]
        first = (1, 1) if layer.broadcast_dropout else (len(query), layer.num_heads)
        shape = *first, query.shape[1], self._keys.shape[1]
        kept = jax.random.bernoulli(key, 1 - layer.dropout_rate, shape)
        return kept.astype(query.dtype) / max(1 - layer.dropout_rate, 1e-9)

    def run(
        self, heads: Heads, allocated: bool, dropout_key: Array | None, weights_wanted: bool
    ) -> tuple[Array, Array | None, Cache | None]:
        """Return the output, attention weights and next cache. `allocated`: the layer chose."""
        layer, params, cache = self._layer, self._params, self._cache
        dropout = None if dropout_key is None else self._dropout_factors(dropout_key)
        examples = Examples(self._inputs, self._mask, dropout, heads)
        if cache:
            # A later query may use any head, so all of them are projected.
            query, *new = project(params, self._inputs, layer.num_heads)
            index = cache.cache_index
            key, value = (self._written(*pair, index) for pair in zip(cache, new, strict=False))
            examples = examples._replace(
                inputs=(query, key.astype(query.dtype), value.astype(query.dtype))
            )
            y, weights = combine(params, examples, computed_heads(heads, layer.num_heads))
            cache = Cache(
                self.unflat(key),
                self.unflat(value),
                index + query.shape[1],
                self.unflat(self._keys),
            )
        elif allocated and layer.fast_path and layer.budget < 1 and not weights_wanted:
            return self.unflat(attend_by_tier(params, examples, self.tiers)), None, None
        else:
            y, weights = attend(params, examples)
        return self.unflat(y), self.unflat(weights), cache
