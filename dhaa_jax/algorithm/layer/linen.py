"""The paper's CustomizedAttentionLayer, as a Flax Linen module."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from dhaa_jax.algorithm.attention import Heads
from dhaa_jax.algorithm.layer.attend import LayerParams
from dhaa_jax.algorithm.layer.cache import CACHE_NAMES, Cache
from dhaa_jax.algorithm.layer.calibration import Calibration
from dhaa_jax.algorithm.layer.call import State, call_layer
from dhaa_jax.algorithm.layer.inputs import Call, Inputs
from dhaa_jax.algorithm.layer.policy import RouterPolicy, policy_of
from dhaa_jax.algorithm.policies import Policy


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

    This is the Dynamic Head Allocation Algorithm of Bao's "Maximizing the Potential of Multiheaded
    Attention Mechanisms". For a query that sees L keys, whose inputs have the variance V:

        C = 2 / (1/V + 1/L)                         the complexity
        H = tiers[#{i : C >= t_i}]                  the head count, for thresholds t
        y = sum_{h < H} softmax(Q_h K_h' / sqrt(E)) V_h W_h

    The layer takes the place of `flax.linen.MultiHeadDotProductAttention`, and has its parameters.
    The thresholds are running quantiles of C in the collection `calibration`, which works as
    BatchNorm's `batch_stats` do: `init` measures it, and a call updates it if the collection is
    mutable. docs/library.md explains training, decoding and sharding.

    In `intermediates` the layer sows `query_heads`, and each example's highest count as `heads`. A
    routed layer also sows its `gates` and a `balance_loss`, to be added to the training loss with a
    weight such as 0.01.

    Attributes:
        num_heads: the most heads that an example can get.
        qkv_features: the width of all heads together; by default the input's.
        out_features: the output's width; by default the input's.
        budget: the share of heads to use, weighted by tokens.
        tiers: the head counts on offer; by default each quarter of `num_heads`.
        dropout_rate: on the attention weights, from the `dropout` stream.
        dtype: the precision of the computation; by default the input's.
        momentum: how much of the old quantiles an update keeps.
        axis_name: the axis, or axes, over which the batch is split. Under `pmap`, `shard_map` or
            `vmap` the calibration and the ranks are pooled over it. Under an automatic mesh of
            several axes it tells the fast path where the examples are.
        fast_path: whether to skip unused heads; the result is the same. By default they are
            skipped unless a mesh splits the length or the heads.
        policy: what decides the heads. "dhaa" is the paper's score, and "novelty" is a score for
            causal masks. A function `f(tokens, embeddings, mask)`, or its name as "module:f", gives
            one score for each row of the keys' inputs; under a causal or dense mask it is called
            for each query. "routed" is a learned router, with the further parameter `router`,
            which chooses and weighs the heads of each query, and computes all of them.
        normalise: divide V and L by their means before the paper's score is taken, as the
            translator's `allocation.normalise` does. Without it the score is close to 2V.
        shared_heads: how many heads a router gives every query; by default a quarter.
        num_kv_heads: the heads of keys and values, each of which serves a group of query heads.
        attention_fn: a kernel such as `jax.nn.dot_product_attention`. It gets the keywords that it
            names, from Flax's and from `bias`, `is_causal` and the two lengths. The fast path calls
            it on some of the examples and heads, so it must treat them all alike: give what differs
            between heads as `bias`.
        position_fn: `f(x, positions)`, such as rotary positions, for queries and for keys of
            [batch, length, heads, head width] and their positions of [batch or 1, length].
        cache_inputs: decode with the inputs in the cache, in place of their running sums. A mask
            that hides keys which earlier queries saw, such as a sliding window, needs this.
            Without it such a step raises an error, or under `jit` gives NaN.
        broadcast_dropout: one dropout mask for all examples and heads, which is Flax's default.
        deterministic, param_dtype, precision, use_bias, normalize_qk, decode: as in Flax.
        force_fp32_for_softmax: passed to `attention_fn`; the default kernel always does that.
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
    axis_name: str | tuple[str, ...] | None = None
    fast_path: bool | None = field(default=None, kw_only=True)
    policy: str | Policy = field(default="dhaa", kw_only=True)
    normalise: bool = field(default=True, kw_only=True)
    shared_heads: int | None = field(default=None, kw_only=True)
    num_kv_heads: int | None = field(default=None, kw_only=True)
    attention_fn: Callable[..., Array] | None = field(default=None, kw_only=True)
    position_fn: Callable[[Array, Array], Array] | None = field(default=None, kw_only=True)
    cache_inputs: bool = field(default=False, kw_only=True)
    precision: Any = field(default=None, kw_only=True)
    force_fp32_for_softmax: bool = field(default=False, kw_only=True)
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
        """Declare Flax's parameters, with its names, shapes and random keys, and any router's."""
        features = inputs[0].shape[-1]
        width, key_heads = self.qkv_features or features, self.num_kv_heads or self.num_heads
        if width % self.num_heads:
            raise ValueError(f"{width} features do not divide into {self.num_heads} heads")
        if self.num_heads % key_heads:
            raise ValueError(f"{self.num_heads} heads do not divide among {key_heads} key heads")
        head_width = width // self.num_heads

        def dense(reads: Any, writes: Any, kernel_init: Any = None, bias_init: Any = None) -> Any:
            flat = math.prod(reads), math.prod(writes)
            spec: Any = {"kernel": (kernel_init or self.kernel_init, flat, reads + writes)}
            if self.use_bias:
                spec["bias"] = bias_init or self.bias_init, flat[1:], writes
            return spec

        by_head, outputs = (self.num_heads, head_width), (self.out_features or features,)
        specs = {
            "query": dense((features,), by_head),
            "key": dense(inputs[1].shape[-1:], (key_heads, head_width)),
            "value": dense(inputs[2].shape[-1:], (key_heads, head_width)),
            "out": dense(by_head, outputs, self.out_kernel_init, self.out_bias_init),
        }
        if self.normalize_qk:
            norm = {"scale": (nn.initializers.ones, (head_width,), (head_width,))}
            specs |= {"query_ln": norm, "key_ln": norm}
        if isinstance(policy := policy_of(self), RouterPolicy):
            shape = features, policy.routed_heads
            specs["router"] = {"kernel": (nn.linear.default_kernel_init, shape, shape)}
        return {
            name: _Parameters(self.param_dtype, name=name)(spec) for name, spec in specs.items()
        }

    def _cache(self, keys: Array, params: LayerParams) -> Cache | None:
        """Return the cache. As in Flax, the first call only creates it, at that call's length."""
        if self.has_variable("cache", "cached_key"):
            names = [name for name in CACHE_NAMES if self.has_variable("cache", name)]
            return {name: self.get_variable("cache", name) for name in names}
        # Broadcasting from the keys gives the cache their sharding.
        zeros = jnp.zeros_like(keys[..., :1, None], self.dtype or jnp.result_type(keys, float))
        shape = keys.shape[:-1] + params["key"]["kernel"].shape[1:]
        cache = {name: jnp.broadcast_to(zeros, shape) for name in ("cached_key", "cached_value")}
        cache["cache_index"] = jnp.zeros((), jnp.int32)
        self._store("cache", cache | policy_of(self).empty_cache(keys))
        return None

    def _calibration(self) -> Calibration | None:
        """Return the calibration, or None if this call of `init` is to measure it."""
        if self.has_variable("calibration", "quantiles"):
            return Calibration(*(self.get_variable("calibration", n) for n in Calibration._fields))
        if not (self.is_initializing() and self.is_mutable_collection("calibration")):
            raise ValueError("pass the 'calibration' collection from `init` too, or give `heads`")
        return None

    def _dropout_rng(self, deterministic: bool | None, given: Array | None) -> Array | None:
        if not self.dropout_rate:
            return None
        if nn.merge_param("deterministic", self.deterministic, deterministic):
            return None
        return self.make_rng("dropout") if given is None else given

    def _store(self, collection: str, arrays: Mapping[str, Array]) -> None:
        for name, value in arrays.items():
            self.put_variable(collection, name, value)

    @nn.compact
    def __call__(
        self,
        inputs_q: Float[Array, "*B T D"],
        inputs_k: Float[Array, "*B S _"] | None = None,
        inputs_v: Float[Array, "*B S _"] | None = None,
        *,
        mask: Bool[Array, "*#B #H #T S"] | None = None,
        token_mask: Bool[Array, "*B S"] | None = None,
        bias: Float[Array, "*#B #H #T S"] | None = None,
        is_causal: bool = False,
        query_seq_lengths: Int[Array, "*B"] | None = None,
        key_value_seq_lengths: Int[Array, "*B"] | None = None,
        positions: Int[Array, "*#B T"] | None = None,
        heads: Heads | None = None,
        gates: Float[Array, "... H"] | None = None,
        tokens: Int[Array, "*B S"] | None = None,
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
            bias: added to the attention scores. Below -5,000 it hides a key from the complexity.
            is_causal: hide later keys, with no dense mask if `attention_fn` names this argument.
            query_seq_lengths: the number of real queries in each example. The rest get no heads.
            key_value_seq_lengths: the number of real keys in each example.
            positions: those of both queries and keys, for `position_fn`. By default they count
                from 0, or from the cache's index.
            heads: counts to use in place of the layer's own: an integer array with one for each
                example or query, or a Python int for the whole batch.
            gates: factors for the heads' outputs, in place of the layer's own choice: [heads],
                [batch..., heads] or [batch..., queries, heads]. They have gradients, even at 0.
            tokens: the keys' ids, for a `policy` that reads them.
            deterministic: whether dropout is off. Needed if `dropout_rate` is above 0.
            dropout_rng: a key to use in place of the `dropout` stream's.
            sow_weights: sow `attention_weights` in `intermediates`; unused heads have 0.
        """
        masks = mask, token_mask, bias, query_seq_lengths, key_value_seq_lengths
        inputs = Inputs(inputs_q, inputs_k, inputs_v, *masks, positions, heads, gates, tokens)
        params = self._parameters(inputs.qkv)
        cache = self._cache(inputs.qkv[1], params) if self.decode else None
        is_choosing = heads is None and gates is None
        calibration = self._calibration() if is_choosing else None
        is_mutable = is_choosing and self.is_mutable_collection("calibration")
        call = Call(
            self,
            self.attention_fn,
            kernel_options={"force_fp32_for_softmax": self.force_fp32_for_softmax},
            # The call that creates the cache calibrates for the causal steps that follow it.
            is_causal=bool(is_causal or self.decode),
            calibrate=is_mutable and not self.is_initializing() and cache is None,
            sow_weights=sow_weights,
        )
        state = State(params, calibration, cache, self._dropout_rng(deterministic, dropout_rng))
        result = call_layer(call, inputs, state)
        if is_mutable:
            self._store("calibration", result.calibration._asdict())
        if cache:
            self._store("cache", result.cache)
        sown = result.allocation._asdict() | {"attention_weights": result.attention_weights}
        sown["heads"] = sown["query_heads"].max(-1) if is_choosing else heads
        for name, value in sown.items():
            if value is not None:
                self.sow("intermediates", name, value)
        return result.output
