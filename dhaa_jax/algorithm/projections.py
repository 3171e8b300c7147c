"""The projections into and out of the heads, which the public layer and the translator share."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from dhaa_jax.algorithm.attention import Heads, mask_heads

Matmul: TypeAlias = Callable[[Array, Array], Array]
Projection: TypeAlias = tuple[Any, Any]  # a matrix, and a bias or None
Project: TypeAlias = Callable[[Array, Projection], Array]


@partial(jax.custom_jvp, nondiff_argnums=(2,))
def _cpu_matmul(x: Array, kernel: Array, precision: Any) -> Array:
    return jnp.matmul(x, kernel, precision=precision)


@_cpu_matmul.defjvp
def _cpu_matmul_jvp(precision: Any, primals: Any, tangents: Any) -> tuple[Array, Array]:
    """Avoid XLA's slow CPU code for the kernel's gradient, x.T @ cotangent.

    A barrier makes XLA write out the transpose of the narrower array, and then use its fast code.
    """
    (x, kernel), (dx, d_kernel), barrier = primals, tangents, lax.optimization_barrier
    product = partial(jnp.einsum, precision=precision)
    if kernel.shape[0] <= kernel.shape[1]:
        by_kernel = product("in,io->no", barrier(x.T), d_kernel)
    else:
        by_kernel = barrier(product("oi,ni->on", barrier(d_kernel.T), x)).T
    return _cpu_matmul(x, kernel, precision), product("ni,io->no", dx, kernel) + by_kernel


def matmul(x: Float[Array, "N I"], kernel: Float[Array, "I O"], precision: Any = None) -> Array:
    """Return x @ kernel, with the form of gradient that is fastest on this kind of device."""
    if jax.default_backend() == "cpu":
        return _cpu_matmul(x, kernel, precision)
    return jnp.matmul(x, kernel, precision=precision)


def affine(x: Array, projection: Projection, multiply: Matmul = matmul) -> Array:
    """Return x @ kernel + bias in the precision of x, as one two-dimensional product."""
    kernel, bias = projection
    y = multiply(x.reshape(-1, x.shape[-1]), kernel.astype(x.dtype))
    y = y if bias is None else y + bias.astype(x.dtype)[None]
    return y.reshape(*x.shape[:-1], kernel.shape[1])


def first_outputs(projection: Projection, count: int) -> Projection:
    """Keep a projection's first `count` outputs."""
    kernel, bias = projection
    return kernel[:, :count], None if bias is None else bias[:count]


def project_heads(
    x: Array, projections: Sequence[Projection], head_width: int, project: Project = affine
) -> list[Float[Array, "*N H E"]]:
    """Apply projections to one input in one product, and split each result into heads."""
    kernels, biases = zip(*projections, strict=True)
    bias = None if biases[0] is None else jnp.concatenate(biases)
    ends = list(accumulate(kernel.shape[1] for kernel in kernels))
    parts = jnp.split(project(x, (jnp.concatenate(kernels, 1), bias)), ends[:-1], -1)
    return [y.reshape(*y.shape[:-1], y.shape[-1] // head_width, head_width) for y in parts]


def combine_heads(
    attended: Float[Array, "*N H E"],
    projection: Projection,
    heads: Heads,
    gates: Float[Array, "*#N H"] | None = None,
    project: Project = affine,
) -> Float[Array, "*N O"]:
    """concat(g_1 head_1, ..., g_H head_H) W_out, for H `heads` and optional `gates` g."""
    used = heads if isinstance(heads, int) else attended.shape[-2]
    attended = mask_heads(attended[..., :used, :], heads)
    if gates is not None:
        attended = attended * gates[..., :used, None].astype(attended.dtype)
    (kernel, bias), width = projection, used * attended.shape[-1]
    return project(attended.reshape(*attended.shape[:-2], width), (kernel[:width], bias))
