"""Attention with its projections multiplied together first, for training wide heads.

A head's scores depend on its query and key kernels only through their product, and its output
on the product of its value and output kernels. Where a head is as wide as the model, a product
is no larger than one kernel. A token then needs two projections in place of four, and all heads
share the memory itself as their keys and values. The products are made anew in each call, which
pays for a batch and not for a sentence.
"""

import math
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from dhaa_jax.algorithm.attention import Heads, apply_attention, computed_heads, mask_heads
from dhaa_jax.algorithm.multi_head import affine
from dhaa_jax.network.matmul import tuned_matmul


def folded_attention(
    params: Mapping[str, Any],
    x: Float[Array, "B T D"],
    memory: Float[Array, "B S D"],
    mask: Bool[Array, "B 1 T S"],
    heads: Heads,
) -> Float[Array, "B T D"]:
    """sum_h softmax(x (W_h^Q W_h^K') m' / sqrt(E)) m (W_h^V W_h^O), for memory m.

    That is Flax's attention with these parameters, for each query that sees a key.
    The key bias is not used: it adds the same to all of a query's scores.
    """
    (batch, length, width), (total, head_width) = x.shape, params["query"]["bias"].shape
    used = computed_heads(heads, total)
    query, key, value = (params[name]["kernel"][:, :used] for name in ("query", "key", "value"))
    out = params["out"]["kernel"][:used]
    key = key * math.sqrt(width / head_width)  # `apply_attention` will scale by the model's width
    query_key = jnp.einsum("dhe,fhe->dhf", query, key).reshape(width, -1)
    query_key_bias = jnp.einsum("he,fhe->hf", params["query"]["bias"][:used], key).ravel()
    value_out = jnp.einsum("dhe,hef->hdf", value, out).reshape(-1, width)
    value_out_bias = jnp.einsum("he,hef->hf", params["value"]["bias"][:used], out)

    queries = affine(x, query_key, query_key_bias, tuned_matmul)
    queries = queries.reshape(batch, length * used, 1, width)
    shared = memory[:, :, None]
    attended = apply_attention(queries, shared, shared, 1, jnp.repeat(mask, used, axis=2))
    attended = mask_heads(attended.reshape(batch, length, used, width), heads)
    y = affine(attended.reshape(batch, length, -1), value_out, params["out"]["bias"], tuned_matmul)
    return y + mask_heads(value_out_bias[None, None], heads).sum(2).astype(y.dtype)
