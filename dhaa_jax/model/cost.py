"""Counting the arithmetic of a forward pass."""

import numpy as np

from dhaa_jax.model.spec import ModelSpec


def forward_flops(
    spec: ModelSpec, source: np.ndarray, target: np.ndarray, heads: np.ndarray | int
) -> float:
    """Twice the multiply-adds in the matrix products for pairs of these lengths, unpadded."""
    source, target = source.astype(float) + len(spec.prefix), target.astype(float)

    def attention(queries: np.ndarray, keys: np.ndarray, used: np.ndarray | int) -> np.ndarray:
        projections = 2 * (queries + keys) * spec.width
        return used * spec.head_width * (projections + 2 * queries * keys)

    total = target * spec.width * spec.vocab_size
    for block in spec.blocks:
        decodes = block.startswith("decoder")
        used = spec.block_width(block, spec.decoder_heads(heads) if decodes else heads)
        queries = target if decodes else source
        if "feed" in block:
            total = total + queries * (2 + spec.gated) * spec.width * used
        else:
            total = total + attention(queries, source if "cross" in block else queries, used)
    return 2 * float(total.sum())
