"""A long causal layer, with rotary positions, grouped keys and a kernel of linear memory.

    python examples/blockwise_attention.py

The kernel runs anywhere. On a GPU, use `partial(jax.nn.dot_product_attention,
implementation="cudnn")` in its place.
"""

import jax
import jax.numpy as jnp

from dhaa_jax import DynamicHeadAttention

BLOCK = 64


def rotary(x, positions):
    """Rotate each pair of features by an angle that grows with the position."""
    half = x.shape[-1] // 2
    angles = positions[:, :, None, None] * 10_000 ** (-jnp.arange(half) / half)[None, None, None]
    cos, sin, first, second = jnp.cos(angles), jnp.sin(angles), x[..., :half], x[..., half:]
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], -1)


def blockwise_attention(query, key, value, is_causal=False, key_value_seq_lengths=None):
    """Attend from one block of queries at a time, and again in the backward pass."""
    batch, length, heads, width = query.shape
    size = BLOCK if length % BLOCK == 0 else length

    @jax.checkpoint
    def attend(start):
        block = jax.lax.dynamic_slice_in_dim(query, start, size, 1)
        causal = jnp.arange(key.shape[1])[None] <= start + jnp.arange(size)[:, None]
        mask = causal[None, None] if is_causal else None
        return jax.nn.dot_product_attention(
            block, key, value, mask=mask, key_value_seq_lengths=key_value_seq_lengths
        )

    blocks = jax.lax.map(attend, jnp.arange(0, length, size))
    return blocks.swapaxes(0, 1).reshape(batch, length, heads, width)


if __name__ == "__main__":
    layer = DynamicHeadAttention(
        8, budget=0.5, num_kv_heads=2, attention_fn=blockwise_attention, position_fn=rotary
    )
    x = jax.random.normal(jax.random.key(0), (2, 2048, 64))
    variables = jax.jit(lambda x: layer.init(jax.random.key(1), x, is_causal=True))(x)
    forward = jax.jit(lambda x: layer.apply(variables, x, is_causal=True)).lower(x).compile()
    megabytes = forward.memory_analysis().temp_size_in_bytes / 1e6
    print(f"{forward(x).shape}, with {megabytes:.0f} MB of temporary memory")
