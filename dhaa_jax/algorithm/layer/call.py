"""One call of the layer: score the queries, give them heads, and attend. It is a pure function."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import PartitionSpec

from dhaa_jax.algorithm.attention import check_heads, computed_heads
from dhaa_jax.algorithm.layer import calibration
from dhaa_jax.algorithm.layer.attend import LayerParams, attend
from dhaa_jax.algorithm.layer.cache import Cache, check_cache, flat_cache, hide_later_keys
from dhaa_jax.algorithm.layer.calibration import Calibration, Scores
from dhaa_jax.algorithm.layer.inputs import Call, Inputs, flat_inputs, with_bound_arguments
from dhaa_jax.algorithm.layer.masks import visibility
from dhaa_jax.algorithm.layer.meshes import Placement, placement_of, spec_of
from dhaa_jax.algorithm.layer.policy import Allocation, ComplexityPolicy, RouterPolicy, policy_of
from dhaa_jax.algorithm.layer.slices import attend_in_slices, plan_slices


class State(NamedTuple):
    """A module's variables. With no calibration the call measures one; with a cache it decodes."""

    params: LayerParams
    calibration: Calibration | None
    cache: Cache | None
    dropout_rng: Array | None


class Result(NamedTuple):
    """A call's output, what the module may sow, and the module's next variables.

    `cache_matches_mask` is false where the cache's running sums cover keys that the mask hides.
    """

    output: Any
    allocation: Any
    attention_weights: Any
    cache: Any
    cache_matches_mask: Any
    calibration: Any = None


def call_layer(call: Call, inputs: Inputs, state: State) -> Result:
    """Check what can be checked before and after compiled code, and run `_forward` between."""
    call, inputs = with_bound_arguments(call, inputs)
    queries, keys, values = inputs.qkv
    # An array that is given twice is passed on once, so that the fast path sorts it once.
    inputs = inputs._replace(
        keys=None if keys is queries else keys, values=None if values is keys else values
    )
    if isinstance(heads := inputs.heads, int):
        call = call._replace(fixed_heads=computed_heads(heads, call.layer.num_heads))
        inputs = inputs._replace(heads=None)
    elif heads is not None:
        inputs = inputs._replace(heads=heads if isinstance(heads, Array) else np.asarray(heads))
        check_heads(inputs.heads, call.layer.num_heads)
    if inputs.positions is not None and call.layer.position_fn is None:
        raise ValueError("positions need a position_fn")
    if state.cache:
        check_cache(state.cache, queries)
        call = call._replace(is_causal=False)  # `hide_later_keys` takes its place.

    placement = placement_of(inputs.qkv, state.params, call.layer.axis_name)
    specs = _result_specs(queries, state.cache)
    result = placement.run(partial(_forward, call, placement), (inputs, state), specs)
    matches = result.cache_matches_mask
    if matches is not None and not isinstance(matches, jax.core.Tracer) and not matches.all():
        raise ValueError("this mask hides keys that earlier queries saw: set cache_inputs=True")
    return result


def _forward(call: Call, placement: Placement, inputs: Inputs, state: State) -> Result:
    layer, policy, (params, calibrated, cache, rng) = call.layer, policy_of(call.layer), state
    batch = inputs.queries.shape[:-2]
    key_count = cache["cached_key"].shape[-3] if cache else inputs.qkv[1].shape[-2]
    inputs = flat_inputs(inputs, layer.num_heads, key_count)
    if cache:
        cache = flat_cache(cache, batch)
        inputs = hide_later_keys(inputs, cache)

    # 1. Score the queries. In decoding, the policy's cache is kept up even if the caller chooses.
    is_choosing = inputs.heads is None and inputs.gates is None and not call.fixed_heads
    is_self = inputs.keys is None and not cache
    visible = visibility(inputs, key_count, call.is_causal, is_self)
    scored, matches = inputs._replace(keys=lax.stop_gradient(inputs.qkv[1])), None
    if cache:
        scores, cache, matches = policy.score_step(scored, visible, params, cache)
    elif is_choosing:
        scores = policy.score(scored, visible, params)

    # 2. Turn the scores into head counts, or into a router's gates.
    allocation, is_exact, may_skip_heads = Allocation(), False, inputs.heads is not None
    if is_choosing:
        before = calibrated or calibration.initial_calibration(scores, layer.normalise)
        tiers, calibrated, is_exact = _allocate(call, placement, inputs, policy, scores, before)
        if isinstance(policy, RouterPolicy):
            allocation = policy.route(inputs.queries, visible.real, params, tiers, before)
            inputs = inputs._replace(gates=allocation.gates)
        else:
            allocation = Allocation(tiers)
            if layer.budget < 1:
                # Under a causal mask, nearly every example has a query in the highest tier.
                inputs, may_skip_heads = inputs._replace(heads=tiers), not call.is_causal
    if not is_choosing or inputs.heads is None:
        matches = None  # The output does not depend on the running sums.

    # 3. Attend. A gate's gradient needs its head's output even where the gate is 0.
    inputs, sizes, weights = _ready_to_attend(call, inputs, key_count, rng), None, None
    if may_skip_heads and inputs.gates is None and not cache and not call.sow_weights:
        sizes = plan_slices(call, placement, inputs, policy.tiers, is_exact)
    if sizes:
        in_slices = partial(attend_in_slices, call, sizes, is_exact, rng)
        output = placement.on_each_device(in_slices, params, inputs)
    else:
        heads = call.fixed_heads or layer.num_heads
        output, cache, weights = attend(call, heads, params, inputs, rng, cache)
    if cache:  # jit cannot raise, so return NaN.
        is_valid = (cache["cache_index"] <= key_count) & (True if matches is None else matches)
        output = jnp.where(jnp.atleast_2d(is_valid)[..., None], output, jnp.nan)

    result = Result(output, allocation, weights, cache, matches)
    result = jax.tree.map(lambda x: x.reshape(batch + x.shape[1:]) if x.ndim else x, result)
    return result._replace(calibration=calibrated)


def _allocate(
    call: Call,
    placement: Placement,
    inputs: Inputs,
    policy: ComplexityPolicy,
    scores: Scores,
    before: Calibration,
) -> tuple[Array, Calibration, bool]:
    """Return each score's tier, the next calibration, and whether the tiers' sizes are exact."""
    layer, tiers, rows = call.layer, policy.tiers, scores.values.shape[0]
    by_threshold = calibration.heads_by_threshold(scores, before, layer.budget, tiers)
    if not call.calibrate or scores.values.size == 0:
        return by_threshold, before, False
    first_row: Any = 0
    if placement.is_mapped(layer.axis_name):
        scores = calibration.pooled(scores, layer.axis_name)
        first_row = lax.axis_index(layer.axis_name) * rows
    ranked, fewest = scores.values.shape[0], calibration.FEWEST_RANKED
    unweighted = inputs.is_unmasked and not jax.export.is_symbolic_dim(ranked)
    by_rank = calibration.heads_by_rank(scores, before, layer.budget, tiers, unweighted)
    by_rank = lax.dynamic_slice_in_dim(by_rank, first_row, rows)
    heads = jnp.where(jnp.asarray(ranked) >= fewest, by_rank, by_threshold)
    is_exact = unweighted and ranked == rows >= fewest and placement.batch_shards == 1
    return heads, calibration.updated(before, scores, layer.momentum, layer.normalise), is_exact


def _ready_to_attend(call: Call, inputs: Inputs, key_count: int, rng: Array | None) -> Inputs:
    """Cast the inputs, set up dropout, and give no heads to the queries that see no key."""
    layer, (rows, queries, _) = call.layer, inputs.queries.shape
    dtype = layer.dtype or jnp.result_type(*inputs.qkv, float)
    q, k, v = jax.tree.map(lambda x: x.astype(dtype), inputs[:3])
    inputs = inputs._replace(queries=q, keys=k, values=v, tokens=None)
    if rng is not None and call.attention_fn is None:
        leading = (1, 1) if layer.broadcast_dropout else (rows, layer.num_heads)
        kept = jax.random.bernoulli(rng, 1 - layer.dropout_rate, (*leading, queries, key_count))
        inputs = inputs._replace(dropout_mask=kept)
    elif rng is not None and not layer.broadcast_dropout:
        inputs = inputs._replace(row_ids=jnp.arange(rows))
    if not (unbiased := inputs._replace(bias=None)).is_unmasked:
        seeing = visibility(unbiased, key_count, call.is_causal).queries
        heads = layer.num_heads if inputs.heads is None else inputs.heads
        inputs = inputs._replace(heads=jnp.where(seeing, heads, 0))
    return inputs


def _result_specs(queries: Array, cache: Cache | None) -> Result:
    """Return how to shard each result under an explicit mesh: by example, as the queries are."""
    batch = spec_of(queries)[:-2]
    by_example, whole = PartitionSpec(*batch), PartitionSpec()
    cache_specs = {
        name: PartitionSpec(*batch, *spec_of(x)[len(batch) :]) if x.ndim else whole
        for name, x in (cache or {}).items()
    }
    allocation = Allocation._make([by_example, by_example, whole])
    output = PartitionSpec(*spec_of(queries))
    return Result(output, allocation, by_example, cache_specs or None, by_example, whole)
