"""Teacher-forced passes over given translations, such as for their probability."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from dhaa_jax.data.batching.batches import Batch, BatchPlan, plan_batches
from dhaa_jax.data.batching.encoding import EncodedPairs
from dhaa_jax.model.model import Model
from dhaa_jax.model.network.transformer import Transformer, output_layer, source_and_target
from dhaa_jax.model.spec import Block
from dhaa_jax.model.weights import Weights
from dhaa_jax.runtime import require_unforked

_BATCH_TOKENS = 1280


@partial(jax.jit, static_argnums=0)
def _token_log_probabilities(network: Transformer, weights: Weights, batch: Batch) -> Array:
    states, _ = network(weights, *source_and_target(batch), jnp.asarray(batch.heads))
    states, table = output_layer(weights, states.astype(np.float32))
    logits = states @ table.T
    return -optax.softmax_cross_entropy_with_integer_labels(logits, batch.labels)


@partial(jax.jit, static_argnames=("network", "field"))
def traced(network: Transformer, weights: Weights, batch: Any, field: str) -> dict[Block, Any]:
    """One field of each block's `BlockTrace`, such as its `gates` or its `attention`."""
    _, trace = network(weights, *source_and_target(batch), batch.heads)
    return {block: getattr(found, field) for block, found in trace.items()}


def forced_batches(
    model: Model, pairs: EncodedPairs, heads: np.ndarray, program: Callable[..., Any]
) -> Iterator[tuple[BatchPlan, Batch, Any]]:
    """Yield each batch's plan and arrays, and the result of `program(network, weights, batch)`."""
    require_unforked()
    pairs = pairs.prefixed(model.spec.prefix)
    spec, rng = model.spec, np.random.RandomState(0)
    for weights, members in model.weights_for(heads):
        weights = jax.device_put(weights)
        lengths = pairs.sources.lengths[members], pairs.targets.lengths[members]
        for plan in plan_batches(*lengths, heads[members], _BATCH_TOKENS, False, rng):
            plan = replace(plan, members=members[plan.members])
            batch = plan.build(pairs.sources, pairs.targets, 1, 0, spec.special_ids.bos)
            yield plan, batch, jax.device_get(program(Transformer(spec), weights, batch))


def log_probabilities(model: Model, pairs: EncodedPairs, heads: np.ndarray) -> np.ndarray:
    """log p(target | source) of each pair, with its end marker."""
    totals = np.zeros(len(pairs))
    for plan, batch, values in forced_batches(model, pairs, heads, _token_log_probabilities):
        lengths = pairs.targets.lengths[plan.members]
        real = values[batch.target[:, 1] > 0].astype(float)
        totals[plan.members] = np.add.reduceat(real, np.cumsum(lengths) - lengths)
    return totals
