"""The fast path: sort the batch by head count, and cut it into one slice for each tier.

Each slice is ordinary attention with an int for its heads, and its size is fixed when the program
is compiled. The sizes are *exact* if the number of examples in each tier is known by then.
Otherwise the higher tiers get spare rows, and a slice that still gets an example with too many
heads runs in the masked form.
"""

from collections.abc import Callable, Sequence
from functools import partial
from statistics import NormalDist

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dhaa_jax.algorithm.budget import tier_shares
from dhaa_jax.algorithm.layer.attend import LayerParams, attend
from dhaa_jax.algorithm.layer.calibration import heads_in_order
from dhaa_jax.algorithm.layer.inputs import Call, Inputs
from dhaa_jax.algorithm.layer.meshes import Placement, make_varying, varying_axes

# With fewer tokens than this on a device, the slices' products are too small to save time.
FEWEST_TOKENS = {"cpu": 256, "accelerator": 8192}
_OVERFLOW_CHANCE = 0.025  # for each slice, on any device, if the batch is like the calibration's


def slice_sizes(
    rows: int, budget: float, tiers: Sequence[int], is_exact: bool, devices: int = 1
) -> dict[int, int]:
    """Return the number of rows of each slice, by its heads."""
    if is_exact:
        heads = heads_in_order(np.ones((rows, 1)), budget, tiers)
        sizes = [(heads == tier).sum() for tier in tiers]
    else:  # The number of rows below each boundary between tiers is binomial.
        below = np.cumsum(tier_shares(budget, tiers))[:-1].clip(0, 1)
        deviations = NormalDist().inv_cdf(1 - _OVERFLOW_CHANCE / devices)
        ends = np.rint(rows * below - deviations * np.sqrt(rows * below * (1 - below))).clip(0)
        sizes = list(np.diff([0, *ends, rows]))
    return {tier: int(size) for tier, size in zip(tiers, sizes, strict=True) if size}


def plan_slices(
    call: Call, placement: Placement, inputs: Inputs, tiers: Sequence[int], is_exact: bool
) -> dict[int, int] | None:
    """Return the sizes of each device's slices, or None if the masked form suits the call."""
    layer, shards = call.layer, placement.batch_shards
    (rows, queries, _), keys = inputs.queries.shape, inputs.qkv[1].shape[1]
    is_wanted = placement.whole_examples if layer.fast_path is None else layer.fast_path
    is_symbolic = any(map(jax.export.is_symbolic_dim, (rows, queries, keys)))
    if not is_wanted or is_symbolic or rows % shards:
        return None
    fewest = FEWEST_TOKENS["cpu" if jax.default_backend() == "cpu" else "accelerator"]
    sizes = slice_sizes(rows // shards, layer.budget, tiers, is_exact, shards)
    saves_time = rows // shards * max(queries, keys) >= fewest and min(sizes) < layer.num_heads
    return sizes if saves_time else None


def _permuted(x: Array, order: Array, inverse: Array) -> Array:
    """Return x[order]. Its gradient is a gather by the inverse order, and not a slower scatter."""

    def take(index: Array, y: Array) -> Array:
        return y.at[index].get(
            mode="promise_in_bounds", unique_indices=True, wrap_negative_indices=False
        )

    if not jnp.issubdtype(x.dtype, jnp.floating):
        return take(order, x)
    # Unlike `custom_vjp`, this sets the transpose and still allows forward-mode derivatives.
    forward, back = (lambda _, y: take(order, y)), (lambda _, y: take(inverse, y))
    return jnp.asarray(lax.custom_linear_solve(partial(take, inverse), x, forward, back))


def _attend_to_slice(
    call: Call, rng: Array | None, heads: int, params: LayerParams, part: Inputs
) -> Array:
    if rng is not None and part.row_ids is not None:
        rng = jax.random.fold_in(rng, part.row_ids[0])
    try:
        return attend(call, heads, params, part, rng, fuse=True)[0]
    except (TypeError, ValueError, AssertionError) as error:
        error.add_note(
            "The layer gives attention_fn and position_fn some of the examples and heads "
            "at a time. If yours needs them all, set fast_path=False."
        )
        raise


def attend_in_slices(
    call: Call,
    sizes: dict[int, int],
    is_exact: bool,
    rng: Array | None,
    params: LayerParams,
    inputs: Inputs,
) -> Array:
    """Return the output for one device's examples, without computing most of the unused heads."""
    rows, total, axes = sum(sizes.values()), call.layer.num_heads, varying_axes(inputs)
    ends = np.cumsum(list(sizes.values())).tolist()
    widest = jnp.broadcast_to(inputs.heads.max(1), (rows,))
    order = make_varying(jnp.argsort(widest), axes)
    inverse = make_varying(jnp.argsort(order), axes)
    # Under `shard_map`, this sums gradients over the devices once, outside the branches.
    params, inputs = make_varying((params, inputs), axes)

    def cut(x: Array) -> list[Array]:
        if len(x) != rows:  # All examples share this array.
            return [x] * len(ends)
        return jnp.split(_permuted(jnp.asarray(x), order, inverse), ends[:-1])

    arrays, structure = jax.tree.flatten(inputs._replace(heads=None) if is_exact else inputs)
    parts = [jax.tree.unflatten(structure, part) for part in zip(*map(cut, arrays), strict=True)]
    masked: Callable[..., Array] = partial(_attend_to_slice, call, rng, total)
    if inputs.heads.shape[1] == 1:  # An overflow is then rare, so its gradient recomputes it.
        masked = jax.checkpoint(masked, prevent_cse=False)
    outputs = []
    for heads, end, part in zip(sizes, ends, parts, strict=True):
        narrow = partial(_attend_to_slice, call, rng, heads)
        if is_exact or heads == total:
            outputs.append(narrow(params, part))
            continue
        excess = widest[order[end - 1]] - heads
        # A user's function may communicate between devices, so all must take the same branch.
        if axes and (call.attention_fn or call.layer.position_fn):
            excess = lax.pmax(excess, tuple(axes))
        outputs.append(lax.cond(excess > 0, masked, narrow, params, part))
    return _permuted(jnp.concatenate(outputs), inverse, order)
