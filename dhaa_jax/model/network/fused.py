"""cuDNN's fused attention on packed rows, and the check that it must pass before it is used."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dhaa_jax.algorithm.attention import apply_attention
from dhaa_jax.errors import warn
from dhaa_jax.model.spec import ModelSpec

cudnn_attention = partial(jax.nn.dot_product_attention, implementation="cudnn")

# In shorter rows the scores take less memory than the queries, keys and values, so little is saved.
SHORTEST_ROW = 128
_TOLERANCE = 0.03  # of an array's norm; rounding to bfloat16 gives about 0.005


def cudnn_suits(dtype: Any, head_width: int, length: int) -> bool:
    """Tell whether this is a GPU, and cuDNN has a kernel for such attention."""
    is_narrow = jnp.dtype(dtype).itemsize == 2 and head_width <= 128
    return jax.default_backend() == "gpu" and is_narrow and head_width % 8 == length % 2 == 0


def fused_attention(query: Array, key: Array, value: Array, mask: Array) -> Array:
    """Attend with cuDNN. Padding that sees no key is shown all keys, so that it stays finite."""
    return cudnn_attention(query, key, value, mask=mask | ~mask.any(3, keepdims=True))


def _largest_error(spec: ModelSpec, length: int) -> float:
    """Compare the output and the three gradients with the reference's, on packed rows.

    The program calls the kernel twice with equal shapes, as a network's layers do. In its
    deterministic mode, XLA runs one such call and crashes on two.
    """
    rng = np.random.default_rng(0)
    segments = np.sort(rng.integers(0, 5, (4, length)))
    mask = segments[:, None, :, None] == segments[:, None, None, :]
    mask[2:] &= np.tri(length, dtype=bool)[None, None]
    mask[1, :, -3:] = False
    arrays = rng.standard_normal((4, 4, length, spec.heads, spec.head_width)).astype(spec.dtype)

    @partial(jax.jit, static_argnums=0)
    def results(attend: Any, arrays: Array) -> Array:
        def on_real_queries(*qkv: Array) -> Array:
            halves = zip(*(jnp.split(x, 2) for x in (*qkv, jnp.asarray(mask))), strict=True)
            out = jnp.concatenate([attend(q, k, v, mask=half) for q, k, v, half in halves])
            return out * mask.any(3)[:, 0, :, None, None]

        out, pull_back = jax.vjp(on_real_queries, *arrays[:3])
        return jnp.stack([out, *pull_back(arrays[3])]).astype(jnp.float32).reshape(4, -1)

    expected = results(partial(apply_attention, heads=spec.heads), arrays.astype(np.float32))
    errors = jnp.linalg.norm(results(fused_attention, arrays) - expected, axis=1)
    return float((errors / jnp.linalg.norm(expected, axis=1)).max())


def can_fuse(spec: ModelSpec, length: int) -> bool:
    """Tell whether cuDNN suits rows of this length, and gives the reference's results here."""
    is_plain = spec.positions.kind != "relative" and spec.head_width < spec.width
    suits = length >= SHORTEST_ROW and cudnn_suits(spec.dtype, spec.head_width, length)
    if not (is_plain and suits):
        return False
    try:
        if (error := _largest_error(spec, length)) < _TOLERANCE:
            return True
        reason = f"differs from the reference by {error:.0%}"
    except Exception as failure:  # An older GPU has no such kernel, and XLA's errors have any type.
        first_line = str(failure).partition("\n")[0]
        reason = f"does not run ({first_line})"
    warn(f"training uses XLA's attention, since cuDNN's {reason}")
    return False
