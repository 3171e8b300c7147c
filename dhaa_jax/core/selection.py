"""Exact top-k over a vocabulary that reads it once with `max`.

On CPU, XLA's `argmax` and `top_k` are many times slower than `max`. The k best entries lie
in the k blocks with the best maxima, so the slow operations only ever see a few blocks.
"""

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int


def _best(values: Float[Array, "B N"], k: int) -> tuple[Float[Array, "B k"], Int[Array, "B k"]]:
    if k > 1:
        scores, indices = lax.top_k(values, k)
        return scores, indices
    return values.max(1, keepdims=True), values.argmax(1, keepdims=True).astype(jnp.int32)


def best_continuations(
    logits: Float[Array, "B K V"], offsets: Float[Array, "B K"]
) -> tuple[Float[Array, "B K"], Int[Array, "B K"], Int[Array, "B K"]]:
    """The K highest of `logits + offsets` in each row, best first: score, beam and token."""
    rows, beams, size = logits.shape
    block = next((n for n in (80, 64, 96, 100, 120, 48, 40, 32) if size % n == 0), 64)
    padded = jnp.pad(logits, ((0, 0), (0, 0), (0, -size % block)), constant_values=-jnp.inf)
    blocks = padded.reshape(rows, -1, block)
    per_beam = blocks.shape[1] // beams
    offsets = jnp.repeat(offsets, per_beam, axis=1)
    _, chosen = _best(blocks.max(-1) + offsets, beams)
    offsets = jnp.take_along_axis(offsets, chosen, 1, mode="clip")
    inside = jnp.take_along_axis(blocks, chosen[:, :, None], 1, mode="clip") + offsets[:, :, None]
    scores, index = _best(inside.reshape(rows, -1), beams)
    chosen = jnp.take_along_axis(chosen, index // block, 1, mode="clip")
    return scores, chosen // per_beam, chosen % per_beam * block + index % block
