"""Repairing a pruned model by least squares, one block at a time.

A block ends in a projection of its *features*: its heads' outputs, or its feed-forward units. For
each lower tier, that projection is fitted anew, so that the features that remain bring the residual
stream as close as they can to the full model's. Blocks are fitted in the order in which they run,
so each one also makes up for the errors of those before it.
"""

from collections.abc import Iterable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dhaa_jax.algorithm.projections import affine
from dhaa_jax.data.batching.batches import Batch
from dhaa_jax.model.matrices import quantised
from dhaa_jax.model.network.blocks import BRANCHES, Context, PackedRows, embed, normalise
from dhaa_jax.model.network.routers import own_policy
from dhaa_jax.model.network.transformer import source_and_target
from dhaa_jax.model.spec import Block, ModelSpec
from dhaa_jax.model.weights import Adapters, Linear, Recurrence, Weights
from dhaa_jax.runtime import Progress

# The ridge penalty holds a projection to its old values as firmly as this many tokens would.
_PRIOR_TOKENS = 200


def last_projection(block: Block) -> str:
    """The field of a block's weights that holds the projection of its features."""
    return "down" if block.is_feed_forward else "out"


@partial(jax.jit, static_argnums=(0, 1, 2))
def _block_features(
    spec: ModelSpec, block: Block, heads: int, weights: Any, x: Array, rows: PackedRows, memory: Any
) -> Array:
    """A block's features. An SSRU has no last projection, and gives its output."""
    inputs = []

    def project(y: Array, linear: Any) -> Array:
        inputs.append(y)
        return affine(y, linear)

    context = Context(spec, rows, heads, own_policy(spec), memory, project=project)
    x = x if spec.post_norm else normalise(spec, x, weights.norm)
    output, _ = BRANCHES[type(weights)](context, block, weights, x, None)
    return output if isinstance(weights, Recurrence) else inputs[-1]


@jax.jit
def _add_projected(x: Array, features: Array, projection: Linear) -> Array:
    return x + affine(features, (projection.kernel[: features.shape[1]], projection.bias))


class BlockwisePass:
    """The network's forward pass, stopping in each block between its features and their projection.

    Call `features` and then `finish` for each of `spec.blocks`. `x` is the residual stream, and in
    the end the decoder's output. `is_real` marks those of its tokens that are not padding.
    """

    def __init__(self, spec: ModelSpec, weights: Weights, heads: int, batch: Batch) -> None:
        self._spec, self._weights, self._heads = spec, weights, heads
        self._blocks = dict(weights.blocks())
        source, self._target = source_and_target(batch)
        self._memory: tuple[Any, Any] = None, None
        self._begin(source)

    def _begin(self, rows: PackedRows) -> None:
        self._rows = rows
        self.by_token = Context(self._spec, rows, self._heads, own_policy(self._spec)).by_token
        tokens, segments, positions = map(self.by_token, rows)
        self.is_real = segments > 0
        self.x = embed(self._spec, self._weights.embedding, tokens, positions, rows.tokens.shape[1])

    def _features(self, block: Block) -> Array:
        inputs = self._blocks[block], self.x, self._rows, self._memory
        output: Array = _block_features(self._spec, block, self._heads, *inputs)
        return output

    def _set_stream(self, block: Block, summed: Array) -> None:
        spec = self._spec
        self.x = normalise(spec, summed, self._blocks[block].norm) if spec.post_norm else summed

    def features(self, block: Block) -> Array:
        """The input of a block's last projection, [tokens, features]."""
        if block.kind == "cross" and self._spec.decoder == "ssru":
            recurrence = block._replace(kind="self")
            self._set_stream(recurrence, self.x + self._features(recurrence))
        return self._features(block)

    def summed(self, block: Block, features: Array, projection: Linear | None = None) -> Array:
        """The residual stream plus the block's output, by default through its own projection."""
        own = getattr(self._blocks[block], last_projection(block))
        summed: Array = _add_projected(self.x, features, projection or own)
        return summed

    def finish(self, block: Block, summed: Array) -> None:
        """End a block, and after the encoder's last one, go on to the decoder."""
        self._set_stream(block, summed)
        stack = getattr(self._weights, block.stack)
        if block.is_feed_forward and block.layer == len(stack.layers) - 1:
            self.x = self.x if self._spec.post_norm else normalise(self._spec, self.x, stack.norm)
            if block.stack == "encoder":
                self._memory = self.x, self._rows.segments
                self._begin(self._target)


@jax.jit
def token_weights(summed: Array, is_real: Array) -> Array:
    """Each token's factor in a least-squares fit, [tokens, 1].

    It is 1 over the size of the token's state, since a norm follows and only relative errors count.
    Without it, the few tokens whose states are hundreds of times the others' would decide the fit.
    """
    return is_real[:, None] * jax.lax.rsqrt(jnp.square(summed).mean(1, keepdims=True) + 1e-12)


def with_ridge(gram: np.ndarray, tokens: float) -> np.ndarray:
    """Add a ridge penalty to the Gram matrix of some features, of which the last is the bias's."""
    gram = gram.astype(float)
    squares = np.diag(gram)[:-1]
    spreads = (squares - gram[-1, :-1] ** 2 / gram[-1, -1]).clip(0)
    penalty = _PRIOR_TOKENS / tokens * (spreads + spreads.mean()) + 1e-6 * squares + 1e-30
    return gram + np.diag([*penalty, 0])


def _refitted(old: Linear, samples: Iterable[tuple[Array, Array, Array]]) -> Linear:
    """Change a projection so that it makes up for as much of an error as it can.

    Each sample has some tokens' features, their errors, and their `token_weights`.
    """
    gram: Any = 0
    products: Any = 0
    tokens = 0
    for sample in samples:
        features, errors, factors = (np.asarray(x)[np.flatnonzero(sample[2])] for x in sample)
        inputs = np.hstack([features * factors, factors])
        gram += inputs.T @ inputs
        products += inputs.T @ (errors * factors)
        tokens += len(inputs)
    change = np.linalg.solve(with_ridge(gram, tokens), products).astype(np.float32)
    kernel, used = np.zeros_like(old.kernel), len(change) - 1
    kernel[:used] = old.kernel[:used] + change[:-1]
    return Linear(kernel, old.bias + change[-1])


def refit(
    spec: ModelSpec, weights: Weights, batches: list[Batch], progress: Progress
) -> dict[int, Adapters]:
    """Fit every block's last projection for each lower tier. The new kernels are in int8."""
    by_block, on_device = dict(weights.blocks()), jax.device_put(weights)
    passes = {
        heads: [BlockwisePass(spec, on_device, heads, batch) for batch in batches]
        for heads in spec.tiers
    }
    full = passes.pop(spec.heads)
    adapters: dict[int, Adapters] = {heads: {} for heads in passes}
    for done, block in enumerate(spec.blocks):
        progress("refitting", done, len(spec.blocks))
        wanted, factors = [], []
        for one in full:
            wanted.append(one.summed(block, one.features(block)))
            factors.append(token_weights(wanted[-1], one.is_real))
            one.finish(block, wanted[-1])
        name = last_projection(block)
        for heads, tier in passes.items():
            features = [one.features(block) for one in tier]
            errors = (
                target - one.summed(block, found)
                for target, one, found in zip(wanted, tier, features, strict=True)
            )
            samples = zip(features, errors, factors, strict=True)
            new = _refitted(getattr(by_block[block], name), samples)
            adapters[heads][f"{block.path}.{name}.kernel"] = quantised(new.kernel)
            adapters[heads][f"{block.path}.{name}.bias"] = new.bias
            new = jax.device_put(new)
            for one, found in zip(tier, features, strict=True):
                one.finish(block, one.summed(block, found, new))
    return adapters
