"""`DynamicHeadAttention` for Flax NNX."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from flax import nnx
from jax import Array

from dhaa_jax.algorithm.attention import Heads
from dhaa_jax.algorithm.dynamic import QUANTILES, Cache, Call
from dhaa_jax.algorithm.projected import LayerParams

__all__ = ["DynamicHeadAttention"]

_UNSUPPORTED = "num_kv_heads", "attention_fn", "precision"


class DynamicHeadAttention(nnx.MultiHeadAttention):
    """`nnx.MultiHeadAttention` that gives each query as many heads as its complexity calls for.

    It keeps running quantiles of complexity as `nnx.BatchStat`, which follow the data after
    `train()` and stay after `eval()`, as BatchNorm's do. Before any update it uses all heads.
    `budget`, `tiers`, `momentum`, `axis_name` and `fast_path` are those of
    `dhaa_jax.DynamicHeadAttention`, and the other arguments are Flax's.

    >>> layer = DynamicHeadAttention(8, 32, budget=0.5, rngs=nnx.Rngs(0))
    >>> layer(jnp.ones((16, 10, 32))).shape
    (16, 10, 32)
    """

    def __init__(
        self,
        num_heads: int,
        in_features: int,
        qkv_features: int | None = None,
        out_features: int | None = None,
        *,
        budget: float = 0.6,
        tiers: Sequence[int] | None = None,
        momentum: float = 0.99,
        axis_name: str | None = None,
        fast_path: bool = True,
        use_running_average: bool = False,
        **options: Any,
    ) -> None:
        if refused := [name for name in _UNSUPPORTED if options.get(name) is not None]:
            raise TypeError(f"DynamicHeadAttention does not take {', '.join(refused)}")
        super().__init__(num_heads, in_features, qkv_features, out_features, **options)
        self.budget, self.tiers = budget, tiers and tuple(tiers)
        self.momentum, self.axis_name, self.fast_path = momentum, axis_name, fast_path
        self.use_running_average = use_running_average
        self.quantiles = nnx.BatchStat(jnp.zeros(QUANTILES))
        self.updates = nnx.BatchStat(jnp.zeros(()))
        self.cached_input: Any = nnx.data(None)

    def _cache_inputs(self) -> None:
        if self.cached_key is not None:
            shape = *self.cached_key.shape[:-2], self.in_kv_features
            if self.cached_input is None or self.cached_input.shape != shape:
                self.cached_input = nnx.Cache(jnp.zeros(shape))

    def init_cache(self, input_shape: Any, dtype: Any = jnp.float32) -> None:
        """Create the cache for decoding inputs of [batch..., length, features]."""
        super().init_cache(input_shape, dtype)
        self._cache_inputs()

    def set_view(
        self,
        deterministic: bool | None = None,
        decode: bool | None = None,
        batch_size: Any = None,
        max_length: int | None = None,
        use_running_average: bool | None = None,
    ) -> None:
        """Set the attributes that `nnx.view` changes."""
        super().set_view(deterministic, decode, batch_size, max_length)
        self._cache_inputs()
        if use_running_average is not None:
            self.use_running_average = use_running_average

    def _parameters(self) -> LayerParams:
        names = "query", "key", "value", "out", *("query_ln", "key_ln") * self.normalize_qk
        return {name: nnx.to_pure_dict(nnx.state(getattr(self, name), nnx.Param)) for name in names}

    def __call__(  # type: ignore[override]
        self,
        inputs_q: Array,
        inputs_k: Array | None = None,
        inputs_v: Array | None = None,
        *,
        mask: Array | None = None,
        token_mask: Array | None = None,
        heads: Heads | None = None,
        deterministic: bool | None = None,
        rngs: Any = None,
        sow_weights: bool = False,
        decode: bool | None = None,
        is_causal: bool = False,
    ) -> Array:
        """As Flax's, with the Linen layer's `token_mask` and `heads`.

        `sow_weights` sows `attention_weights` and `query_heads` as `nnx.Intermediate`.
        """
        inputs_k = inputs_q if inputs_k is None else inputs_k
        inputs = inputs_q, inputs_k, inputs_k if inputs_v is None else inputs_v
        cache = None
        if self.decode if decode is None else decode:
            if self.cached_input is None:
                raise ValueError("call init_cache before decoding")
            cache = Cache(*(getattr(self, name)[...] for name in Cache._fields))
        elif is_causal:
            causal = jnp.tri(inputs_q.shape[-2], inputs_k.shape[-2], dtype=bool)
            mask = causal if mask is None else jnp.logical_and(*jnp.broadcast_arrays(mask, causal))
        call = Call(self, self._parameters(), inputs, mask, token_mask, cache)
        counts = call.allocated(self.quantiles[...]) if heads is None else call.given(heads)
        if heads is None and not self.use_running_average and not cache:
            self.quantiles[...] = call.calibrated(self.quantiles[...], self.updates[...])
            self.updates[...] += 1
        key = None
        if self.dropout_rate and not (
            self.deterministic if deterministic is None else deterministic
        ):
            stream = self.rngs if rngs is None else getattr(rngs, "dropout", rngs)
            if stream is None:
                raise ValueError("dropout needs rngs, since keep_rngs is false")
            key = stream()
        y, weights, cache = call.run(counts, heads is None, key, sow_weights)
        if sow_weights:
            self.sow(nnx.Intermediate, "attention_weights", weights)
            self.sow(
                nnx.Intermediate,
                "query_heads",
                call.unflat(jnp.asarray(counts)) if heads is None else heads,
            )
        for name, value in cache._asdict().items() if cache else ():
            getattr(self, name)[...] = value
        return y
