"""One call of the public layer, as a pure function of the state that Linen or NNX holds."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import PartitionSpec

from dhaa_jax.algorithm import policies
from dhaa_jax.algorithm.attention import check_heads, computed_heads
from dhaa_jax.algorithm.layer import calibration, decoding, slices
from dhaa_jax.algorithm.layer.arguments import (
    Arguments,
    BatchAxes,
    FlatInputs,
    flat_gates,
    flat_inputs,
    with_bound_arguments,
)
from dhaa_jax.algorithm.layer.attend import Attention, LayerParams
from dhaa_jax.algorithm.layer.calibration import Calibration, Scores
from dhaa_jax.algorithm.layer.decoding import Cache
from dhaa_jax.algorithm.layer.kernel import Kernel
from dhaa_jax.algorithm.layer.meshes import Placement, placement_of, spec_of
from dhaa_jax.algorithm.layer.policy import Allocation, FunctionPolicy, LayerPolicy, PolicyInputs
from dhaa_jax.algorithm.layer.router import RouterPolicy
from dhaa_jax.algorithm.layer.visibility import visibility

_POLICIES: dict[str, Callable[[Any], LayerPolicy]] = {
    "dhaa": LayerPolicy,
    "novelty": partial(FunctionPolicy, function=policies.novelty),
    "routed": RouterPolicy,
}


def policy_of(layer: Any) -> LayerPolicy:
    """Return the policy that a Linen or NNX layer's attributes describe."""
    policy = layer.policy
    if callable(policy) or policies.is_user_policy(policy):
        return FunctionPolicy(layer, policy if callable(policy) else policies.import_policy(policy))
    if not isinstance(policy, str) or policy not in _POLICIES:
        names = ", ".join(_POLICIES)
        raise ValueError(f"policy must be {names}, a function, or MODULE:FUNCTION; got {policy!r}")
    return _POLICIES[policy](layer)


class State(NamedTuple):
    """What the module holds. A missing calibration is measured, and a cache means decoding."""

    params: LayerParams
    calibration: Calibration | None
    cache: Cache | None
    dropout_rng: Array | None


class Result(NamedTuple):
    """A call's output, the state after it, and what the module may sow, by name.

    `cache_matches_mask` is false where the cache's running sums cover keys that the mask hides.
    """

    output: Any
    calibration: Any
    cache: Any
    cache_matches_mask: Any
    sown: Any
    balance_loss: Any


def call_layer(
    layer: Any,
    inputs: tuple[Array, ...],
    arguments: Arguments,
    state: State,
    *,
    attention_fn: Callable[..., Array] | None,
    kernel_options: Mapping[str, Any],
    calibrate: bool,
    sow_weights: bool,
) -> Result:
    """Run the layer once.

    Args:
        layer: the Linen or NNX module, for the attributes that both have.
        inputs: those of the queries, the keys and the values.
        arguments: the call's optional arguments.
        state: the module's variables, and a key if dropout is on.
        attention_fn: the user's kernel, or None for `apply_attention`.
        kernel_options: keywords for it that only this kind of module passes.
        calibrate: whether to update the calibration, and to allocate by rank.
        sow_weights: whether to return the attention weights.
    """
    distinct = {id(x): x for x in inputs}
    sources, inputs = tuple(list(distinct).index(id(x)) for x in inputs), tuple(distinct.values())
    arguments = with_bound_arguments(arguments, attention_fn)
    heads, is_causal = arguments.heads, bool(arguments.is_causal) and state.cache is None
    fixed_heads = computed_heads(heads, layer.num_heads) if isinstance(heads, int) else None
    if heads is not None and not fixed_heads:
        heads = heads if isinstance(heads, Array) else np.asarray(heads)
        check_heads(heads, layer.num_heads)
    if state.cache:
        decoding.check_room(state.cache, inputs[0].shape[-2])
    arguments = arguments._replace(heads=None if fixed_heads else heads, is_causal=None)
    shared = "dropout_rate", "broadcast_dropout", "dtype", "precision"
    options = {name: getattr(layer, name) for name in shared}
    options |= {"deterministic": state.dropout_rng is None, **kernel_options}
    kernel = Kernel(attention_fn, is_causal, options)
    placement = placement_of(inputs, state.params, layer.axis_name)
    settings = Attention(layer, kernel, sources), placement, fixed_heads, calibrate, sow_weights
    call = _Call(layer, policy_of(layer), *settings)
    specs = _result_specs(inputs[0], state.cache)
    result = placement.automatically(call.run, (inputs, arguments, state), specs)
    matches = result.cache_matches_mask
    if matches is not None and not isinstance(matches, jax.core.Tracer) and not matches.all():
        raise ValueError("this mask hides keys that earlier queries saw: set cache_inputs=True")
    return result


def _result_specs(queries: Array, cache: Cache | None) -> Result:
    """Return how to shard each result under an explicit mesh: by example, as the queries are."""
    batch, whole = spec_of(queries)[:-2], PartitionSpec()
    cache_specs = {
        name: PartitionSpec(*batch, *spec_of(x)[len(batch) :]) if x.ndim else whole
        for name, x in (cache or {}).items()
    } or None
    by_example = PartitionSpec(*batch)
    return Result(
        PartitionSpec(*spec_of(queries)), whole, cache_specs, by_example, by_example, whole
    )


@dataclass(frozen=True)
class _Call:
    """Everything about a call that is not an array. `fixed_heads` is a Python int as `heads`."""

    layer: Any
    policy: LayerPolicy
    attention: Attention
    placement: Placement
    fixed_heads: int | None
    calibrate: bool
    sow_weights: bool

    def run(self, operands: tuple[tuple[Array, ...], Arguments, State]) -> Result:
        inputs, arguments, (params, calibrated, cache, rng) = operands
        layer, batch = self.layer, BatchAxes(inputs[0].shape[:-2])
        of_keys, is_causal = self.attention.sources[1], self.attention.kernel.is_causal
        cache = cache and decoding.flat_cache(cache, batch)
        key_count = cache["cached_key"].shape[1] if cache else inputs[of_keys].shape[-2]
        shape = math.prod(batch.shape), inputs[0].shape[-2], key_count
        flat = flat_inputs(inputs, arguments, batch, (layer.num_heads, *shape[1:]))
        queries, keys = flat.inputs[0], lax.stop_gradient(flat.inputs[of_keys])
        flat = self._prepared(flat, shape, cache, rng)
        gates = arguments.gates
        gates = None if gates is None else flat_gates(gates, batch, shape[1], layer.num_heads)

        # Choose the heads, unless the caller has.
        visible = visibility(flat.masks, is_causal, shape, is_self=of_keys == 0 and not cache)
        tokens = None if arguments.tokens is None else batch.flatten(arguments.tokens, 1)
        seen = PolicyInputs(queries, keys, tokens, visible, params)
        chosen, scores, matches, is_exact = Allocation(), None, None, False
        if cache:  # The policy's part of the cache is kept up even if the caller gives the heads.
            scores, new, matches = self.policy.score_step(seen, cache)
            cache = {**cache, **new}
        if flat.heads is None and gates is None and not self.fixed_heads:
            scores = scores or self.policy.score(seen)
            before = calibrated or calibration.initial_calibration(scores, layer.normalise)
            tiers, calibrated, is_exact = self._allocate(scores, before, flat.masks.hide_nothing)
            chosen = self.policy.allocation(seen, tiers, before)
            gates = chosen.gates
        if chosen.query_heads is not None and gates is None and layer.budget < 1:
            flat = flat._replace(heads=chosen.query_heads)
        else:
            matches = None

        # A gate's gradient needs its head's output even where the gate is 0, so none is skipped.
        may_skip = flat.heads is not None and gates is None and not (cache or self.sow_weights)
        # Under a causal mask nearly every example has some query in the highest tier.
        may_skip &= not is_causal or arguments.heads is not None
        flat, weights = self._without_blind_queries(flat, shape), None
        if may_skip and (sizes := self._slice_sizes(shape, is_exact)):
            output = self.attention.in_slices(self.placement, sizes, is_exact, params, flat, rng)
        else:
            heads, rest = self.fixed_heads or layer.num_heads, (gates, cache, self.sow_weights)
            output, cache, weights = self.attention(heads, params, flat, rng, *rest)
        if cache:  # jit cannot raise, so return NaN.
            is_valid = (cache["cache_index"] <= key_count) & (True if matches is None else matches)
            output = jnp.where(jnp.atleast_2d(is_valid)[..., None], output, jnp.nan)
        sown = {"query_heads": chosen.query_heads, "gates": chosen.gates}
        sown["attention_weights"] = weights
        result = Result(output, None, cache, matches, sown, chosen.balance_loss)
        result = jax.tree.map(lambda x: batch.restore(x) if x.ndim else x, result)
        return result._replace(calibration=calibrated)

    def _prepared(
        self, flat: FlatInputs, shape: tuple[int, int, int], cache: Cache | None, rng: Array | None
    ) -> FlatInputs:
        """Cast the inputs, and add what the layer makes itself: positions, and two masks."""
        layer, masks, positions = self.layer, flat.masks, flat.positions
        if cache:
            masks = decoding.decoding_masks(masks, cache, shape[1])
        if rng is not None and self.attention.kernel.attention_fn is None:
            leading = (1, 1) if layer.broadcast_dropout else (shape[0], layer.num_heads)
            kept = jax.random.bernoulli(rng, 1 - layer.dropout_rate, (*leading, *shape[1:]))
            masks = masks._replace(dropout_mask=kept)
        if layer.position_fn is None and positions is not None:
            raise ValueError("positions need a position_fn")
        if layer.position_fn is not None and positions is None:
            start = cache["cache_index"] if cache else 0
            lengths = (flat.inputs[i].shape[1] for i in self.attention.sources[:2])
            positions = tuple(start + jnp.arange(length)[None] for length in lengths)
        dtype = layer.dtype or jnp.result_type(*flat.inputs, float)
        return FlatInputs(tuple(x.astype(dtype) for x in flat.inputs), masks, positions, flat.heads)

    def _allocate(
        self, scores: Scores, before: Calibration, is_unmasked: bool
    ) -> tuple[Array, Calibration, bool]:
        """Return the scores' tiers, the next calibration, and whether each tier's size is known."""
        layer, rows = self.layer, scores.values.shape[0]
        spread = before, layer.budget, self.policy.tiers
        by_threshold = calibration.heads_by_threshold(scores, *spread)
        if not self.calibrate or scores.values.size == 0:
            return by_threshold, before, False
        start: Any = 0
        if self.placement.is_mapped(layer.axis_name):
            scores = calibration.pooled(scores, layer.axis_name)
            start = lax.axis_index(layer.axis_name) * rows
        ranked, fewest = scores.values.shape[0], calibration.FEWEST_RANKED
        alike = is_unmasked and not jax.export.is_symbolic_dim(ranked)
        by_rank = calibration.heads_by_rank(scores, *spread, alike)
        by_rank = lax.dynamic_slice_in_dim(by_rank, start, rows)
        tiers = jnp.where(jnp.asarray(ranked) >= fewest, by_rank, by_threshold)
        is_exact = alike and ranked == rows >= fewest and self.placement.batch_shards == 1
        return tiers, calibration.updated(before, scores, layer.momentum, layer.normalise), is_exact

    def _without_blind_queries(self, flat: FlatInputs, shape: tuple[int, int, int]) -> FlatInputs:
        """Give no heads to padding, nor to a query that sees no key, whatever the kernel does."""
        masks = flat.masks._replace(bias=None)
        if masks.hide_nothing:
            return flat
        seeing = visibility(masks, self.attention.kernel.is_causal, shape).queries
        heads = self.layer.num_heads if flat.heads is None else flat.heads
        return flat._replace(heads=jnp.where(seeing, heads, 0))

    def _slice_sizes(self, shape: tuple[int, int, int], is_exact: bool) -> dict[int, int] | None:
        """Return the sizes of each device's slices, or None if this call is to be masked."""
        (rows, queries, keys), layer, shards = shape, self.layer, self.placement.batch_shards
        wanted = self.placement.whole_examples if layer.fast_path is None else layer.fast_path
        if not wanted or any(map(jax.export.is_symbolic_dim, shape)) or rows % shards:
            return None
        fewest = slices.FEWEST_TOKENS["cpu" if jax.default_backend() == "cpu" else "accelerator"]
        rows //= shards
        sizes = slices.slice_sizes(rows, layer.budget, self.policy.tiers, is_exact, shards)
        gains = rows * max(queries, keys) >= fewest and min(sizes) < layer.num_heads
        return sizes if gains else None
