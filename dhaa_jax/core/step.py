"""One optimiser step and one evaluation step, as each device runs them."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from dhaa_jax.config import TrainConfig
from dhaa_jax.core.loss import Totals, cross_entropy
from dhaa_jax.core.transformer import Params, Rows, Transformer

AXIS = "devices"


class Learner(NamedTuple):
    """The weights and the optimiser's memory."""

    params: Params
    optimiser: Any


def optimiser(config: TrainConfig) -> optax.GradientTransformation:
    """RMSprop at a rate of 1; the step scales it by the schedule's rate."""
    clip = optax.clip_by_global_norm(config.clip_norm) if config.clip_norm else optax.identity()
    rms = optax.rmsprop(
        1.0, config.rms_decay, config.epsilon, eps_in_sqrt=False, bias_correction=True
    )
    return optax.chain(clip, rms)


def learning_rate(config: TrainConfig, step: int, done: float) -> float:
    """The rate of step `step`, counted from 0, when a share `done` of the run lies behind."""
    warm = min(1.0, (step + 1) / max(1, config.warmup_steps))
    return config.learning_rate * warm * (1 - done if config.schedule == "linear" else 1)


def batch_loss(
    params: Params, model: Transformer, batch: Any, tier: int | None, smoothing: float, noisy: bool
) -> tuple[Array, Totals]:
    """The summed loss of a `data.batches.Batch`: at width `tier`, or masked row by row."""
    source, target = (Rows(*rows.swapaxes(0, 1)) for rows in (batch.source, batch.target))
    heads = batch.heads if tier is None else tier
    states: Any = model.apply(
        {"params": params}, source, target, heads, batch.seeds if noisy else None
    )
    flat = states.reshape(-1, states.shape[-1])
    real = target.segments.ravel() > 0
    return cross_entropy(flat, params["embedding"], batch.labels.ravel(), real, smoothing)


def train_step(
    model: Transformer,
    config: TrainConfig,
    tier: int | None,
    learner: Learner,
    rate: Array,
    batch: Any,
    flags: Array,
) -> tuple[Learner, Totals, Array, Array]:
    """Step on the gradient of the mean loss over the real tokens of all devices.

    Also returns the gradient's norm, and the sum of `flags` over the devices.
    """

    def gradient(part: Any) -> tuple[Params, Totals]:
        differentiate = jax.grad(batch_loss, has_aux=True)
        return differentiate(learner.params, model, part, tier, config.label_smoothing, True)

    if config.accumulate == 1:
        sums = gradient(batch)
    else:
        parts = jax.tree.map(lambda x: x.reshape(config.accumulate, -1, *x.shape[1:]), batch)
        zero = jax.tree.map(jnp.zeros_like, learner.params), Totals(*jnp.zeros(3, jnp.float32))
        sums, _ = lax.scan(
            lambda total, part: (jax.tree.map(jnp.add, total, gradient(part)), None), zero, parts
        )
    (grads, totals), flags = lax.psum((sums, flags), AXIS)
    grads = jax.tree.map(lambda g: g * (1 / totals.tokens), grads)
    updates, state = optimiser(config).update(grads, learner.optimiser)
    params = jax.tree.map(lambda p, u: p + rate * u, learner.params, updates)
    return Learner(params, state), totals, optax.tree.norm(grads), flags


def eval_step(model: Transformer, params: Params, batch: Any) -> Totals:
    """Teacher-forced totals of one device, in the masked form so that one shape serves all."""
    return batch_loss(params, model, batch, None, 0.0, False)[1]
