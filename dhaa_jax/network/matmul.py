"""Matrix products in the forms that XLA's fast CPU kernels take.

A weight's gradient contracts the rows of two arrays, for which XLA falls back on a slower kernel.
Writing out the transpose of the narrower array first costs less than it saves. The bfloat16 kernel,
which is twice as fast where the processor has it, takes no transposed array and sums to float32.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float


def _transposed(x: Array) -> Array:
    """x.T, written out. Unless it is flat on the way, a bfloat16 product is done in float32."""
    if x.dtype == jnp.bfloat16:
        return lax.optimization_barrier(x.T.ravel()).reshape(x.shape[::-1])
    return lax.optimization_barrier(x.T)


def contract_columns(a: Float[Array, "N I"], b: Float[Array, "O I"]) -> Float[Array, "N O"]:
    """a @ b.T, summed in float32."""
    if b.dtype == jnp.bfloat16:
        return jnp.matmul(a, _transposed(b), preferred_element_type=jnp.float32)
    return jnp.einsum("ni,oi->no", a, b, preferred_element_type=jnp.float32)


def contract_rows(a: Float[Array, "N I"], b: Float[Array, "N O"]) -> Float[Array, "I O"]:
    """a.T @ b, summed in float32."""

    def plain(a: Array, b: Array) -> Array:
        return jnp.matmul(a.T, b, preferred_element_type=jnp.float32)

    def transposed_first(a: Array, b: Array) -> Array:
        if a.shape[1] > b.shape[1]:
            return lax.optimization_barrier(transposed_first(b, a)).T
        return jnp.matmul(_transposed(a), b, preferred_element_type=jnp.float32)

    return lax.platform_dependent(a, b, cpu=transposed_first, default=plain)


@jax.custom_vjp
def tuned_matmul(x: Float[Array, "N I"], kernel: Float[Array, "I O"]) -> Float[Array, "N O"]:
    """x @ kernel, for reverse-mode differentiation only."""
    return x @ kernel


def _backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    x, kernel = saved
    return cotangent @ kernel.T, contract_rows(x, cotangent).astype(kernel.dtype)


tuned_matmul.defvjp(lambda x, kernel: (x @ kernel, (x, kernel)), _backward)


def _rounded_forward(x: Array, kernel: Array) -> tuple[Array, tuple[Array, Array]]:
    rounded = x.astype(jnp.bfloat16), kernel.astype(jnp.bfloat16)
    return jnp.matmul(*rounded, preferred_element_type=jnp.float32), rounded


def _rounded_backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    (x, kernel), cotangent = saved, cotangent.astype(jnp.bfloat16)
    return contract_columns(cotangent, kernel), contract_rows(x, cotangent)


@jax.custom_vjp
def rounded_matmul(x: Float[Array, "N I"], kernel: Float[Array, "I O"]) -> Float[Array, "N O"]:
    """x @ kernel in float32, from factors that are rounded to bfloat16, as its gradients are."""
    return _rounded_forward(x, kernel)[0]


rounded_matmul.defvjp(_rounded_forward, _rounded_backward)


def full_precision() -> AbstractContextManager[Any]:
    """Trace under this for float32 products to be that: accelerators would round their factors."""
    on_cpu = jax.default_backend() == "cpu"
    return nullcontext() if on_cpu else jax.default_matmul_precision("highest")
