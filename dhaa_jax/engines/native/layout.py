"""Preparing a model's weights for the C++: balanced, laid out by head group, and quantised."""

from typing import Any

import _dhaa_native as native
import numpy as np

from dhaa_jax.model.spec import ModelSpec
from dhaa_jax.model.weights import Attention, Linear, Recurrence, Stack, Weights, truncate_to_heads

# A model whose balancing factors stay within this ratio of their median keeps its one table.
_EVEN_ENOUGH = 2.0


def head_groups(heads: int, lanes: int) -> list[int]:
    """Split a head count into groups whose sizes are powers of two, none above `lanes`."""
    rest = heads % lanes
    return [lanes] * (heads // lanes) + [1 << i for i in range(rest.bit_length()) if rest >> i & 1]


def pack_linear(kernel: Any, linear: Linear) -> Any:
    """Quantise a linear layer for one kernel."""
    return native.Linear(kernel, linear.kernel.T, linear.bias)


def _pack_attention(kernel: Any, head_width: int, block: Attention, buckets: np.ndarray) -> Any:
    """Quantise an attention block, with its heads' features interleaved in zero-padded groups."""
    sizes = head_groups(len(block.query.bias) // head_width, kernel.lanes)
    groups = [(size, -(-size * head_width // native.PAD) * native.PAD) for size in sizes]
    places, inner = [], 0
    for size, width in groups:
        places += [inner + head + size * np.arange(head_width) for head in range(size)]
        inner += width
    place = np.concatenate(places)

    def spread(x: np.ndarray) -> np.ndarray:
        """Move the heads' features, along the first axis, to their places."""
        result = np.zeros((inner, *x.shape[1:]), np.float32)
        result[place] = x
        return result

    def into_heads(*maps: Linear, scale: float = 1.0) -> Any:
        weights = np.concatenate([spread(m.kernel.T) for m in maps])
        bias = np.concatenate([spread(m.bias) for m in maps])
        return native.Linear(kernel, scale * weights, scale * bias)

    relative = np.zeros(0, np.float32)
    if block.relative is not None:
        by_group = np.split(block.relative[buckets], np.cumsum(sizes)[:-1], axis=1)
        relative = np.concatenate([table.ravel() for table in by_group])
    return native.Attention(
        block.norm.ravel(),
        into_heads(block.query, scale=head_width**-0.5),
        into_heads(block.key, block.value),
        pack_linear(kernel, block.out._replace(kernel=spread(block.out.kernel))),
        groups,
        relative,
    )


def pack_stack(kernel: Any, spec: ModelSpec, stack: Stack, heads: int, reach: int) -> Any:
    """Quantise the heads and units that a stack uses at a head count, for `reach` positions."""
    causal = stack.layers[0].cross_attention is not None
    buckets = spec.positions.bucket(np.arange(-reach, reach + 1), causal)

    def pack(block: Attention | Recurrence | None) -> Any:
        if isinstance(block, Recurrence):
            maps = (pack_linear(kernel, linear) for linear in (block.candidate, block.forget))
            return native.Recurrence(block.norm.ravel(), *maps)
        return block and _pack_attention(kernel, spec.head_width, block, buckets)

    layers = [
        native.Layer(
            pack(self_),
            pack(cross),
            norm.ravel(),
            *(linear and pack_linear(kernel, linear) for linear in maps),
        )
        for self_, cross, (norm, *maps) in truncate_to_heads(stack, spec, heads).layers
    ]
    return native.Stack(kernel, layers, spec.post_norm, stack.norm)


def _last_norm(decoder: Stack) -> np.ndarray:
    return decoder.layers[-1].feed_forward.norm if decoder.norm is None else decoder.norm


def _floored(sizes: np.ndarray) -> np.ndarray:
    return np.maximum(sizes, max(1e-3 * sizes.max(), 1e-12))


def balanced_table(weights: Weights) -> tuple[np.ndarray, np.ndarray]:
    """Rescale the output table for quantisation; give it, and factors to divide its inputs by.

    In T5, a few features of the decoder's output are a hundred times the others and add the same
    to every logit, which would leave the others a bit or two. So the mean row is subtracted, and
    each feature is made as large in the table as in its input. No probability changes.
    """
    gains = np.linalg.norm(np.atleast_2d(_last_norm(weights.decoder)), axis=0)
    sample = weights.table[:: max(1, len(weights.table) // 1000)]
    factors = np.sqrt(_floored(gains) / _floored(sample.std(0)))
    factors /= np.median(factors)
    if not factors.max() > _EVEN_ENOUGH:
        return weights.table, np.ones_like(factors)
    table = weights.table - sample.mean(0)
    table *= factors
    return table, factors


def with_output_divided(decoder: Stack, factors: np.ndarray) -> Stack:
    """Divide the decoder's output by `factors`, by folding them into its last norm."""
    norm = _last_norm(decoder) / factors
    if decoder.norm is not None:
        return decoder._replace(norm=norm)
    *first, last = decoder.layers
    last = last._replace(feed_forward=last.feed_forward._replace(norm=norm))
    return decoder._replace(layers=[*first, last])
