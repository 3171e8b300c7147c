"""The paper's CustomizedAttentionLayer, for use in any Flax model."""

import math
from collections.abc import Callable, Sequence
from dataclasses import field
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from dhaa_jax.algorithm.attention import Heads
from dhaa_jax.algorithm.dynamic import Cache, Call
from dhaa_jax.algorithm.projected import LayerParams


class _Parameters(nn.Module):
    """The parameters of one of Flax's submodules, each declared by an initialiser and two shapes.

    As in Flax, an initialiser is given the first shape, and its result takes the second.
    """

    dtype: Any

    @nn.compact
    def __call__(self, specs: dict[str, tuple[Any, ...]]) -> dict[str, Array]:
        def initialise(key: Array, init: Callable[..., Array], flat: Any, shape: Any) -> Array:
            return jax.tree.map(lambda x: x.reshape(shape), init(key, flat, self.dtype))

        return {name: self.param(name, initialise, *spec) for name, spec in specs.items()}


class DynamicHeadAttention(nn.Module):
    """Multi-head attention that gives each example as many heads as its complexity calls for.

    It takes the place of `flax.linen.MultiHeadDotProductAttention`, and has its parameters. A
    query's complexity is that of the keys that it may see, so a causal mask is safe.

    The layer keeps running quantiles of complexity in the collection `calibration`, much as
    BatchNorm keeps `batch_stats`: they start from the batch given to `init`, and follow the data in
    each call that makes the collection mutable. A call allocates by the quantiles from before it,
    so an example's head count never depends on its batch. In `intermediates` it sows `query_heads`,
    and each example's highest as `heads`.

    Attributes:
        num_heads: the most heads that an example can get.
        qkv_features: the width of all heads together; by default the input's.
        out_features: the output's width; by default the input's.
        budget: the share of heads to use, weighted by tokens.
        tiers: the head counts on offer; by default each quarter of `num_heads`.
        dropout_rate: on the attention weights, from the `dropout` stream.
        dtype: the precision of the computation; by default the input's.
        momentum: how much of the old quantiles an update keeps.
        axis_name: a mapped axis over which to pool the calibration.
        fast_path: sort the batch by tier, and skip unused heads. Turn it off under `vmap`, or
            if `jit` shards the batch; the result is the same.
        broadcast_dropout: one dropout mask for all examples and heads, which is Flax's default.
        deterministic, param_dtype, use_bias, normalize_qk, decode: as in Flax.
        kernel_init, out_kernel_init, bias_init, out_bias_init: as in Flax.

    >>> import jax
    >>> layer = DynamicHeadAttention(num_heads=8, budget=0.5)
    >>> x = jax.random.normal(jax.random.key(0), (16, 10, 32))
    >>> variables = layer.init(jax.random.key(1), x)
    >>> y, updated = layer.apply(variables, x, mutable=["calibration"])
    >>> y.shape
    (16, 10, 32)
    """

    num_heads: int = 8
    qkv_features: int | None = None
    out_features: int | None = None
    budget: float = 0.6
    tiers: Sequence[int] | None = None
    dropout_rate: float = 0.0
    dtype: Any = None
    momentum: float = 0.99
    axis_name: str | None = None
    fast_path: bool = field(default=True, kw_only=True)
    broadcast_dropout: bool = field(default=False, kw_only=True)
    deterministic: bool | None = field(default=None, kw_only=True)
    param_dtype: Any = field(default=jnp.float32, kw_only=True)
    use_bias: bool = field(default=True, kw_only=True)
    normalize_qk: bool = field(default=False, kw_only=True)
    decode: bool = field(default=False, kw_only=True)
    kernel_init: Any = field(default=nn.linear.default_kernel_init, kw_only=True)
    out_kernel_init: Any = field(default=None, kw_only=True)
    bias_init: Any = field(default=nn.initializers.zeros, kw_only=True)
    out_bias_init: Any = field(default=None, kw_only=True)

    def _parameters(self, inputs: tuple[Array, ...]) -> LayerParams:
        width = self.qkv_features or inputs[0].shape[-1]
        if width % self.num_heads:
            raise ValueError(f"{width} features do not divide into {self.num_heads} heads")
        split = self.num_heads, width // self.num_heads

        def dense(reads: Any, writes: Any, kernel_init: Any, bias_init: Any) -> dict[str, Any]:
            flat = math.prod(reads), math.prod(writes)
            bias = {"bias": (bias_init, flat[1:], writes)} if self.use_bias else {}
            return {"kernel": (kernel_init, flat, reads + writes), **bias}

        specs = {
            name: dense(x.shape[-1:], split, self.kernel_init, self.bias_init)
            for name, x in zip(("query", "key", "value"), inputs, strict=True)
        }
        inits = self.out_kernel_init or self.kernel_init, self.out_bias_init or self.bias_init
        specs["out"] = dense(split, (self.out_features or inputs[0].shape[-1],), *inits)
        for name in ("query_ln", "key_ln") * self.normalize_qk:
            specs[name] = {"scale": (nn.initializers.ones, split[1:], split[1:])}
        return {
            name: _Parameters(self.param_dtype, name=name)(spec) for name, spec in specs.items()
        }

    def _cache(self, keys: Array, params: LayerParams) -> Cache | None:
        """Return the cache. As in Flax, the first call only creates it, at that call's length."""
        if self.has_variable("cache", "cached_key"):
            return Cache(*(self.get_variable("cache", name) for name in Cache._fields))
        shape = keys.shape[:-1] + params["key"]["kernel"].shape[1:]
        empty = jnp.zeros(shape, self.dtype or jnp.result_type(keys, float))
        self._store_cache(
            Cache(empty, empty.copy(), jnp.zeros((), jnp.int32), jnp.zeros_like(keys))
        )
        return None

    def _store_cache(self, cache: Cache) -> None:
        for name, value in cache._asdict().items():
            self.put_variable("cache", name, value)

    def _allocate(self, call: Call) -> Array:
        if not (self.is_initializing() or self.has_variable("calibration", "quantiles")):
            raise ValueError("pass the 'calibration' collection from `init` too, or give `heads`")
        quantiles = self.variable("calibration", "quantiles", call.measured)
        updates = self.variable("calibration", "updates", jnp.zeros, ())
        heads = call.allocated(quantiles.value)
        if self.is_mutable_collection("calibration") and not self.is_initializing():
            quantiles.value = call.calibrated(quantiles.value, updates.value)
            updates.value += 1
        return heads

    @nn.compact
    def __call__(
        self,
        inputs_q: Float[Array, "*B T D"],
        inputs_k: Float[Array, "*B S _"] | None = None,
        inputs_v: Float[Array, "*B S _"] | None = None,
        *,
        mask: Bool[Array, "*#B #H #T S"] | None = None,
        token_mask: Bool[Array, "*B S"] | None = None,
        heads: Heads | None = None,
        deterministic: bool | None = None,
        dropout_rng: Array | None = None,
        sow_weights: bool = False,
    ) -> Float[Array, "*B T O"]:
        """Attend from `inputs_q` to `inputs_k` and `inputs_v`, each by default the one before.

        Args:
            inputs_q: queries, [batch..., length, features].
            inputs_k: keys. Complexity is measured on these.
            inputs_v: values.
            mask: which keys each query may see, as in Flax.
            token_mask: true at real keys, [batch..., length]; it narrows `mask`.
            heads: counts to use in place of the layer's own: an array with one for each example
                or query, or a Python int, for which only that many heads are computed.
            deterministic: whether dropout is off. Needed if `dropout_rate` is above 0.
            dropout_rng: a key to use in place of the `dropout` stream's.
            sow_weights: sow `attention_weights` in `intermediates`; unused heads have 0.
        """
        inputs_k = inputs_q if inputs_k is None else inputs_k
        inputs = inputs_q, inputs_k, inputs_k if inputs_v is None else inputs_v
        params = self._parameters(inputs)
        cache = self._cache(inputs_k, params) if self.decode else None
        call = Call(self, params, inputs, mask, token_mask, cache)
        if heads is None:
            counts: Heads = (allocated := self._allocate(call))
            self.sow("intermediates", "heads", call.unflat(allocated.max(1)))
            self.sow("intermediates", "query_heads", call.unflat(allocated))
        else:
            counts = call.given(heads)
            self.sow("intermediates", "heads", heads)
        key = None
        if self.dropout_rate and not nn.merge_param(
            "deterministic", self.deterministic, deterministic
        ):
            key = self.make_rng("dropout") if dropout_rng is None else dropout_rng
        y, weights, cache = call.run(counts, heads is None, key, sow_weights)
        if sow_weights:
            self.sow("intermediates", "attention_weights", weights)
        if cache:
            self._store_cache(cache)
        return y
