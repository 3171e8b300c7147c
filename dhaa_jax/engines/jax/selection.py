"""An exact top-k over the vocabulary, which reads the logits once, with `max`.

On CPU, XLA's `argmax` and `top_k` are many times slower than `max`. The k best entries lie
in the k blocks with the best maxima, so the slow operations only ever see a few blocks.
"""

from functools import reduce
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int


class Continuations(NamedTuple):
    """The K best ways to extend each row's beams, and each beam's offset from logits to scores.

    `runner_up` is the score of the second best continuation, where K is 1.
    """

    scores: Float[Array, "B K"]
    parents: Int[Array, "B K"]
    tokens: Int[Array, "B K"]
    offsets: Float[Array, "B K"]
    runner_up: Float[Array, "B"]


def without(values: Float[Array, "B N"], index: Int[Array, "B 1"]) -> Float[Array, "B N"]:
    """The values with -inf at one index of each row."""
    return jnp.where(jnp.arange(values.shape[1])[None] == index, -jnp.inf, values)


def top_k(values: Float[Array, "B N"], k: int) -> tuple[Float[Array, "B k"], Int[Array, "B k"]]:
    """The k highest values of each row, and their indices; the earlier wins a tie."""
    if k == 1:
        return values.max(1, keepdims=True), values.argmax(1, keepdims=True).astype(jnp.int32)
    # Without the barrier, XLA may turn `top_k` into a full sort.
    scores, indices = lax.optimization_barrier(lax.top_k(values, k))
    return scores, indices


def best_continuations(
    logits: Float[Array, "B K V"],
    logp: Float[Array, "B K"],
    reserved: tuple[int, ...],
    blank: Bool[Array, "V"],
    no_blanks: Bool[Array, "B K"],
    normalise: bool,
) -> Continuations:
    """The K best ways to extend a row's beams, best first.

    The `reserved` ids are never chosen, nor are `blank` ones in a beam with `no_blanks`.
    A score is its logit plus its beam's offset: `logp`, less the log of the softmax's sum if
    `normalise`.
    """
    rows, beams, size = logits.shape
    block = next((n for n in (80, 64, 96, 100, 120, 48, 40, 32) if size % n == 0), 64)
    padded = jnp.pad(logits, ((0, 0), (0, 0), (0, -size % block)), constant_values=-jnp.inf)
    blocks = padded.reshape(rows, beams, -1, block)
    count = blocks.shape[2]
    maxima = blocks.max(-1)
    offsets = logp
    if normalise:
        top = maxima.max(-1)
        offsets = logp - top - jnp.log(jnp.exp(logits - top[:, :, None]).sum(-1))

    def forbidden(tokens: Array, strict: Array) -> Array:
        special = reduce(jnp.logical_or, (tokens == token for token in reserved))
        return special | (strict & jnp.asarray(blank).at[tokens].get(mode="clip"))

    def allowed_maxima(leading: int) -> Array:
        """The maxima, with forbidden tokens left out of the first few blocks."""
        tokens = jnp.arange(leading * block).reshape(1, 1, leading, block)
        masked = forbidden(tokens, no_blanks[:, :, None, None])
        allowed = jnp.where(masked, -jnp.inf, blocks[:, :, :leading])
        return maxima.at[:, :, :leading].set(allowed.max(-1))

    # Reserved ids mostly lie in the first block, so only the rare `no_blanks` needs a second pass.
    leading = max(reserved) // block + 1
    maxima = lax.cond(
        no_blanks.any(), lambda: allowed_maxima(count), lambda: allowed_maxima(leading)
    )
    block_scores = (maxima + offsets[:, :, None]).reshape(rows, -1)
    _, chosen = top_k(block_scores, beams)

    def at(values: Array, index: Array) -> Array:
        return values.at[jnp.arange(rows)[:, None], index].get(mode="promise_in_bounds")

    parents, starts = chosen // count, chosen % count * block
    inside = at(blocks.reshape(rows, -1, block), chosen) + at(offsets, parents)[:, :, None]
    ids = starts[:, :, None] + jnp.arange(block)[None, None]
    masked = forbidden(ids, at(no_blanks, parents)[:, :, None])
    candidates = jnp.where(masked, -jnp.inf, inside).reshape(rows, -1)
    scores, index = top_k(candidates, beams)
    runner_up = jnp.maximum(
        without(block_scores, chosen[:, :1]).max(1), without(candidates, index[:, :1]).max(1)
    )
    tokens = at(starts, index // block) + index % block
    return Continuations(scores, at(parents, index // block), tokens, offsets, runner_up)
