"""One optimiser step and one evaluation step, as each device runs them.

The devices of a host share out the weights and the optimiser's state, so each updates only its
share. A step gathers the weights in the precision of the arithmetic, and scatters their gradient.
Every host holds a whole copy.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from dhaa_jax.algorithm.attention import Heads
from dhaa_jax.model.network import routers
from dhaa_jax.model.network.transformer import (
    Transformer,
    output_layer,
    source_and_target,
    with_ones,
)
from dhaa_jax.model.settings.schema import StepSettings
from dhaa_jax.model.spec import ModelSpec
from dhaa_jax.model.weights import Weights, assemble
from dhaa_jax.training.compiled.loss import Totals, cross_entropy, elastic_cross_entropy
from dhaa_jax.training.compiled.optimiser import optimiser
from dhaa_jax.training.compiled.stacking import TABLES, VECTORS, Stacks, stack, unstack

AXIS = "devices"


class TrainState(NamedTuple):
    """One device's share of the stacked weights, and of the optimiser's state."""

    params: Stacks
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
    weights: Weights,
    network: Transformer,
    batch: Any,
    tier: int | None,
    smoothing: float,
    training: bool,
    distillation: float | None = None,
    candidates: Any = None,
    balance: float = 0.0,
) -> tuple[Array, tuple[Totals, Any]]:
    """The summed loss of a `Batch`, with `tier` heads or, if that is None, masked row by row.

    With `distillation`, a second pass with all heads and the same dropout is the teacher. With
    `candidates`, the softmax is sampled. `balance` weighs the loss of any routers. The second
    result is the `Totals`, and what the routers saw.
    """
    rows, seeds = source_and_target(batch), batch.seeds if training else None

    def outputs_at(heads: Heads) -> tuple[Any, Array, Array, Array]:
        out, trace = network(weights, *rows, heads, seeds)
        dtype = jnp.bfloat16 if network.mixed_precision else out.dtype
        states, table = output_layer(weights, out.reshape(-1, out.shape[-1]).astype(dtype))
        if candidates is None:
            return trace, states, table, batch.labels.ravel()
        sampled = _sampled_softmax_inputs(candidates, table, batch.labels.ravel())
        return trace, with_ones(states), *sampled

    trace, allocated, table, targets = outputs_at(batch.heads if tier is None else tier)
    labels = table, targets, rows[1].segments.ravel() > 0, smoothing
    if distillation is None:
        loss, totals = cross_entropy(allocated, *labels)
    else:
        teacher = outputs_at(network.spec.heads)[1]
        loss, totals = elastic_cross_entropy(teacher, allocated, *labels, distillation)
    imbalance, seen = routers.router_terms(weights, trace, *rows)
    return loss + balance * imbalance, (totals, seen)


class _Sharing:
    """The collectives of a step, on hosts that each share a copy among their devices."""

    def __init__(self, spec: ModelSpec) -> None:
        hosts = np.arange(lax.axis_size(AXIS)).reshape(jax.process_count(), -1)
        self._spec, self._shares = spec, hosts.shape[1]
        self._within = hosts.tolist() if len(hosts) > 1 else None
        self._across = hosts.T.tolist() if len(hosts) > 1 else None

    def _within_host(self, collective: Any, x: Array) -> Any:
        if self._shares == 1:  # XLA would copy the array.
            return x
        return collective(x, AXIS, tiled=True, axis_index_groups=self._within)

    def gather(self, share: Stacks) -> Weights:
        """Return all the weights. Tables are float32, since their gradients are long sums."""
        stacks = {}
        for name, x in share.items():
            x = x if name == VECTORS else x.astype(self._spec.dtype)
            x = self._within_host(lax.all_gather, x)
            stacks[name] = x.astype(jnp.float32) if name in TABLES else x
        return unstack(self._spec, stacks)

    def scatter(self, gradient: Weights) -> Stacks:
        """Return this device's share of the sum over its host's devices, in float32."""
        return {
            name: self._within_host(lax.psum_scatter, x).astype(jnp.float32)
            for name, x in stack(self._spec, gradient, self._shares).items()
        }

    def sum_over_hosts(self, share: Stacks) -> Stacks:
        """Add the same share of the other hosts."""
        return lax.psum(share, AXIS, axis_index_groups=self._across) if self._across else share

    def norm(self, share: Stacks) -> Array:
        """Return the norm over all the shares of a host."""
        return jnp.sqrt(lax.psum(optax.tree.norm(share, squared=True), AXIS) / jax.process_count())

    def add_to_vectors(self, share: Stacks, steps: dict[str, Array]) -> Stacks:
        """Add `steps` to the vectors that they name."""
        whole = assemble(self._spec, lambda path, shape: steps.get(path, jnp.zeros(shape)))
        vectors = stack(self._spec, whole, self._shares)[VECTORS].reshape(self._shares, -1)
        return share | {VECTORS: share[VECTORS] + vectors[lax.axis_index(AXIS) % self._shares]}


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
    sharing = _Sharing(network.spec)
    weights = sharing.gather(state.params)

    def add_gradient(total: Stacks | None, part: Any) -> tuple[Stacks, Any]:
        distillation = config.distillation if config.elastic else None
        options = config.label_smoothing, True, distillation, candidates, config.balance_loss
        gradient, rest = jax.grad(batch_loss, has_aux=True)(weights, network, part, tier, *options)
        share = sharing.scatter(gradient)
        return optax.tree.add(total, share) if total else share, rest

    if config.accumulate == 1:
        grads, (totals, seen) = add_gradient(None, batch)
    else:
        parts = jax.tree.map(lambda x: x.reshape(config.accumulate, -1, *x.shape[1:]), batch)
        grads, (totals, seen) = lax.scan(add_gradient, optax.tree.zeros_like(state.params), parts)
    totals, flags = lax.psum((jax.tree.map(jnp.sum, totals), flags), AXIS)
    grads = optax.tree.scale(1 / totals.tokens, sharing.sum_over_hosts(grads))
    update = optimiser(config, sharing.norm).update
    updates, opt_state = update(grads, state.opt_state, state.params)
    params = optax.tree.add_scale(state.params, rate, updates)
    if seen := lax.all_gather(seen, AXIS):
        steps = routers.threshold_steps(network.spec, weights, seen)
        params = sharing.add_to_vectors(params, steps)
        totals = RoutedTotals._make((*totals, routers.skipped_heads(network.spec, seen)))
    return TrainState(params, opt_state), totals, sharing.norm(grads), flags


def eval_step(network: Transformer, weights: Weights, batch: Any) -> Totals:
    """Teacher-forced totals of one device, in the masked form so that one shape serves all."""
    return batch_loss(weights, network, batch, None, 0.0, False)[1][0]
