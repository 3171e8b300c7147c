"""Structured pruning, which lets a static model run at lower budgets with no training.

The heads and feed-forward units of each block are sorted by importance, so that each head count
uses a prefix of the block. Importance is measured on the model's translations of plain text, and
measured again after each tier is pruned. No weight changes its value, and a head that was trained
as a word alignment is never pruned.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import msgspec
import numpy as np
from jax import Array

from dhaa_jax.data.batching.encoding import EncodedPairs
from dhaa_jax.errors import DhaaError
from dhaa_jax.model.model import Model
from dhaa_jax.model.network.blocks import same_sentence
from dhaa_jax.model.network.transformer import Transformer, output_layer, source_and_target
from dhaa_jax.model.settings.model_settings import config_of
from dhaa_jax.model.settings.schema import changed
from dhaa_jax.model.spec import Block, ModelSpec
from dhaa_jax.model.weights import Weights, select_units
from dhaa_jax.runtime import Progress, silent
from dhaa_jax.training.calibration import calibrate
from dhaa_jax.training.compiled.loss import cross_entropy
from dhaa_jax.training.dial.distillation import fixed_shape_batches, pseudo_targets, row_length_for
from dhaa_jax.translation.pipeline import Pipeline

_MAX_SENTENCES, _MIN_SENTENCES = 500, 10
_BATCH_TOKENS = 768
_UNIT_GROUP = 16  # the native engine pads a block's units to a multiple of this


def can_be_pruned(model: Model) -> bool:
    """Tell whether the model was trained only with all its heads, and has a lower tier."""
    allocation = model.allocation
    return allocation.budget == 1 and not allocation.elastic and len(model.spec.tiers) > 1


def _importance(
    model: Model, pairs: EncodedPairs, alive: dict[Block, np.ndarray], progress: Progress
) -> dict[Block, np.ndarray]:
    """Sum `batch_importance` over the pairs."""
    spec = model.spec
    batch_list = fixed_shape_batches(spec, pairs, row_length_for(spec, pairs), _BATCH_TOKENS)
    weights = jax.device_put(model.weights)
    total = {block: np.zeros(len(gate)) for block, gate in alive.items()}
    for done, batch in enumerate(batch_list):
        progress("pruning", done, len(batch_list))
        for block, importance in batch_importance(Transformer(spec), weights, alive, batch).items():
            total[block] += np.asarray(importance)
    return total


def _pruned_widths(
    share: float, importance: dict[Block, np.ndarray], widths: dict[Block, int], group: int
) -> dict[Block, int]:
    """Narrow the blocks until together they have `share` of their full width.

    The least important groups of `group` units go first, whichever block they are in, but each
    block keeps one group. Within a block's current width, `importance` must be in falling order.
    """
    groups = [
        (-values[at : min(at + group, widths[block])].mean(), at, block)
        for block, values in importance.items()
        for at in range(group, widths[block], group)
    ]
    counts = {block: min(group, widths[block]) for block in importance}
    remaining = round(share * sum(map(len, importance.values()))) - sum(counts.values())
    for *_, block in sorted(groups)[: max(0, round(remaining / group))]:
        counts[block] = min(counts[block] + group, widths[block])
    return counts


def _sort_and_prune(
    model: Model, pairs: EncodedPairs, progress: Progress
) -> tuple[dict[Block, np.ndarray], ModelSpec]:
    """Return each block's order of importance, and a spec with its width at each head count."""
    spec = model.spec
    orders = {b: np.arange(spec.full_width(b)) for b in spec.blocks}
    widths = {block: len(order) for block, order in orders.items()}
    columns = [widths]
    for count in range(spec.heads - 1, 0, -1):
        if count + 1 in spec.tiers[1:]:
            alive = {b: (np.argsort(order) < widths[b]).astype("f") for b, order in orders.items()}
            importance = _importance(model, pairs, alive, progress)
            if spec.guided_layer is not None:  # a block always keeps its first head
                importance[Block("decoder", "cross", spec.guided_layer)][0] = np.inf
            for block, order in orders.items():
                live = order[: widths[block]]
                live[:] = live[np.argsort(-importance[block][live], kind="stable")]
        widths = dict(widths)
        for feed_forward, group in ((False, 1), (True, _UNIT_GROUP)):
            blocks = [block for block in orders if block.is_feed_forward == feed_forward]
            ordered = {block: importance[block][orders[block]] for block in blocks}
            widths |= _pruned_widths(count / spec.heads, ordered, widths, group)
        columns.append(widths)
    rows = tuple(tuple(column[block] for column in reversed(columns)) for block in spec.blocks)
    return orders, msgspec.structs.replace(spec, block_widths=rows, scope="blocks")


def prune_by_importance(pipeline: Pipeline, lines: list[str], progress: Progress = silent) -> Model:
    """Prune and calibrate a model on a sample of `lines`. Its output at budget 1 is unchanged."""
    progress("translating", 0, None)
    lines = lines[:: -(-len(lines) // _MAX_SENTENCES)]
    model, pairs = pipeline.model, pseudo_targets(pipeline, lines)
    if len(pairs) < _MIN_SENTENCES:
        raise DhaaError(f"pruning needs at least {_MIN_SENTENCES} sentences; 500 are better")
    orders, spec = _sort_and_prune(model, pairs, progress)
    weights = model.weights._replace(
        encoder=select_units(model.weights.encoder, spec, orders.__getitem__),
        decoder=select_units(model.weights.decoder, spec, orders.__getitem__),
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
    network: Transformer, weights: Weights, alive: dict[Block, Array], batch: Any
) -> dict[Block, Array]:
    """Compute each unit's importance: (d loss / d gate)^2, summed over the batch's sentences.

    A gate multiplies the output of a head or feed-forward unit. `alive` holds the gates' values,
    which are 0 for the units already pruned and 1 for the rest.
    """
    source, target = source_and_target(batch)

    def loss(gates: dict[Block, Array]) -> Array:
        inputs = weights, source, target, network.spec.heads
        states, _ = network(*inputs, policy=lambda block, *_: gates[block])
        states, table = output_layer(weights, states.reshape(-1, states.shape[-1]))
        real = target.segments.ravel() > 0
        return cross_entropy(states, table, batch.labels.ravel(), real, 0.0)[0]

    def summed(block: Block, by_token: Array) -> Array:
        segments = (target if block.stack == "decoder" else source).segments
        by_sentence = same_sentence(segments, segments)[:, 0].astype(by_token.dtype) @ by_token
        return (by_token * by_sentence).sum((0, 1))

    gates = {
        b: jnp.broadcast_to(gate, (*batch.labels.shape, len(gate))) for b, gate in alive.items()
    }
    return {block: summed(block, gradient) for block, gradient in jax.grad(loss)(gates).items()}
