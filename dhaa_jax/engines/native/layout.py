"""Preparing a model's weights for the C++: balanced, laid out by head group, and quantised."""

from collections.abc import Sequence
from typing import Any

import _dhaa_native as native
import numpy as np

from dhaa_jax.model.matrices import Int8Matrix, release_pages
from dhaa_jax.model.spec import ModelSpec
from dhaa_jax.model.weights import (
    Attention,
    Linear,
    Recurrence,
    Stack,
    Weights,
    truncate_to_heads,
)

# A model whose balancing factors stay within this ratio of their median is not rescaled.
_EVEN_ENOUGH = 2.0
_SAMPLED_ROWS = 500
# A smaller output layer is no faster with a sketch, and fewer signs would estimate too coarsely.
_MIN_SKETCHED_WEIGHTS, _MIN_SKETCHED_WIDTH = 2**20, 128


def head_groups(heads: int, lanes: int) -> list[int]:
    """Split a head count into groups whose sizes are powers of two, none above `lanes`."""
    rest = heads % lanes
    powers_of_two = (2**bit for bit in range(rest.bit_length()))
    return [lanes] * (heads // lanes) + [size for size in powers_of_two if rest & size]


def _by_rows(array: np.ndarray) -> np.ndarray:
    """The array, or a copy of it if its rows are not contiguous."""
    return array if array.strides[-1] == array.itemsize and array.flags.aligned else array.copy()


def as_matrix(matrix: np.ndarray | Int8Matrix) -> Any:
    """A view of a matrix for the C++, which reads float32, float16 and int8 as they are stored."""
    if isinstance(matrix, Int8Matrix):
        return native.Matrix(_by_rows(matrix.values), matrix.steps, matrix.column_steps)
    return native.Matrix(_by_rows(matrix))


def pack_linear(
    kernel: Any,
    linear: Linear,
    input_order: Sequence[int] = (),
    output_order: Sequence[int] = (),
    factor: float = 1.0,
) -> Any:
    """Quantise a linear layer, times `factor`, for one kernel.

    An order gives the input or output that goes in each place, or -1 for zeros.
    """
    matrix = as_matrix(linear.kernel)
    packed = native.Linear(kernel, matrix, linear.bias, input_order, output_order, factor)
    release_pages(linear.kernel)
    return packed


def _pack_attention(kernel: Any, head_width: int, block: Attention, buckets: np.ndarray) -> Any:
    """Quantise an attention block, with its heads' features interleaved in zero-padded groups."""
    groups, order, relative, first = [], [], [np.zeros(0, np.float32)], 0
    for size in head_groups(len(block.query.bias) // head_width, kernel.lanes):
        heads = np.arange(first, first + size)
        features = (heads * head_width + np.arange(head_width)[:, None]).ravel().tolist()
        features += [-1] * (-len(features) % native.GROUP_PAD)
        groups.append((size, len(features)))
        order += features
        if block.relative is not None:
            by_lane = block.relative[:, np.tile(heads, kernel.lanes // size)]
            relative.append(by_lane[buckets].ravel())
        first += size
    return native.Attention(
        block.norm.ravel(),
        pack_linear(kernel, block.query, output_order=order, factor=head_width**-0.5),
        pack_linear(kernel, block.key, output_order=order),
        pack_linear(kernel, block.value, output_order=order),
        pack_linear(kernel, block.out, input_order=order),
        groups,
        np.concatenate(relative),
    )


def pack_stack(kernel: Any, spec: ModelSpec, stack: Stack, heads: int, max_positions: int) -> Any:
    """Quantise the heads and units that a stack uses at a head count."""
    causal = stack.layers[0].cross_attention is not None
    buckets = spec.positions.bucket(np.arange(-max_positions, max_positions + 1), causal)

    def pack(block: Attention | Recurrence | None) -> Any:
        if isinstance(block, Recurrence):
            maps = (pack_linear(kernel, linear) for linear in (block.candidate, block.forget))
            return native.Recurrence(block.norm.ravel(), *maps)
        return block and _pack_attention(kernel, spec.head_width, block, buckets)

    layers, used = [], truncate_to_heads(stack, spec, heads)
    for self_attention, cross_attention, feed_forward in used.layers:
        up, down = pack_linear(kernel, feed_forward.up), pack_linear(kernel, feed_forward.down)
        gate = feed_forward.gate and pack_linear(kernel, feed_forward.gate)
        if spec.activation == "relu" and not gate:  # Most of its units are then exactly zero.
            down = down.for_sparse_inputs()
        norm = feed_forward.norm.ravel()
        layers.append(
            native.Layer(pack(self_attention), pack(cross_attention), norm, up, down, gate)
        )
    return native.Stack(kernel, layers, spec.post_norm, stack.norm)


def _last_norm(decoder: Stack) -> np.ndarray:
    return decoder.layers[-1].feed_forward.norm if decoder.norm is None else decoder.norm


def _raise_near_zeros(sizes: np.ndarray) -> np.ndarray:
    return np.maximum(sizes, max(1e-3 * sizes.max(), 1e-12))


def pack_output_layer(
    kernel: Any, weights: Weights, sketched: bool | None = None
) -> tuple[Any, np.ndarray]:
    """Quantise the output layer. Returns the layer, and the factors to divide its inputs by.

    In T5, a few features of the decoder's output are a hundred times the others and add the same
    to every logit. Quantisation would leave the others only a bit or two. So the mean row is
    subtracted, and each feature is made as large in the table as in its input. No probability
    changes.

    A `sketched` layer scores only the likeliest pieces exactly, as src/output.h explains. By
    default a layer is sketched if it is large. Its signs need the mean row subtracted too.
    """
    table, bias = weights.table, weights.output_bias
    is_large = table.size >= _MIN_SKETCHED_WEIGHTS and table.shape[1] >= _MIN_SKETCHED_WIDTH
    sketched = is_large if sketched is None else sketched
    gains = np.linalg.norm(np.atleast_2d(_last_norm(weights.decoder)), axis=0)
    sample = np.asarray(table[:: max(1, len(table) // _SAMPLED_ROWS)], np.float32)
    factors = np.sqrt(_raise_near_zeros(gains) / _raise_near_zeros(sample.std(0)))
    factors /= np.sort(factors)[len(factors) // 2]  # np.median would import numpy.ma, slowly
    is_uneven = factors.max() > _EVEN_ENOUGH
    factors = factors if is_uneven else np.ones_like(factors)
    centre = sample.mean(0) if is_uneven or is_large or sketched else np.zeros_like(factors)
    bias = np.zeros(len(table), np.float32) if bias is None else bias
    packed = native.OutputLayer(kernel, as_matrix(table), bias, centre, factors, sketched)
    release_pages(table)
    return packed, factors


def with_output_divided(decoder: Stack, factors: np.ndarray) -> Stack:
    """Divide the decoder's output by `factors`, by folding them into its last norm."""
    norm = _last_norm(decoder) / factors
    if decoder.norm is not None:
        return decoder._replace(norm=norm)
    *first, last = decoder.layers
    last = last._replace(feed_forward=last.feed_forward._replace(norm=norm))
    return decoder._replace(layers=[*first, last])
