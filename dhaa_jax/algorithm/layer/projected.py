"""The layer's projections and its masked form, on parameters laid out as Flax's attention has them.

The masked form computes every head and zeroes those past each query's count. It is the reference
for the fast path in `tiles.py`, which runs the same functions on parts of the batch and the heads.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from dhaa_jax.algorithm.attention import mask_heads
from dhaa_jax.algorithm.layer.kernel import Conditions, Kernel

LayerParams: TypeAlias = Mapping[str, Mapping[str, Array]]
Projected: TypeAlias = tuple[Array, ...]

PROJECTIONS = "query", "key", "value"
_NORM_EPSILON = 1e-6  # as in Flax's LayerNorm


class Examples(NamedTuple):
    """A call's arrays, each with one batch axis, which is of size 1 if all examples share it.

    Attributes:
        inputs: the distinct arrays among the inputs of queries, keys and values.
        conditions: masks, bias and lengths.
        positions: those of the queries and of the keys, if the layer has a `position_fn`.
        heads: each query's head count, or None if every query uses every head.
    """

    inputs: tuple[Float[Array, "B _ _"], ...]
    conditions: Conditions
    positions: tuple[Int[Array, "#B T"], Int[Array, "#B S"]] | None
    heads: Int[Array, "#B #T"] | None


def map_heads(
    params: LayerParams, select: Callable[[Array, int, bool], Array]
) -> dict[str, dict[str, Array]]:
    """Apply `select(array, head axis, whether it holds key heads)` to each per-head parameter."""
    selected = {module: dict(arrays) for module, arrays in params.items()}
    selected["out"]["kernel"] = select(params["out"]["kernel"], 0, False)
    for module in PROJECTIONS:
        for name, array in params[module].items():
            selected[module][name] = select(array, array.ndim - 2, module != "query")
    return selected


@dataclass(frozen=True)
class Attention:
    """The arithmetic of one call, with everything in it that is not an array.

    Attributes:
        kernel: attends over the projected heads.
        sources: the indices in `Examples.inputs` of the inputs of queries, keys and values.
        precision: that of the projections.
        position_fn: applied to the queries and the keys, with their positions.
    """

    kernel: Kernel
    sources: tuple[int, ...]
    precision: Any
    position_fn: Callable[[Array, Array], Array] | None

    def finish(self, params: LayerParams, products: Projected, examples: Examples) -> Projected:
        """Turn the three products into queries, keys and values: bias, norm and positions."""
        finished = []
        for index, (name, x) in enumerate(zip(PROJECTIONS, products, strict=True)):
            dtype = x.dtype
            if "bias" in params[name]:
                x = x + params[name]["bias"][None, None].astype(dtype)
            if norm := params.get(f"{name}_ln"):
                x = x.astype(jnp.promote_types(dtype, jnp.float32))
                x = jax.nn.standardize(x, epsilon=_NORM_EPSILON) * norm["scale"][None, None, None]
            if self.position_fn and examples.positions and name != "value":
                x = self.position_fn(x.astype(dtype), examples.positions[index])
            finished.append(x.astype(dtype))
        return tuple(finished)

    def project(self, params: LayerParams, examples: Examples) -> Projected:
        """Return the queries, keys and values of all the heads in `params`."""
        products = []
        for name, source in zip(PROJECTIONS, self.sources, strict=True):
            x = examples.inputs[source]
            kernel = params[name]["kernel"].astype(x.dtype)
            products.append(jnp.tensordot(x, kernel, 1, precision=self.precision))
        return self.finish(params, tuple(products), examples)

    def merge(self, kernel: Array, attended: Float[Array, "B T H E"], heads: Array | None) -> Array:
        """Project each query's first `heads` heads by the output kernel."""
        attended = attended if heads is None else mask_heads(attended, heads)
        return jnp.tensordot(attended, kernel.astype(attended.dtype), 2, precision=self.precision)
