"""The compiled steps in which a tier's corrections learn the full model's predictions."""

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

_LIKELIEST = 32
OPTIMISER = optax.chain(
    optax.clip_by_global_norm(1.0),
    optax.rmsprop(1.0, 0.98, 1e-10, eps_in_sqrt=False, bias_correction=True),
    optax.ema(0.8),
)


class Predictions(NamedTuple):
    """The likeliest pieces at each place of a batch. Their probabilities sum to 1, or to 0."""

    pieces: Int[Array, "N K"]
    probabilities: Float[Array, "N K"]


def _logits(
    spec: ModelSpec, heads: int, arrays: Mapping[str, Array], corrections: LoraAdapters, batch: Any
) -> Float[Array, "N V"]:
    params = to_params(spec, with_adapters(spec, arrays, corrections))
    states: Any = Transformer(spec).apply({"params": params}, *source_and_target(batch), heads)
    return contract_columns(*output_layer(params, states.reshape(-1, spec.width).astype("f")))


@partial(jax.jit, static_argnums=0)
def predictions(spec: ModelSpec, arrays: Mapping[str, Array], batch: Any) -> Predictions:
    """The full model's, given its `named_arrays`."""
    logits = _logits(spec, spec.heads, arrays, {}, batch)
    top, pieces = jax.lax.top_k(logits, min(_LIKELIEST, spec.vocab_size))
    return Predictions(pieces, jax.nn.softmax(top) * (batch.target[:, 1] > 0).reshape(-1, 1))


def in_kernels_units(learned: LoraAdapters, sizes: Mapping[str, Any]) -> LoraAdapters:
    """`right` is learned relative to its kernel's size, so that one rate suits every map."""
    return {
        name: LoraAdapter(c.scale, c.left, sizes[name] * c.right) for name, c in learned.items()
    }


@partial(jax.jit, static_argnums=(0, 1))
def divergence_and_gradient(
    spec: ModelSpec,
    heads: int,
    arrays: Mapping[str, Array],
    sizes: Mapping[str, Array],
    learned: LoraAdapters,
    batch: Any,
    wanted: Predictions,
) -> tuple[Array, LoraAdapters]:
    """Kullback-Leibler, from the full model's predictions to the tier's, for the mean token."""

    def divergence(learned: LoraAdapters) -> Array:
        logits = _logits(spec, heads, arrays, in_kernels_units(learned, sizes), batch)
        own = jnp.take_along_axis(logits, wanted.pieces, 1) - jax.nn.logsumexp(logits, 1)[:, None]
        p = wanted.probabilities
        return (jax.scipy.special.xlogy(p, p) - p * own).sum() / p.sum()

    return jax.value_and_grad(divergence)(learned)


@jax.jit
def descend(learned: Any, state: Any, gradient: Any, rate: Array) -> tuple[LoraAdapters, Any]:
    """One step of `OPTIMISER`."""
    updates, state = OPTIMISER.update(gradient, state)
    return jax.tree.map(lambda x, update: x + rate * update, learned, updates), state
