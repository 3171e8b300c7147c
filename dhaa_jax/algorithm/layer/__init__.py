"""The public attention layer. `linen.py` and `dhaa_jax.nnx` hold its state, and share the rest.

`call.py` runs one call. It flattens the batch axes (`arguments.py`) and finds the keys that each
query sees (`visibility.py`). A policy scores the queries (`policy.py`, `scoring.py`, `router.py`),
and the scores become head counts (`calibration.py`). The call then attends (`attend.py`,
`kernel.py`), with all heads under a mask or with only those in use (`slices.py`). `decoding.py`
keeps the cache, and `meshes.py` keeps the arrays sharded.
"""

from dhaa_jax.algorithm.layer.linen import DynamicHeadAttention

__all__ = ["DynamicHeadAttention"]
