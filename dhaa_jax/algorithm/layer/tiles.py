"""The fast path: compute only the heads that are in use, in one compiled program of fixed shapes.

The examples are sorted by head count and cut into chunks, and the heads are cut into equal bands.
A tile is one chunk by one band, and is an ordinary small attention layer: dense projections and one
call of the kernel. All tiles have one shape, so one loop runs those whose band some example uses.

Two other designs were slower on a CPU. One flat batch of all pairs of example and head needs a copy
of the input for each band, and `jax.lax.ragged_dot` costs a dense product for each group.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dhaa_jax.algorithm.attention import mask_heads
from dhaa_jax.algorithm.layer.meshes import make_varying, varying_axes
from dhaa_jax.algorithm.layer.projected import (
    PROJECTIONS,
    Attention,
    Examples,
    LayerParams,
    map_heads,
)
from dhaa_jax.algorithm.layer.tile_loop import Cut, Tile, sum_over_tiles

# Smaller chunks waste fewer heads, but make smaller matrix products and more turns of the loop.
_MOST_CHUNKS = 8
FEWEST_CHUNK_TOKENS = {"cpu": 256, "accelerator": 8192}

_WHOLE, _BY_BAND = Cut(False, False), Cut(False, True)
_checkpoint = partial(jax.checkpoint, prevent_cse=False)


class _Operands(NamedTuple):
    """The arrays of which each tile takes a part.

    Attributes:
        input_kernels: for each distinct input, the kernels that multiply it, side by side.
        output_kernel: the output projection's kernel.
        params: the other parameters.
        examples: the inputs, masks and head counts.
        dropout_rng: a key for the user's `attention_fn`.
        example_ids: each example's place in the whole batch.
        first_head: each band's first head.
    """

    input_kernels: list[Array]
    output_kernel: Array
    params: LayerParams
    examples: Examples
    dropout_rng: Array | None
    example_ids: Array
    first_head: Array


def _chunk_size(batch: int, length: int) -> int | None:
    """Return the number of examples in a chunk, or None if the batch is too small to gain."""
    tokens = FEWEST_CHUNK_TOKENS["cpu" if jax.default_backend() == "cpu" else "accelerator"]
    chunks = min(_MOST_CHUNKS, batch, batch * length // tokens)
    return -(-batch // chunks) if chunks else None


def _band_width(tiers: Sequence[int], group: int) -> int:
    """Return the most heads in a band that no tier splits, and that is whole groups or in one."""
    width = math.gcd(*tiers)
    return width if width % group == 0 else math.gcd(width, group)


def _readers(attention: Attention, source: int) -> list[str]:
    """Return the names of the projections that read one of the distinct inputs."""
    return [name for name, i in zip(PROJECTIONS, attention.sources, strict=True) if i == source]


def _banded_params(
    attention: Attention, params: LayerParams, width: int, group: int
) -> tuple[list[Array], Array, dict[str, dict[str, Array]]]:
    """Return the first three fields of `_Operands`, each array with a leading axis of bands."""
    bands = params["query"]["kernel"].shape[1] // width

    def in_bands(array: Array, axis: int, is_key: bool) -> Array:
        if is_key and group > width:
            array = jnp.repeat(array, group // width, axis)
        array = array.reshape(*array.shape[:axis], bands, -1, *array.shape[axis + 1 :])
        return jnp.moveaxis(array, axis, 0)

    banded = map_heads(params, in_bands)
    input_kernels = []
    for source in range(max(attention.sources) + 1):
        kernels = [banded[name].pop("kernel") for name in _readers(attention, source)]
        input_kernels.append(jnp.concatenate([k.reshape(*k.shape[:2], -1) for k in kernels], 2))
    output_kernel = banded.pop("out")["kernel"]
    for name in banded.keys() - set(PROJECTIONS):
        banded[name] = {"scale": jnp.tile(banded[name]["scale"], (bands, 1))}
    return input_kernels, output_kernel.reshape(bands, -1, output_kernel.shape[-1]), banded


def _banded_examples(examples: Examples, width: int, chunked: bool) -> tuple[Examples, Examples]:
    """Give each per-head mask or bias an axis of bands. Return the arrays, and their cuts."""

    def cut_of(array: Array) -> Cut:
        by_row = chunked and len(array) == len(examples.inputs[0])
        return Cut(by_row, array.ndim == 4 and array.shape[1] > 1)

    def in_bands(array: Array) -> Array:
        cut = cut_of(array)
        if not cut.by_band:
            return array
        array = array.reshape(len(array), -1, width, *array.shape[2:])
        return array if cut.by_row else array.swapaxes(0, 1)

    return jax.tree.map(in_bands, examples), jax.tree.map(cut_of, examples)


@partial(jax.custom_jvp, nondiff_argnums=(2,))
def _cpu_matmul(x: Array, kernel: Array, precision: Any) -> Array:
    """Return x @ kernel, for two matrices, with a gradient that suits XLA's CPU kernels."""
    return jnp.matmul(x, kernel, precision=precision)


@_cpu_matmul.defjvp
def _cpu_matmul_jvp(precision: Any, primals: Any, tangents: Any) -> tuple[Array, Array]:
    # The kernel's gradient is x.T @ cotangent, which is slow unless x.T is written out first.
    (x, kernel), matmul = primals, partial(jnp.matmul, precision=precision)
    transposed = jax.lax.optimization_barrier(x.T)
    by_kernel = jnp.einsum("in,io->no", transposed, tangents[1], precision=precision)
    return matmul(x, kernel), matmul(tangents[0], kernel) + by_kernel


def _matmul(precision: Any, x: Array, kernel: Array) -> Array:
    """Multiply each token of `x`, which has any axes after its first two, by a matrix."""
    rows, kernel = x.reshape(-1, len(kernel)), kernel.astype(x.dtype)
    matmul = _cpu_matmul if jax.default_backend() == "cpu" else jnp.matmul
    return matmul(rows, kernel, precision=precision).reshape(*x.shape[:2], -1)


def _attend_tile(attention: Attention, width: int, key_width: int, tile: _Operands) -> Array:
    """Return one band's share of one chunk's output."""
    examples, rng = tile.examples, tile.dropout_rng
    products: dict[str, Array] = {}
    matmul = partial(_matmul, attention.precision)
    # The checkpoints recompute no product. They keep casts and copies out of the residuals.
    for source, (x, kernel) in enumerate(zip(examples.inputs, tile.input_kernels, strict=True)):
        names = _readers(attention, source)
        ends = np.cumsum([width if name == "query" else key_width for name in names])
        product = _checkpoint(matmul)(x, kernel).reshape(*x.shape[:2], ends[-1], -1)
        products |= dict(zip(names, jnp.split(product, ends[:-1], 2), strict=True))
    ordered = tuple(products[name] for name in PROJECTIONS)
    query, key, value = attention.finish(tile.params, ordered, examples)
    if rng is not None and not attention.kernel.options["broadcast_dropout"]:
        rng = jax.random.fold_in(jax.random.fold_in(rng, tile.example_ids[0]), tile.first_head)
    attended = attention.kernel(query, key, value, examples.conditions, rng)
    if attended.shape[:3] != query.shape[:3]:
        raise ValueError("attention_fn changed the number of examples, queries or heads")

    def merge(attended: Array, heads: Array, kernel: Array) -> Array:
        return matmul(mask_heads(attended, heads), kernel)

    assert examples.heads is not None
    return _checkpoint(merge)(attended, examples.heads - tile.first_head, tile.output_kernel)


def _plan(widest: Array, size: int, bands: int, width: int) -> tuple[Tile, Array]:
    """Return all tiles, with those in use first, and the number in use."""
    batch = len(widest)
    order = jnp.argsort(-widest) if size < batch else jnp.arange(batch)
    rows = jnp.concatenate([order, batch + jnp.arange(-batch % size)]).reshape(-1, size)
    chunk_heads = jnp.pad(widest[order], (0, -batch % size)).reshape(-1, size).max(1)
    used = (chunk_heads[None] > width * jnp.arange(bands)[:, None]).ravel()
    band, chunk = jnp.divmod(jnp.argsort(~used), len(rows))
    return Tile(rows[chunk], band), used.sum()


def attend_by_tile(
    attention: Attention,
    tiers: Sequence[int],
    params: LayerParams,
    examples: Examples,
    dropout_rng: Array | None,
    example_ids: Array,
) -> Array | None:
    """Return the masked form's output without its bias, or None if tiles do not suit this call."""
    assert examples.heads is not None
    (batch, length, _), total = examples.inputs[0].shape, params["query"]["kernel"].shape[1]
    group = total // params["key"]["kernel"].shape[1]
    size = _chunk_size(batch, max(x.shape[1] for x in examples.inputs))
    width = _band_width(tiers, group)
    if size is None or width == total:
        return None
    widest = jnp.broadcast_to(examples.heads.max(1), (batch,))
    tiles, count = _plan(widest, size, total // width, width)

    weights, by_row = _banded_params(attention, params, width, group), Cut(size < batch, False)
    banded, example_cuts = _banded_examples(examples, width, by_row.by_row)
    operands = _Operands(*weights, banded, dropout_rng, example_ids, jnp.arange(0, total, width))
    weight_cuts = jax.tree.map(lambda _: _BY_BAND, weights)
    rng_cut = None if dropout_rng is None else _WHOLE
    operand_cuts = weight_cuts, example_cuts, rng_cut, by_row, _BY_BAND
    cuts = jax.tree.leaves(operand_cuts, is_leaf=lambda node: isinstance(node, Cut))
    # Under `shard_map` this sums the weights' gradients after the loop. Within it, the devices
    # would wait for each other, and they take different numbers of turns.
    axes = varying_axes(operands)
    arrays, tree = jax.tree.flatten(make_varying(jax.tree.map(jnp.asarray, operands), axes))

    def attend(parts: list[Array]) -> Array:
        key_width = max(1, width // group)
        return _attend_tile(attention, width, key_width, jax.tree.unflatten(tree, parts))

    # Tracing one tile shows the arrays that `attention_fn` and `position_fn` close over.
    first = Tile(tiles.rows[0], tiles.band[0])
    try:
        traced = jax.make_jaxpr(attend)(
            [c.take(a, first) for c, a in zip(cuts, arrays, strict=True)]
        )
    except (TypeError, ValueError, AssertionError):
        # One of them has the shape of the whole batch, or of all heads. If those functions are at
        # fault in any other way, the masked form raises the error again.
        return None
    constants = [jnp.asarray(constant) for constant in traced.consts]
    if any(varying_axes(c) != axes for c in traced.consts if _is_differentiable(c)):
        return None  # Its gradient would be summed over the devices within the loop.
    jaxpr, given = traced.jaxpr, len(arrays)

    def function(parts: list[Array]) -> Array:
        return jax.core.eval_jaxpr(jaxpr, parts[given:], *parts[:given])[0]

    [out] = traced.out_avals
    output = jax.ShapeDtypeStruct((batch, length, out.shape[2]), out.dtype)
    cuts += [_WHOLE] * len(constants)
    return sum_over_tiles(function, arrays + constants, cuts, tiles, count, output, by_row)


def _is_differentiable(x: Any) -> bool:
    return isinstance(x, jax.core.Tracer) and jnp.issubdtype(x.dtype, jnp.inexact)
