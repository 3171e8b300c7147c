"""Laying out a stack's weights, at one head count, as the C++ reads them."""

from typing import Any

import _dhaa_native as native
import numpy as np

from dhaa_jax.model.spec import ModelSpec
from dhaa_jax.model.weights import Attention, Linear, Stack, narrowed

_NONE = np.zeros(0, np.float32)


def head_groups(heads: int, lanes: int) -> list[int]:
    """Powers of two, none above `lanes`, that add up to `heads`."""
    rest = heads % lanes
    return [lanes] * (heads // lanes) + [1 << i for i in range(rest.bit_length()) if rest >> i & 1]


def pack_linear(kernel: Any, linear: Linear) -> Any:
    """One map, quantised."""
    return native.Linear(kernel, linear.kernel.T, linear.bias)


def _pack_attention(kernel: Any, head_width: int, block: Attention, buckets: np.ndarray) -> Any:
    """Within a group the heads' features are interleaved, and each group is padded with zeros."""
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

    relative = _NONE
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
    """What runs at that head count, quantised, for up to `reach` positions."""
    causal = stack.layers[0].cross_attention is not None
    buckets = spec.positions.bucket(np.arange(-reach, reach + 1), causal)
    layers = [
        native.Layer(
            *(b and _pack_attention(kernel, spec.head_width, b, buckets) for b in (own, cross)),
            norm.ravel(),
            *(linear and pack_linear(kernel, linear) for linear in maps),
        )
        for own, cross, (norm, *maps) in narrowed(stack, spec, heads).layers
    ]
    return native.Stack(kernel, layers, _NONE if stack.norm is None else stack.norm)
