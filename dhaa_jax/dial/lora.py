"""The compiled steps that train a tier's LoRA adapters to match the full model's predictions."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jaxtyping import Float, Int

from dhaa_jax.model.spec import ModelSpec
from dhaa_jax.model.weights import LoraAdapter, LoraAdapters, with_adapters
from dhaa_jax.network.matmul import contract_columns
from dhaa_jax.network.params import to_params
from dhaa_jax.network.transformer import Transformer, output_layer, source_and_target

_TOP_K = 32
OPTIMISER = optax.chain(
    optax.clip_by_global_norm(1.0),
    optax.rmsprop(1.0, 0.98, 1e-10, eps_in_sqrt=False, bias_correction=True),
    optax.ema(0.8),
)


class Predictions(NamedTuple):
    """The top-k pieces at each target position. Their probabilities sum to 1, or 0 on padding."""

    pieces: Int[Array, "N K"]
    probabilities: Float[Array, "N K"]


def _logits(
    spec: ModelSpec, heads: int, arrays: Mapping[str, Array], adapters: LoraAdapters, batch: Any
) -> Float[Array, "N V"]:
    params = to_params(spec, with_adapters(spec, arrays, adapters))
    states: Any = Transformer(spec).apply({"params": params}, *source_and_target(batch), heads)
    return contract_columns(*output_layer(params, states.reshape(-1, spec.width).astype("f")))


@partial(jax.jit, static_argnums=0)
def predictions(spec: ModelSpec, arrays: Mapping[str, Array], batch: Any) -> Predictions:
    """Compute the full model's predictions, from the `named_arrays` of its weights."""
    logits = _logits(spec, spec.heads, arrays, {}, batch)
    top, pieces = jax.lax.top_k(logits, min(_TOP_K, spec.vocab_size))
    return Predictions(pieces, jax.nn.softmax(top) * (batch.target[:, 1] > 0).reshape(-1, 1))


def rescaled(learned: LoraAdapters, kernel_rms: Mapping[str, Any]) -> LoraAdapters:
    """Multiply each `right` factor by its kernel's RMS, so that one learning rate suits all."""
    return {
        name: LoraAdapter(a.scale, a.left, kernel_rms[name] * a.right)
        for name, a in learned.items()
    }


@partial(jax.jit, static_argnums=(0, 1))
def divergence_and_gradient(
    spec: ModelSpec,
    heads: int,
    arrays: Mapping[str, Array],
    kernel_rms: Mapping[str, Array],
    learned: LoraAdapters,
    batch: Any,
    teacher: Predictions,
) -> tuple[Array, LoraAdapters]:
    """Compute the mean KL divergence per token from the teacher to a tier, and its gradient."""

    def divergence(learned: LoraAdapters) -> Array:
        logits = _logits(spec, heads, arrays, rescaled(learned, kernel_rms), batch)
        log_probs = (
            jnp.take_along_axis(logits, teacher.pieces, 1) - jax.nn.logsumexp(logits, 1)[:, None]
        )
        p = teacher.probabilities
        return (jax.scipy.special.xlogy(p, p) - p * log_probs).sum() / p.sum()

    return jax.value_and_grad(divergence)(learned)


@jax.jit
def descend(learned: Any, state: Any, gradient: Any, rate: Array) -> tuple[LoraAdapters, Any]:
    """Apply one step of `OPTIMISER` to the adapters, at the learning rate `rate`."""
    updates, state = OPTIMISER.update(gradient, state)
    return jax.tree.map(lambda x, update: x + rate * update, learned, updates), state
