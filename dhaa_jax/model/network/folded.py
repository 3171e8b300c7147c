"""Attention with its projections multiplied together first, for training wide heads.

A head's scores depend on its query and key kernels only through their product, and its output
on the product of its value and output kernels. Where a head is as wide as the model, a product
is no larger than one kernel. A token then needs two projections in place of four, and all heads
share the memory itself as their keys and values. The products are made anew in each call, which
pays for a batch and not for a sentence.
"""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from dhaa_jax.algorithm.attention import Heads, computed_heads, mask_heads
from dhaa_jax.algorithm.projections import combine_heads, project_heads
from dhaa_jax.model.weights import Attention


def folded_attention(
    weights: Attention,
    x: Array,
    memory: Array,
    heads: Heads,
    attend: Callable[..., tuple[Array, Any]],
    head_width: int,
) -> Array:
    """sum_h softmax(x (W_h^Q W_h^K') m' / sqrt(E)) m (W_h^V W_h^O), for memory m.

    That is the block's attention for each query that sees a key. The key bias is not used, since
    it adds the same to all of a query's scores.
    """
    width, used = x.shape[-1], computed_heads(heads, len(weights.query.bias) // head_width)

    def by_head(array: Any) -> Array:
        return array.reshape(*array.shape[:-1], -1, head_width)[..., :used, :]

    # The attention will divide its scores by the root of the model's width, and not of the head's.
    key = by_head(weights.key.kernel) * math.sqrt(width / head_width)
    out = by_head(weights.out.kernel.T)
    query_key = jnp.einsum("dhe,fhe->dhf", by_head(weights.query.kernel), key).reshape(width, -1)
    query_bias = jnp.einsum("he,fhe->hf", by_head(weights.query.bias), key).ravel()
    value_out = jnp.einsum("dhe,fhe->hdf", by_head(weights.value.kernel), out).reshape(-1, width)
    value_bias = jnp.einsum("he,fhe->hf", by_head(weights.value.bias), out)

    [query] = project_heads(x, [(query_key, query_bias)], width)
    attended, _ = attend(query, memory[..., None, :], memory[..., None, :])
    y = combine_heads(attended, (value_out, weights.out.bias), heads)
    value_bias = value_bias.reshape(*[1] * (x.ndim - 1), used, width)
    return y + mask_heads(value_bias, heads).sum(-2).astype(y.dtype)
