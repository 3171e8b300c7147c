"""One optimiser step and one evaluation step, as each device runs them."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from dhaa_jax.algorithm.attention import Heads
from dhaa_jax.algorithm.routing import Choice
from dhaa_jax.config.schema import StepSettings
from dhaa_jax.model.spec import Block
from dhaa_jax.network.loss import Totals, cross_entropy, elastic_cross_entropy
from dhaa_jax.network.optimiser import optimiser
from dhaa_jax.network.routers import router_loss, skipped_heads, with_moved_thresholds
from dhaa_jax.network.transformer import (
    Params,
    Transformer,
    choices_of,
    output_layer,
    source_and_target,
    with_ones,
)

AXIS = "devices"


class TrainState(NamedTuple):
    """The weights and the optimiser's state."""

    params: Params
    opt_state: Any


class RoutedTotals(NamedTuple):
    """`Totals`, and the mean number of heads that the routers left out, times the source tokens."""

    nll: Array
    correct: Array
    tokens: Array
    skipped_heads: Array


def _sampled_softmax_inputs(candidates: Any, table: Array, labels: Array) -> tuple[Array, Array]:
    """The candidates' table rows, with log weights as a last column, and the labels' indices."""
    ids, log_weights = candidates
    places = jnp.zeros(len(table), labels.dtype).at[ids].set(jnp.arange(len(ids)))
    return jnp.column_stack([table[ids], log_weights]), places[labels]


def batch_loss(
    params: Params,
    network: Transformer,
    batch: Any,
    tier: int | None,
    smoothing: float,
    training: bool,
    distillation: float | None = None,
    candidates: Any = None,
    balance: float = 0.0,
) -> tuple[Array, Any]:
    """The summed loss of a `Batch`, with `tier` heads or, if that is None, masked row by row.

    With `distillation`, a second pass with all heads and the same dropout is the teacher. With
    `candidates`, the softmax is sampled. In training, a routed model adds its balance loss with
    the weight `balance`, and pairs the `Totals` with its `RouterCounts`.
    """
    source, target = source_and_target(batch)
    choices: dict[Block, Choice] = {}

    def outputs_at(heads: Heads) -> tuple[Array, Array, Array]:
        inputs = source, target, heads, batch.seeds if training else None
        out, sown = network.apply({"params": params}, *inputs, mutable="routing")
        choices.update(choices_of(network.spec, sown))
        dtype = jnp.bfloat16 if network.mixed_precision else out.dtype
        out = out.reshape(-1, out.shape[-1]).astype(dtype)
        states, table = output_layer(params, out)
        if candidates is None:
            return states, table, batch.labels.ravel()
        return with_ones(states), *_sampled_softmax_inputs(candidates, table, batch.labels.ravel())

    allocated, table, targets = outputs_at(batch.heads if tier is None else tier)
    labels = table, targets, target.segments.ravel() > 0, smoothing
    if choices and training:
        loss, totals = cross_entropy(allocated, *labels)
        imbalance, counts = router_loss(params, choices, batch)
        return loss + balance * imbalance, (totals, counts)
    if distillation is None:
        return cross_entropy(allocated, *labels)
    teacher, *_ = outputs_at(network.spec.heads)
    return elastic_cross_entropy(teacher, allocated, *labels, distillation)


def train_step(
    network: Transformer,
    config: StepSettings,
    tier: int | None,
    state: TrainState,
    rate: Array,
    batch: Any,
    flags: Array,
    candidates: Any = None,
) -> tuple[TrainState, Totals | RoutedTotals, Array, Array]:
    """Step on the gradient of the mean loss over the real tokens of all devices.

    Also returns the gradient's norm, and the sum of `flags` over the devices.
    """

    def gradient(part: Any) -> tuple[Params, Any]:
        differentiate = jax.grad(batch_loss, has_aux=True)
        distillation = config.distillation if config.elastic else None
        options = config.label_smoothing, True, distillation, candidates, config.balance_loss
        return differentiate(state.params, network, part, tier, *options)

    if config.accumulate == 1:
        sums = gradient(batch)
    else:
        parts = jax.tree.map(lambda x: x.reshape(config.accumulate, -1, *x.shape[1:]), batch)
        shapes = jax.eval_shape(gradient, jax.tree.map(lambda x: x[0], parts))
        zero = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)
        sums, _ = lax.scan(
            lambda total, part: (jax.tree.map(jnp.add, total, gradient(part)), None), zero, parts
        )
    (grads, totals), flags = lax.psum((sums, flags), AXIS)
    totals, counts = totals if network.spec.router else (totals, None)
    grads = jax.tree.map(lambda g: g * (1 / totals.tokens), grads)
    updates, opt_state = optimiser(config).update(grads, state.opt_state, state.params)
    params = jax.tree.map(lambda p, u: p + rate * u, state.params, updates)
    if counts:
        params = with_moved_thresholds(network.spec, params, counts)
        totals = RoutedTotals(
            totals.nll, totals.correct, totals.tokens, skipped_heads(network.spec, counts)
        )
    return TrainState(params, opt_state), totals, optax.tree.norm(grads), flags


def eval_step(network: Transformer, params: Params, batch: Any) -> Totals:
    """Teacher-forced totals of one device, in the masked form so that one shape serves all."""
    return Totals(*batch_loss(params, network, batch, None, 0.0, False)[1])
