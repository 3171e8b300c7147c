"""`DynamicHeadAttention` for Flax NNX."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

from dhaa_jax.algorithm.layer.cache import CACHE_NAMES, POLICY_NAMES
from dhaa_jax.algorithm.layer.calibration import Calibration, empty_calibration
from dhaa_jax.algorithm.layer.call import State, call_layer
from dhaa_jax.algorithm.layer.inputs import Call, Inputs
from dhaa_jax.algorithm.layer.policy import RouterPolicy, policy_of
from dhaa_jax.algorithm.policies import Policy

__all__ = ["DynamicHeadAttention"]

# Flax has deprecated these, and the layer's projections would not use them.
_UNSUPPORTED = "qkv_dot_general", "out_dot_general", "qkv_dot_general_cls", "out_dot_general_cls"


class _BalanceLoss(nnx.Variable):
    """A routed layer's balance loss in its latest training call."""


class DynamicHeadAttention(nnx.MultiHeadAttention):
    """`nnx.MultiHeadAttention` that gives each query as many heads as its complexity calls for.

    The layer keeps running quantiles of complexity as `nnx.BatchStat`. As with BatchNorm, they
    follow the data after `train()`, and stay fixed after `eval()`. `dhaa_jax.DynamicHeadAttention`
    documents `attention_fn` and the arguments that are named here; the other `options` are Flax's.
    After a training call of a routed layer, `balance_loss[...]` is the term to add to the loss.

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
        num_kv_heads: int | None = None,
        in_kv_features: int | None = None,
        *,
        budget: float = 0.6,
        tiers: Sequence[int] | None = None,
        momentum: float = 0.99,
        axis_name: str | tuple[str, ...] | None = None,
        fast_path: bool | None = None,
        policy: str | Policy = "dhaa",
        normalise: bool = True,
        shared_heads: int | None = None,
        position_fn: Callable[[Array, Array], Array] | None = None,
        cache_inputs: bool = False,
        use_running_average: bool = False,
        **options: Any,
    ) -> None:
        if refused := [name for name in _UNSUPPORTED if options.get(name) is not None]:
            raise TypeError(f"DynamicHeadAttention does not take {', '.join(refused)}")
        features = in_features, qkv_features, out_features
        super().__init__(num_heads, *features, num_kv_heads, in_kv_features, **options)
        self.budget, self.tiers = budget, tiers and tuple(tiers)
        self.momentum, self.axis_name, self.fast_path = momentum, axis_name, fast_path
        self.position_fn, self.cache_inputs = position_fn, cache_inputs
        self.policy, self.normalise, self.shared_heads = policy, normalise, shared_heads
        if isinstance(router := policy_of(self), RouterPolicy):
            common = {key: options[key] for key in ("param_dtype", "rngs") if key in options}
            self.router = nnx.Linear(in_features, router.routed_heads, use_bias=False, **common)
            self.balance_loss = _BalanceLoss(jnp.zeros(()))
        self.use_running_average = use_running_average
        self.quantiles, self.updates = map(nnx.BatchStat, empty_calibration())
        for name in POLICY_NAMES:
            setattr(self, name, nnx.data(None))

    def _init_policy_cache(self) -> None:
        assert self.cached_key is not None
        shape = *self.cached_key.shape[:-2], self.in_kv_features
        inputs = jnp.zeros(shape, jnp.promote_types(self.cached_key.dtype, jnp.float32))
        for name, value in policy_of(self).empty_cache(inputs).items():
            setattr(self, name, nnx.Cache(value))

    def init_cache(self, input_shape: Any, dtype: Any = jnp.float32) -> None:
        """Create the cache for decoding inputs of [batch..., length, features]."""
        super().init_cache(input_shape, dtype)
        self._init_policy_cache()

    def set_view(
        self,
        deterministic: bool | None = None,
        decode: bool | None = None,
        batch_size: Any = None,
        max_length: int | None = None,
        use_running_average: bool | None = None,
    ) -> None:
        """Set the attributes that `nnx.view` changes."""
        cached_key = self.cached_key
        super().set_view(deterministic, decode, batch_size, max_length)
        if self.cached_key is not cached_key:
            self._init_policy_cache()
        if use_running_average is not None:
            self.use_running_average = use_running_average

    def _dropout_rng(self, deterministic: bool | None, rngs: Any) -> Array | None:
        deterministic = self.deterministic if deterministic is None else deterministic
        if deterministic or not self.dropout_rate:
            return None
        stream = self.rngs if rngs is None else getattr(rngs, "dropout", rngs)
        if stream is None:
            raise ValueError("dropout needs rngs, since keep_rngs is false")
        return stream()

    def __call__(
        self,
        inputs_q: Array,
        inputs_k: Array | None = None,
        inputs_v: Array | None = None,
        *,
        is_causal: bool = False,
        deterministic: bool | None = None,
        rngs: Any = None,
        sow_weights: bool = False,
        decode: bool | None = None,
        out_sharding: Any = None,
        qkv_sharding: Any = None,
        **arrays: Any,
    ) -> Array:
        """Attend as Flax's layer does.

        `arrays` are the Linen layer's `mask`, `token_mask`, `bias`, `query_seq_lengths`,
        `key_value_seq_lengths`, `positions`, `heads`, `gates` and `tokens`. `sow_weights` sows
        `attention_weights`, `query_heads` and a router's `gates`, each as an `nnx.Intermediate`.
        `qkv_sharding` has no effect, since the compiler shards the queries, keys and values.
        """
        inputs, cache = Inputs(inputs_q, inputs_k, inputs_v, **arrays), None
        if self.decode if decode is None else decode:
            if self.cached_key is None:
                raise ValueError("call init_cache before decoding")
            variables = {name: getattr(self, name) for name in CACHE_NAMES}
            cache = {name: v[...] for name, v in variables.items() if v is not None}
        is_choosing = inputs.heads is None and inputs.gates is None
        call = Call(
            self,
            None if self.attention_fn is nnx.dot_product_attention else self.attention_fn,
            kernel_options={"module": None, "is_causal": False},
            is_causal=bool(is_causal),
            calibrate=is_choosing and not self.use_running_average and cache is None,
            sow_weights=sow_weights,
        )
        params = nnx.to_pure_dict(nnx.state(self, nnx.Param))
        calibration = Calibration(self.quantiles[...], self.updates[...])
        state = State(params, calibration, cache, self._dropout_rng(deterministic, rngs))
        result = call_layer(call, inputs, state)
        query_heads, gates, balance_loss = result.allocation
        if call.calibrate:
            self.quantiles[...], self.updates[...] = result.calibration
            if balance_loss is not None:
                self.balance_loss[...] = balance_loss
        for name, value in (result.cache or {}).items():
            getattr(self, name).set_value(value)
        sown = {"attention_weights": result.attention_weights, "gates": gates}
        sown["query_heads"] = query_heads if is_choosing else inputs.heads
        for name, value in sown.items():
            if sow_weights and value is not None:
                self.sow(nnx.Intermediate, name, value)
        if out_sharding is not None:
            return jax.sharding.reshard(result.output, out_sharding)
        return result.output
