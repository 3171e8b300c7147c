"""Multi-head attention with its projections. The public layer and the translator both call it."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from dhaa_jax.algorithm.attention import Heads, mask_heads, whole_groups

Matmul: TypeAlias = Callable[[Array, Array], Array]
Projection: TypeAlias = tuple[Any, Any]  # a matrix, and a bias or None
Project: TypeAlias = Callable[[Array, Projection], Array]


@partial(jax.custom_jvp, nondiff_argnums=(2,))
def _cpu_matmul(x: Array, kernel: Array, precision: Any) -> Array:
    return jnp.matmul(x, kernel, precision=precision)


@_cpu_matmul.defjvp
def _cpu_matmul_jvp(precision: Any, primals: Any, tangents: Any) -> tuple[Array, Array]:
    """The kernel's gradient is x.T @ cotangent, for which XLA has only a slow CPU kernel.

    Writing out the transpose of the narrower of the two arrays first costs less than it saves.
    """
    (x, kernel), (dx, d_kernel), fence = primals, tangents, lax.optimization_barrier
    product = partial(jnp.einsum, precision=precision)
    if kernel.shape[0] <= kernel.shape[1]:
        by_kernel = product("in,io->no", fence(x.T), d_kernel)
    else:
        by_kernel = fence(product("oi,ni->on", fence(d_kernel.T), x)).T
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


def project_together(x: Array, projections: Sequence[Projection], project: Project) -> list[Array]:
    """Apply several projections to one input, in one product."""
    kernels, biases = zip(*projections, strict=True)
    bias = None if biases[0] is None else jnp.concatenate(biases)
    ends = list(accumulate(kernel.shape[1] for kernel in kernels))
    return jnp.split(project(x, (jnp.concatenate(kernels, 1), bias)), ends[:-1], -1)


def multi_head_attention(
    projections: Sequence[Projection],
    inputs: Sequence[Float[Array, "*N _"] | None],
    heads: Heads,
    attend: Callable[[Any, Any, Any], Float[Array, "*N H E"]],
    head_width: int,
    project: Project = affine,
    gates: Float[Array, "*#N H"] | None = None,
    fuse: bool = False,
) -> Float[Array, "*N O"]:
    """concat(head_1, ..., head_H) W_out, where head_h = attend(q W_h^Q, k W_h^K, v W_h^V).

    Args:
        projections: those of the queries, keys, values and output, with the heads side by side.
        inputs: q, k and v. For an input that is None, `attend` gets None and brings its own heads.
        heads: H. With an int the other heads are not computed, and with an array they are zeroed.
        attend: the attention itself, on arrays of [tokens..., heads, head width].
        head_width: the features of one head.
        project: applies one projection.
        gates: factors for the heads' outputs.
        fuse: whether projections of one input share a product. That copies their kernels, which
            pays for a batch and not for a token.
    """
    total, key_heads = (kernel.shape[1] // head_width for kernel, _ in projections[:2])
    used, used_keys = whole_groups(heads, total, key_heads)
    counts, readers = (used, used_keys, used_keys), dict[int, list[int]]()
    for i, x in enumerate(inputs):
        if x is not None:
            readers.setdefault(id(x) if fuse else i, []).append(i)
    projected: list[Any] = [None] * 3
    for members in readers.values():
        narrow = [first_outputs(projections[i], counts[i] * head_width) for i in members]
        products = project_together(jnp.asarray(inputs[members[0]]), narrow, project)
        for i, y in zip(members, products, strict=True):
            projected[i] = y.reshape(*y.shape[:-1], counts[i], head_width)
    used = heads if isinstance(heads, int) else total
    attended = mask_heads(attend(*projected)[..., :used, :], heads)
    if gates is not None:
        attended = attended * gates[..., :used, None].astype(attended.dtype)
    kernel, bias = projections[3]
    attended = attended.reshape(*attended.shape[:-2], used * head_width)
    return project(attended, (kernel[: used * head_width], bias))
