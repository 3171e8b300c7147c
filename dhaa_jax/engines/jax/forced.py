"""Teacher-forced passes over given translations, for their probability and their attention."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
import optax
from jax import Array

from dhaa_jax.algorithm.attention import mask_heads
from dhaa_jax.batching.batches import Batch, BatchPlan, plan_batches
from dhaa_jax.batching.encoding import EncodedPairs
from dhaa_jax.engines.protocol import alignment_layer
from dhaa_jax.model.model import Model
from dhaa_jax.model.spec import Block
from dhaa_jax.network.params import to_params
from dhaa_jax.network.transformer import Params, Transformer, output_layer, source_and_target
from dhaa_jax.runtime import require_unforked

_BATCH_TOKENS = 1280


@partial(jax.jit, static_argnums=0)
def _token_log_probabilities(network: Transformer, params: Params, batch: Batch) -> Array:
    states: Any = network.apply({"params": params}, *source_and_target(batch), batch.heads)
    states, table = output_layer(params, states.astype(np.float32))
    logits = states @ table.T
    return -optax.softmax_cross_entropy_with_integer_labels(logits, batch.labels)


@partial(jax.jit, static_argnums=0)
def _cross_attention(network: Transformer, params: Params, batch: Batch) -> Array:
    inputs = *source_and_target(batch), batch.heads
    sown = network.apply({"params": params}, *inputs, mutable="intermediates")[1]
    spec = network.spec
    block = Block("decoder", "cross", alignment_layer(spec))
    weights = sown["intermediates"]["decoder"][block.name]["weights"][0]
    used = spec.block_width(block, spec.decoder_heads(batch.heads))
    return mask_heads(weights.swapaxes(1, 2), used).sum(2)


def _batches(
    program: Callable[..., Array], model: Model, pairs: EncodedPairs, heads: np.ndarray
) -> Iterator[tuple[BatchPlan, Batch, np.ndarray]]:
    require_unforked()
    pairs = pairs.prefixed(model.spec.prefix)
    spec, rng = model.spec, np.random.RandomState(0)
    for weights, members in model.weights_for(heads):
        params = jax.device_put(to_params(spec, weights))
        lengths = pairs.sources.lengths[members], pairs.targets.lengths[members]
        for plan in plan_batches(*lengths, heads[members], _BATCH_TOKENS, False, rng):
            plan = replace(plan, members=members[plan.members])
            batch = plan.build(pairs.sources, pairs.targets, 1, 0, spec.special_ids.bos)
            result = program(Transformer(spec), params, batch)
            yield plan, batch, np.asarray(result)


def log_probabilities(model: Model, pairs: EncodedPairs, heads: np.ndarray) -> np.ndarray:
    """log p(target | source) of each pair, with its end marker."""
    totals = np.zeros(len(pairs))
    for plan, batch, values in _batches(_token_log_probabilities, model, pairs, heads):
        lengths = pairs.targets.lengths[plan.members]
        real = values[batch.target[:, 1] > 0].astype(float)
        totals[plan.members] = np.add.reduceat(real, np.cumsum(lengths) - lengths)
    return totals


def attention_to_source(model: Model, pairs: EncodedPairs, heads: np.ndarray) -> list[np.ndarray]:
    """For each pair, a late layer's weights, summed over the heads in use: [target, source]."""
    found: dict[int, np.ndarray] = {}
    for plan, batch, weights in _batches(_cross_attention, model, pairs, heads):
        # The members are in the order of their rows, so their first tokens are too.
        (rows, targets), (_, sources) = (
            np.nonzero((side[:, 1] > 0) & (side[:, 2] == 0))
            for side in (batch.target, batch.source)
        )
        for i, row, target, source in zip(plan.members, rows, targets, sources, strict=True):
            pair = weights[row, target:, source + len(model.spec.prefix) :]
            found[int(i)] = pair[: pairs.targets.lengths[i], : pairs.sources.lengths[i]].copy()
    return [found[i] for i in range(len(pairs))]
