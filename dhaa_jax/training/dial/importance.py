"""Ranking a model's heads and feed-forward units, and choosing how many each block keeps.

A unit's importance is the square of the loss's gradient along what its removal would take away,
summed over tokens. For a head, that is only the part of its output which the block's other heads do
not predict, since refitting restores the rest. Heads stand in for each other, so they are removed
in several rounds and measured again after each.
"""

from functools import partial
from itertools import cycle, islice

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dhaa_jax.data.batching.batches import Batch
from dhaa_jax.model.network.transformer import output_layer, with_ones
from dhaa_jax.model.spec import Block, ModelSpec
from dhaa_jax.model.weights import Linear, Weights
from dhaa_jax.runtime import Progress
from dhaa_jax.training.compiled.loss import cross_entropy
from dhaa_jax.training.dial.refitting import (
    BlockwisePass,
    last_projection,
    token_weights,
    with_ridge,
)

_BATCHES_PER_ROUND = 6
_UNIT_GROUP = 16  # The native engine pads a block's units to a multiple of this.


@partial(jax.jit, static_argnums=0)
def batch_importance(
    spec: ModelSpec,
    weights: Weights,
    projections: dict[Block, Linear],
    unpredicted: dict[Block, Array],
    batch: Batch,
) -> tuple[dict[Block, Array], dict[Block, Array]]:
    """Return each block's importances, and the Gram matrix of each attention block's features.

    `projections` take the place of the blocks' last ones. An attention block's `unpredicted` maps
    its features, with a 1 after them, to the part of each head that the others do not predict.
    """

    def loss(offsets: dict[Block, Array]) -> tuple[Array, tuple[dict[Block, Array], ...]]:
        network, removed, grams = BlockwisePass(spec, weights, spec.heads, batch), {}, {}
        for block in spec.blocks:
            features = removed[block] = network.features(block)
            summed = network.summed(block, features + offsets[block], projections[block])
            if not block.is_feed_forward:
                removed[block] = with_ones(features) @ unpredicted[block]
                weighted = with_ones(features) * token_weights(summed, network.is_real)
                grams[block] = weighted.T @ weighted
            network.finish(block, summed)
        states, table = output_layer(weights, network.x)
        labels = network.by_token(jnp.asarray(batch.labels))
        return cross_entropy(states, table, labels, network.is_real, 0.0)[0], (removed, grams)

    tokens = batch.labels.size
    zeros = {block: jnp.zeros((tokens, len(kernel))) for block, (kernel, _) in projections.items()}
    gradients, (removed, grams) = jax.grad(loss, has_aux=True)(zeros)
    importance = {}
    for block, gradient in gradients.items():
        by_unit = (gradient * removed[block]).reshape(tokens, spec.full_width(block), -1).sum(2)
        importance[block] = jnp.square(by_unit).sum(0)
    return importance, grams


def _without_heads(
    old: Linear, gram: np.ndarray, kept: np.ndarray, head_width: int
) -> tuple[Linear, np.ndarray]:
    """Let the `kept` heads predict the others; return the new projection, and `unpredicted`."""
    size = len(old.kernel)
    live = np.append(kept[:, None] * head_width + np.arange(head_width), size)  # and the bias
    gone = np.setdiff1d(np.arange(size), live)
    inverse, whole = np.linalg.inv(gram[np.ix_(live, live)]), np.vstack(old)
    new, unpredicted = np.zeros_like(whole), np.zeros((size + 1, size), np.float32)
    new[live] = whole[live] + inverse @ gram[np.ix_(live, gone)] @ whole[gone]
    for start in range(0, len(live) - 1, head_width):
        head = slice(start, start + head_width)
        residual = inverse[:, head] @ np.linalg.inv(inverse[head, head])
        unpredicted[np.ix_(live, live[head])] = residual
    return Linear(new[:-1], new[-1]), unpredicted


class _Ranking:
    """Each block's units in order of importance, of which the first `widths` are not yet pruned."""

    def __init__(self, spec: ModelSpec, weights: Weights) -> None:
        self._spec, self._weights = spec, jax.device_put(weights)
        by_block = dict(weights.blocks())
        self._projections = {b: getattr(by_block[b], last_projection(b)) for b in spec.blocks}
        self.widths = {block: spec.full_width(block) for block in spec.blocks}
        self.orders = {block: np.arange(width) for block, width in self.widths.items()}
        self._importance = {block: np.zeros(width) for block, width in self.widths.items()}
        size = spec.heads * spec.head_width + 1
        self._grams = {b: np.eye(size) * 1e-30 for b in spec.blocks if not b.is_feed_forward}
        self._tokens = 1

    def _pruned(self) -> tuple[dict[Block, Linear], dict[Block, np.ndarray]]:
        """The `projections` and `unpredicted` of the network as it is now pruned."""
        projections, unpredicted, head_width = {}, {}, self._spec.head_width
        for block, old in self._projections.items():
            kept = self.orders[block][: self.widths[block]]
            if block.is_feed_forward:
                is_kept = np.isin(np.arange(len(old.kernel)), kept)
                projections[block] = Linear(old.kernel * is_kept[:, None], old.bias)
            else:
                gram = with_ridge(self._grams[block], self._tokens)
                projections[block], unpredicted[block] = _without_heads(old, gram, kept, head_width)
        return projections, unpredicted

    def measure(self, batches: list[Batch], memory: float) -> None:
        """Add to the importances, after multiplying the heads' earlier ones by `memory`."""
        pruned = jax.device_put(self._pruned())
        for block in self._grams:
            self._importance[block] *= memory
        for batch in batches:
            found = jax.device_get(batch_importance(self._spec, self._weights, *pruned, batch))
            for totals, parts in zip((self._importance, self._grams), found, strict=True):
                for block, part in parts.items():
                    totals[block] += part
            self._tokens += int(np.count_nonzero(batch.labels))

    def narrow(self, share: float, feed_forward: bool) -> None:
        """Prune the blocks of one kind until together they have `share` of their full width.

        The least important units go first, whichever block they are in. Each block keeps one head,
        or one group of units. A block loses a second head only once every other has lost one, since
        two heads that predict each other both seem to be spare.
        """
        size, groups = _UNIT_GROUP if feed_forward else 1, []
        blocks = [block for block in self.orders if block.is_feed_forward == feed_forward]
        for block in blocks:
            importance = self._importance[block].copy()
            if block.kind == "cross" and block.layer == self._spec.guided_layer:
                importance[0] = np.inf  # This head is the word alignment.
            live = self.orders[block][: self.widths[block]]
            live[:] = live[np.argsort(-importance[live], kind="stable")]
            parts = np.split(importance[live], range(size, len(live), size))
            for place, part in enumerate(parts[1:], 1):
                may_go = feed_forward or place == len(parts) - 1
                groups.append((may_go, -part.mean(), block, len(part)))
            self.widths[block] = len(parts[0])
        spare = sum(share * len(self.orders[block]) - self.widths[block] for block in blocks)
        for *_, block, units in sorted(groups)[: max(0, round(spare / size))]:
            self.widths[block] += units


def rank_units(
    spec: ModelSpec, weights: Weights, batches: list[Batch], progress: Progress
) -> tuple[dict[Block, np.ndarray], tuple[tuple[int, ...], ...]]:
    """Return each block's units by falling importance, and the spec's `block_widths`."""
    ranking, stream = _Ranking(spec, weights), cycle(batches)

    def next_batches() -> list[Batch]:
        return list(islice(stream, min(_BATCHES_PER_ROUND, len(batches))))

    # Each round takes half a head from the average block.
    rounds = np.arange(spec.heads - 0.5, spec.tiers[0] - 0.5, -0.5)
    progress("ranking", 0, len(rounds))
    ranking.measure(next_batches(), memory=0)  # The heads' importances need the Gram matrices.
    widths = [dict(ranking.widths)]
    for done, heads in enumerate(rounds):
        ranking.measure(next_batches(), memory=0.5 if done else 0)
        ranking.narrow(heads / spec.heads, feed_forward=False)
        if heads in spec.tiers:
            ranking.narrow(heads / spec.heads, feed_forward=True)
            widths.insert(0, dict(ranking.widths))
        progress("ranking", done + 1, len(rounds))

    def row(block: Block) -> tuple[int, ...]:
        """A block's width at each head count, which between two tiers is interpolated."""
        known = [0, *(tier[block] for tier in widths)]
        between = np.interp(range(1, spec.heads + 1), [0, *spec.tiers], known)
        return tuple(np.ceil(between).astype(int).tolist())

    return ranking.orders, tuple(map(row, spec.blocks))
