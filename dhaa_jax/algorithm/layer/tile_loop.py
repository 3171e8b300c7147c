"""A sum over tiles of some arrays, whose number is known only at run time, and its derivatives.

JAX cannot take the gradient of such a loop, so the backward loop is written out here. It runs over
the same tiles, from residuals that the forward loop stored, and recomputes nothing.
`jax.custom_vjp` could attach it, but would forbid forward mode. A primitive of our own allows that,
and second derivatives: both fall back on a loop over every tile, which JAX can differentiate.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from dhaa_jax.algorithm.layer.meshes import make_varying, varying_axes


class Tile(NamedTuple):
    """Some rows of the batch and one band of heads. A row past the batch's end is a filler."""

    rows: Array
    band: Array


class Cut(NamedTuple):
    """Which leading axes of an array a tile indexes: its rows, and then its band."""

    by_row: bool
    by_band: bool

    def _index(self, tile: Tile) -> tuple[Array, ...]:
        return (tile.rows,) * self.by_row + (tile.band,) * self.by_band

    def take(self, array: Array, tile: Tile) -> Array:
        """Return the tile's part of an array. A filler gets the last row."""
        return array.at[self._index(tile)].get(mode="clip") if any(self) else array

    def add(self, array: Array, tile: Tile, part: Array) -> Array:
        """Add to the tile's part of an array, but not to fillers."""
        if self.by_row:
            return array.at[self._index(tile)].add(part, mode="drop", unique_indices=True)
        if self.by_band:
            return lax.dynamic_update_index_in_dim(array, array[tile.band] + part, tile.band, 0)
        return array + part


@dataclass(frozen=True, eq=False)
class _LinearMap:
    """`apply(residuals, tangents)` and `transpose(residuals, cotangent)`, on lists of arrays."""

    apply: Callable[[Any, Any], Array]
    transpose: Callable[[Any, Array], list[Array]]
    residual_count: int


# Its operands are an array of the result's type, the residuals, and the tangents.
_linear_p = Primitive("dhaa_tile_derivative")


def _apply(_: Array, *operands: Array, linear: _LinearMap) -> Array:
    count = linear.residual_count
    return linear.apply(list(operands[:count]), list(operands[count:]))


def _transpose(cotangent: Any, _: Any, *operands: Any, linear: _LinearMap) -> list[Any]:
    count = linear.residual_count
    results = linear.transpose(list(operands[:count]), ad.instantiate_zeros(cotangent))
    pairs = zip(operands[count:], results, strict=True)
    return [None] * (1 + count) + [c if ad.is_undefined_primal(x) else None for x, c in pairs]


def _jvp(primals: Any, tangents: Any, *, linear: _LinearMap) -> tuple[Array, Array]:
    tangents = tuple(map(ad.instantiate_zeros, tangents))
    return jax.jvp(partial(_apply, linear=linear), tuple(primals), tangents)


def _batch(operands: Any, axes: Any, *, linear: _LinearMap) -> tuple[Array, int]:
    count = linear.residual_count
    size = next(x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None)
    result_type, *tangents = (
        batching.bdim_at_front(operands[i], axes[i], size)
        for i in (0, *range(1 + count, len(axes)))
    )
    vmap = partial(jax.vmap, in_axes=(list(axes[1 : 1 + count]), 0))
    batched = _LinearMap(vmap(linear.apply), vmap(linear.transpose), count)
    return _linear_p.bind(result_type, *operands[1 : 1 + count], *tangents, linear=batched), 0


_linear_p.def_impl(_apply)
_linear_p.def_abstract_eval(lambda result_type, *_, linear: result_type)
mlir.register_lowering(_linear_p, mlir.lower_fun(_apply, multiple_results=False))
ad.primitive_jvps[_linear_p] = _jvp
ad.primitive_transposes[_linear_p] = _transpose
batching.primitive_batchers[_linear_p] = _batch


@custom_vmap
def _most(count: Array) -> Array:
    """Return `count`, or under `vmap` the highest count, so that one loop serves the whole map."""
    return count


_most.def_vmap(lambda _, __, counts: (_most(counts.max()), False))


def _loop(loop: Callable[..., Any], most: int) -> Callable[..., Any]:
    """Wrap `loop(count, *operands)`, so that a derivative is that of `loop(most, *operands)`."""
    wrapped = jax.custom_jvp(lambda count, *operands: loop(_most(count), *operands))
    wrapped.defjvp(
        lambda primals, tangents: jax.jvp(partial(loop, most), primals[1:], tangents[1:])
    )
    return wrapped


def sum_over_tiles(
    function: Callable[[list[Array]], Array],
    arrays: list[Array],
    cuts: Sequence[Cut],
    tiles: Tile,
    count: Array,
    total: jax.ShapeDtypeStruct,
    total_cut: Cut,
) -> Array:
    """Add up `function` of each tile's parts of `arrays`, over the first `count` tiles.

    Args:
        function: it must close over no traced value, and give 0 for the tiles after `count`.
        arrays: its inputs. Under `shard_map`, the differentiable ones must vary as the sum does.
        cuts: how a tile indexes each of them.
        tiles: all tiles, stacked.
        count: the number of tiles to compute.
        total: the shape and type of the sum.
        total_cut: how a tile indexes the sum.
    """
    most, axes = len(tiles.band), varying_axes((arrays, tiles, count))

    def take(tiles: Tile, index: Array, arrays: list[Array]) -> tuple[Tile, list[Array]]:
        tile = Tile(tiles.rows[index], tiles.band[index])
        return tile, [cut.take(array, tile) for cut, array in zip(cuts, arrays, strict=True)]

    def repeat(count: Any, step: Callable[[Array, Any], Any], start: Any) -> Any:
        return lax.fori_loop(0, count, step, make_varying(start, axes))

    def primal(count: Any, tiles: Tile, arrays: list[Array]) -> Array:
        def step(index: Array, y: Array) -> Array:
            tile, parts = take(tiles, index, arrays)
            return total_cut.add(y, tile, function(parts))

        return repeat(count, step, jnp.zeros(total.shape, total.dtype))

    run = jax.custom_jvp(lambda count, *operands: primal(_most(count), *operands))

    @partial(run.defjvp, symbolic_zeros=True)
    def run_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
        count, tiles, arrays = primals
        perturbed = {i: t for i, t in enumerate(tangents[2]) if not isinstance(t, SymbolicZero)}
        traced: dict[str, Any] = {}

        def of_perturbed(function: Any, arrays: list[Array], new: list[Array]) -> Array:
            replaced = dict(zip(perturbed, new, strict=True))
            return function([replaced.get(i, array) for i, array in enumerate(arrays)])

        @jax.jit
        def forward_tile(parts: list[Array]) -> tuple[Array, list[Array]]:
            """Return the residuals too, but not the parts themselves, which can be taken again."""
            inputs = [parts[i] for i in perturbed]
            out, pull_back = jax.vjp(partial(of_perturbed, function, parts), inputs)
            residuals, traced["tree"] = jax.tree.flatten(pull_back)
            index_of = {id(part): i for i, part in enumerate(parts)}
            traced["sources"] = [index_of.get(id(residual)) for residual in residuals]
            return out, [residual for residual in residuals if id(residual) not in index_of]

        def forward(count: Any, tiles: Tile, arrays: list[Array]) -> tuple[Array, list[Array]]:
            def step(index: Array, carry: Any) -> Any:
                tile, parts = take(tiles, index, arrays)
                out, residuals = forward_tile(parts)
                store = partial(lax.dynamic_update_index_in_dim, index=index, axis=0)
                return total_cut.add(carry[0], tile, out), jax.tree.map(store, carry[1], residuals)

            shapes = jax.eval_shape(forward_tile, take(tiles, jnp.int32(0), arrays)[1])[1]
            stored = [lax.empty((most, *shape.shape), shape.dtype) for shape in shapes]
            return repeat(count, step, (jnp.zeros(total.shape, total.dtype), stored))

        def backward(count: Any, tiles: Tile, arrays: Any, stored: Any, cotangent: Array) -> Any:
            def step(index: Array, gradients: list[Array]) -> list[Array]:
                tile, parts = take(tiles, index, arrays)
                rest = (residual[index] for residual in stored)
                residuals = [next(rest) if i is None else parts[i] for i in traced["sources"]]
                pull_back = jax.tree.unflatten(traced["tree"], residuals)
                part = total_cut.take(cotangent, tile)
                if len(cotangent) % tiles.rows.shape[1]:
                    part = jnp.where((tile.rows < len(cotangent))[:, None, None], part, 0)
                [results] = pull_back(part)
                triples = zip(perturbed, gradients, results, strict=True)
                return [cuts[i].add(gradient, tile, result) for i, gradient, result in triples]

            zeros = [jnp.zeros(arrays[i].shape, arrays[i].dtype) for i in perturbed]
            return repeat(count, step, zeros)

        y, stored = _loop(forward, most)(count, tiles, arrays)
        residuals, tree = jax.tree.flatten((count, tiles, arrays, stored))

        def apply(residuals: list[Array], tangents: list[Array]) -> Array:
            _, tiles, arrays, _ = jax.tree.unflatten(tree, residuals)
            every_tile = partial(of_perturbed, partial(primal, most, tiles), arrays)
            return jax.jvp(every_tile, ([arrays[i] for i in perturbed],), (tangents,))[1]

        def transpose(residuals: list[Array], cotangent: Array) -> list[Array]:
            return _loop(backward, most)(*jax.tree.unflatten(tree, residuals), cotangent)

        linear = _LinearMap(apply, transpose, len(residuals))
        operands = jnp.zeros_like(y), *residuals, *perturbed.values()
        return y, _linear_p.bind(*operands, linear=linear)

    return run(count, tiles, arrays)
