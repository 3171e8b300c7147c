"""Attention with its projections multiplied together first, for training wide heads.

A head's scores depend on its query and key kernels only through their product, and its output
on the product of its value and output kernels. Where a head is as wide as the model, a product
is no larger than one kernel. A token then needs two projections in place of four, and all heads
share the memory itself as their keys and values. The products are made anew in each call, which
pays for a batch and not for a sentence.
"""

import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from dhaa_jax.algorithm.attention import Heads, computed_heads, mask_heads
from dhaa_jax.algorithm.multi_head import multi_head_attention
from dhaa_jax.model.weights import Attention


def folded_attention(
    weights: Attention,
    x: Array,
    memory: Array,
    heads: Heads,
    attend: Callable[..., Array],
    head_width: int,
) -> Array:
    """sum_h softmax(x (W_h^Q W_h^K') m' / sqrt(E)) m (W_h^V W_h^O), for memory m.

    That is the block's attention for each query that sees a key. The key bias is not used, since
    it adds the same to all of a query's scores.
    """
    width, used = x.shape[-1], computed_heads(heads, len(weights.query.bias) // head_width)
    query, key, value, out, query_bias, value_bias = (
        array.reshape(*array.shape[:-1], -1, head_width)[..., :used, :]
        for array in (
            *(linear.kernel for linear in (weights.query, weights.key, weights.value)),
            *(weights.out.kernel.T, weights.query.bias, weights.value.bias),
        )
    )
    key = key * math.sqrt(width / head_width)  # `apply_attention` will scale by the model's width
    query_key = jnp.einsum("dhe,fhe->dhf", query, key).reshape(width, -1)
    queries = query_key, jnp.einsum("he,fhe->hf", query_bias, key).ravel()
    outputs = jnp.einsum("dhe,fhe->hdf", value, out).reshape(-1, width), weights.out.bias

    def to_memory(query: Array, *_: None) -> Array:
        return attend(query, memory[..., None, :], memory[..., None, :])

    y = multi_head_attention((*[queries] * 3, outputs), (x, None, None), heads, to_memory, width)
    biases = jnp.einsum("he,fhe->hf", value_bias, out).reshape(*[1] * (x.ndim - 1), used, width)
    return y + mask_heads(biases, heads).sum(-2).astype(y.dtype)
