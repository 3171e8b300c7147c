"""The public attention layer. Start with `call.py`, which runs one call from top to bottom.

`linen.py` and `dhaa_jax.nnx` only hold the layer's variables.
"""

from dhaa_jax.algorithm.layer.linen import DynamicHeadAttention

__all__ = ["DynamicHeadAttention"]
