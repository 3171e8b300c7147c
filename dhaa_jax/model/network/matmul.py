"""Matrix products in the forms that XLA's fast CPU kernels take.

A weight's gradient contracts the rows of two arrays, for which XLA falls back on a slower kernel.
Writing out the transpose of the narrower array first costs less than it saves. The bfloat16 kernel,
which is twice as fast where the processor has it, takes no transposed array and sums in float32.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float


def _transposed(x: Array) -> Array:
    """Materialise x.T. A bfloat16 array goes through a flat shape, or XLA would use float32."""
    if x.dtype == jnp.bfloat16:
        return lax.optimization_barrier(x.T.ravel()).reshape(x.shape[::-1])
    return lax.optimization_barrier(x.T)


def contract_columns(a: Float[Array, "N I"], b: Float[Array, "O I"]) -> Float[Array, "N O"]:
    """a @ b.T, summed in float32."""
    if b.dtype == jnp.bfloat16 and jax.default_backend() == "cpu":
        return jnp.matmul(a, _transposed(b), preferred_element_type=jnp.float32)
    return jnp.einsum("ni,oi->no", a, b, preferred_element_type=jnp.float32)


def contract_rows(a: Float[Array, "N I"], b: Float[Array, "N O"]) -> Float[Array, "I O"]:
    """a.T @ b, summed in float32."""
    if jax.default_backend() != "cpu":
        return jnp.matmul(a.T, b, preferred_element_type=jnp.float32)
    if a.shape[1] > b.shape[1]:
        return lax.optimization_barrier(contract_rows(b, a)).T
    return jnp.matmul(_transposed(a), b, preferred_element_type=jnp.float32)


def _bfloat16_forward(x: Array, kernel: Array) -> tuple[Array, tuple[Array, Array]]:
    operands = x.astype(jnp.bfloat16), kernel.astype(jnp.bfloat16)
    return jnp.matmul(*operands, preferred_element_type=jnp.float32), operands


def _bfloat16_backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    (x, kernel), cotangent = saved, cotangent.astype(jnp.bfloat16)
    return contract_columns(cotangent, kernel), contract_rows(x, cotangent)


@jax.custom_vjp
def bfloat16_matmul(x: Float[Array, "N I"], kernel: Float[Array, "I O"]) -> Float[Array, "N O"]:
    """x @ kernel with bfloat16 operands and float32 accumulation, as in its gradients."""
    return _bfloat16_forward(x, kernel)[0]


bfloat16_matmul.defvjp(_bfloat16_forward, _bfloat16_backward)
