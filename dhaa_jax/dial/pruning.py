"""Giving a static model a dial, from source text alone, and with no change to its weights.

Its heads and units are put in order of their worth, so that each head count keeps a prefix of each
block. Worth is measured on the model's own translations, and again after each tier is cut away.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import msgspec
import numpy as np
from flax.traverse_util import unflatten_dict
from jax import Array

from dhaa_jax.batching.encoding import EncodedPairs
from dhaa_jax.config.model_settings import config_of
from dhaa_jax.config.schema import changed
from dhaa_jax.dial.pseudo_targets import batches, pseudo_targets, row_length_for
from dhaa_jax.errors import DhaaError
from dhaa_jax.model.model import Model
from dhaa_jax.model.spec import Block, ModelSpec
from dhaa_jax.model.weights import selected
from dhaa_jax.network.loss import cross_entropy
from dhaa_jax.network.params import to_params
from dhaa_jax.network.transformer import (
    Params,
    Transformer,
    output_layer,
    same_sentence,
    source_and_target,
)
from dhaa_jax.runtime import Progress, silent
from dhaa_jax.training.calibration import calibrate
from dhaa_jax.translation.pipeline import Pipeline

MOST_SENTENCES, LEAST_SENTENCES = 500, 10
_BATCH_TOKENS = 768
_UNIT_GROUP = 16  # the native engine pads a block's units to a multiple of this


def can_be_ranked(model: Model) -> bool:
    """Whether it was trained with all its heads, and has fewer to offer."""
    allocation = model.allocation
    return allocation.budget == 1 and not allocation.elastic and len(model.spec.tiers) > 1


def _worth(
    model: Model, pairs: EncodedPairs, alive: dict[Block, np.ndarray], progress: Progress
) -> dict[Block, np.ndarray]:
    spec = model.spec
    every = batches(spec, pairs, row_length_for(spec, pairs), _BATCH_TOKENS)
    params = jax.device_put(to_params(spec, model.weights))
    total = {block: np.zeros(len(gate)) for block, gate in alive.items()}
    for done, batch in enumerate(every):
        progress("ranking", done, len(every))
        for block, worth in batch_importance(Transformer(spec), params, alive, batch).items():
            total[block] += np.asarray(worth)
    return total


def _cut_to(
    share: float, worth: dict[Block, np.ndarray], kept: dict[Block, int], group: int
) -> dict[Block, int]:
    """How many each block keeps, if all together keep `share`. Each keeps at least one group.

    `worth` is in falling order within each block's `kept`.
    """
    groups = [
        (-values[at : min(at + group, kept[block])].mean(), at, block)
        for block, values in worth.items()
        for at in range(group, kept[block], group)
    ]
    counts = {block: min(group, count) for block, count in kept.items()}
    room = round(share * sum(map(len, worth.values()))) - sum(counts.values())
    for *_, block in sorted(groups)[: max(0, round(room / group))]:
        counts[block] = min(counts[block] + group, kept[block])
    return counts


def _rank(
    model: Model, pairs: EncodedPairs, progress: Progress
) -> tuple[dict[Block, np.ndarray], ModelSpec]:
    """Each block's order, and the spec that says how many of them each head count keeps."""
    spec = model.spec
    orders = {b: np.arange(spec.full_width(b)) for b in spec.blocks}
    kept = {block: len(order) for block, order in orders.items()}
    columns = [kept]
    for count in range(spec.heads - 1, 0, -1):
        if count + 1 in spec.tiers[1:]:
            alive = {b: (np.argsort(order) < kept[b]).astype("f") for b, order in orders.items()}
            worth = _worth(model, pairs, alive, progress)
            for block, order in orders.items():
                live = order[: kept[block]]
                live[:] = live[np.argsort(-worth[block][live], kind="stable")]
        kept = dict(kept)
        for feeds, group in ((False, 1), (True, _UNIT_GROUP)):
            own = {b: worth[b][order] for b, order in orders.items() if b.is_feed_forward == feeds}
            kept |= _cut_to(count / spec.heads, own, {b: kept[b] for b in own}, group)
        columns.append(kept)
    rows = tuple(tuple(column[block] for column in reversed(columns)) for block in spec.blocks)
    return orders, msgspec.structs.replace(spec, block_widths=rows, scope="blocks")


def prune_by_importance(pipeline: Pipeline, lines: list[str], progress: Progress = silent) -> Model:
    """The model with a dial, calibrated on these lines. At budget 1 it translates as before."""
    progress("translating", 0, None)
    model, pairs = pipeline.model, pseudo_targets(pipeline, lines)
    if len(pairs) < LEAST_SENTENCES:
        raise DhaaError(f"ranking heads takes at least {LEAST_SENTENCES} sentences; 500 are better")
    orders, spec = _rank(model, pairs, progress)
    weights = model.weights._replace(
        encoder=selected(model.weights.encoder, spec, orders.__getitem__),
        decoder=selected(model.weights.decoder, spec, orders.__getitem__),
    )
    dial = {"allocation.policy": "dhaa", "allocation.budget": 1.0, "allocation.scope": "blocks"}
    dial["train.elastic"] = True
    config = changed(config_of(model), dial, "model.json")
    return replace(
        model,
        spec=spec,
        weights=weights,
        allocation=msgspec.structs.replace(model.allocation, policy="dhaa", elastic=True),
        provenance=msgspec.structs.replace(
            model.provenance, settings=model.provenance.settings | dial
        ),
        calibration=calibrate(config, weights.embedding, pairs.sources)[0],
    )


@partial(jax.jit, static_argnums=0)
def batch_importance(
    network: Transformer, params: Params, alive: dict[Block, Array], batch: Any
) -> dict[Block, Array]:
    """For each block, sum over sentences of (d loss / d gate)^2, where the gates are `alive`."""
    source, target = source_and_target(batch)

    def loss(gates: dict[Block, Array]) -> Array:
        tree = unflatten_dict(
            {f"{block.stack}/{block.name}/gate": gate for block, gate in gates.items()}, sep="/"
        )
        states: Any = network.apply(
            {"params": params, "gates": tree}, source, target, network.spec.heads
        )
        states, table = output_layer(params, states.reshape(-1, states.shape[-1]))
        return cross_entropy(states, table, batch.labels.ravel(), target.segments.ravel() > 0, 0.0)[
            0
        ]

    def summed(block: Block, by_token: Array) -> Array:
        segments = (target if block.stack == "decoder" else source).segments
        by_sentence = same_sentence(segments, segments)[:, 0].astype(by_token.dtype) @ by_token
        return (by_token * by_sentence).sum((0, 1))

    gates = {
        b: jnp.broadcast_to(gate, (*batch.labels.shape, len(gate))) for b, gate in alive.items()
    }
    return {block: summed(block, gradient) for block, gradient in jax.grad(loss)(gates).items()}
