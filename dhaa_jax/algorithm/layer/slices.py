"""The fast path: sort the batch by head count, and cut it into one slice for each tier.

Each slice is ordinary attention with an int for its heads. Its size is fixed when the program is
compiled. Unless the number of examples in each tier is known by then, the higher tiers get spare
rows, and a slice that is still given an example too wide for it runs in the masked form.
"""

from collections.abc import Callable, Sequence
from functools import partial
from statistics import NormalDist
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dhaa_jax.algorithm.budget import tier_shares
from dhaa_jax.algorithm.layer.arguments import FlatInputs
from dhaa_jax.algorithm.layer.calibration import heads_in_order
from dhaa_jax.algorithm.layer.meshes import make_varying, varying_axes

# With fewer tokens than this on a device, the slices' products are too small to gain.
FEWEST_TOKENS = {"cpu": 256, "accelerator": 8192}
_OVERFLOW_CHANCE = 0.025  # for each slice, on any device, if the batch is like the calibration's


def slice_sizes(
    rows: int, budget: float, tiers: Sequence[int], is_exact: bool, devices: int = 1
) -> dict[int, int]:
    """Return the number of rows of each slice, by its heads."""
    if is_exact:
        heads = heads_in_order(np.ones((rows, 1)), budget, tiers)
        sizes = [(heads == tier).sum() for tier in tiers]
    else:
        below = np.cumsum(tier_shares(budget, tiers))[:-1].clip(0, 1)
        spare = NormalDist().inv_cdf(1 - _OVERFLOW_CHANCE / devices)
        ends = np.rint(rows * below - spare * np.sqrt(rows * below * (1 - below))).clip(0)
        sizes = list(np.diff([0, *ends, rows]))
    return {tier: int(size) for tier, size in zip(tiers, sizes, strict=True) if size}


def _permuted(x: Array, order: Array, inverse: Array) -> Array:
    """Return x[order]. Its gradient is a gather by the inverse order, and not a slower scatter."""

    def take(index: Array, y: Array) -> Array:
        return y.at[index].get(
            mode="promise_in_bounds", unique_indices=True, wrap_negative_indices=False
        )

    if not jnp.issubdtype(x.dtype, jnp.floating):
        return take(order, x)
    forward, back = (lambda _, y: take(order, y)), (lambda _, y: take(inverse, y))
    return jnp.asarray(lax.custom_linear_solve(partial(take, inverse), x, forward, back))


def attend_in_slices(
    attend: Callable[[int, Any, FlatInputs], Array],
    sizes: dict[int, int],
    is_exact: bool,
    in_step: bool,
    params: Any,
    flat: FlatInputs,
) -> Array:
    """Return `attend(all heads, params, flat)`, without computing most of the unused heads.

    With `in_step`, the devices of a `shard_map` all take the masked form if one of them must.
    """
    assert flat.heads is not None
    rows, total, axes = sum(sizes.values()), params["query"]["kernel"].shape[1], varying_axes(flat)
    widest = jnp.broadcast_to(flat.heads.max(1), (rows,))
    order = make_varying(jnp.argsort(widest), axes)
    inverse, ends = make_varying(jnp.argsort(order), axes), np.cumsum(list(sizes.values())).tolist()
    masked: Any = partial(attend, total)
    if flat.heads.shape[1] == 1:  # It is then rare, and need keep nothing for the backward pass.
        masked = jax.checkpoint(masked, prevent_cse=False)
    # This sums gradients over the devices once, outside the branches.
    params, flat = make_varying((params, flat), axes)

    def cut(x: Array) -> list[Array]:
        return (
            jnp.split(_permuted(x, order, inverse), ends[:-1])
            if len(x) == rows
            else [x] * len(ends)
        )

    arrays, structure = jax.tree.flatten(flat._replace(heads=None) if is_exact else flat)
    parts = map(
        partial(jax.tree.unflatten, structure),
        zip(*map(cut, map(jnp.asarray, arrays)), strict=True),
    )
    outputs = []
    for heads, end, part in zip(sizes, ends, parts, strict=True):
        if is_exact or heads == total:
            outputs.append(attend(heads, params, part))
        else:
            excess = widest[order[end - 1]] - heads
            excess = lax.pmax(excess, tuple(axes)) if in_step and axes else excess
            outputs.append(lax.cond(excess > 0, masked, partial(attend, heads), params, part))
    return _permuted(jnp.concatenate(outputs), inverse, order)
