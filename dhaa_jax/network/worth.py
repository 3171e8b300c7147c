"""What each head and feed-forward unit is worth: the squared gradient of a gate on it."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax.traverse_util import unflatten_dict
from jax import Array

from dhaa_jax.network.loss import cross_entropy
from dhaa_jax.network.transformer import (
    Params,
    Transformer,
    output_layer,
    same_sentence,
    source_and_target,
)


@partial(jax.jit, static_argnums=0)
def batch_worth(
    network: Transformer, params: Params, alive: dict[str, Array], batch: Any
) -> dict[str, Array]:
    """For each block, sum over sentences of (d loss / d gate)^2, where the gates are `alive`."""
    source, target = source_and_target(batch)

    def loss(gates: dict[str, Array]) -> Array:
        tree = unflatten_dict({f"{block}/gate": gate for block, gate in gates.items()}, sep="/")
        states: Any = network.apply(
            {"params": params, "gates": tree}, source, target, network.spec.heads
        )
        states, table = output_layer(params, states.reshape(-1, states.shape[-1]))
        return cross_entropy(states, table, batch.labels.ravel(), target.segments.ravel() > 0, 0.0)[
            0
        ]

    def summed(block: str, by_token: Array) -> Array:
        segments = (target if block.startswith("decoder") else source).segments
        by_sentence = same_sentence(segments, segments)[:, 0].astype(by_token.dtype) @ by_token
        return (by_token * by_sentence).sum((0, 1))

    gates = {
        b: jnp.broadcast_to(gate, (*batch.labels.shape, len(gate))) for b, gate in alive.items()
    }
    return {block: summed(block, gradient) for block, gradient in jax.grad(loss)(gates).items()}
