"""The arguments of one call of the layer, checked and brought to one batch axis."""

import inspect
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from dhaa_jax.algorithm.attention import broadcasts, check_broadcasts
from dhaa_jax.algorithm.layer.kernel import MasksAndBias, all_of


class Arguments(NamedTuple):
    """The optional arguments of a call, as `DynamicHeadAttention.__call__` documents them."""

    mask: Array | None
    token_mask: Array | None
    bias: Array | None
    query_seq_lengths: Array | None
    key_value_seq_lengths: Array | None
    positions: Array | None
    heads: Any
    is_causal: Any
    tokens: Array | None
    gates: Array | None


def with_bound_arguments(
    arguments: Arguments, attention_fn: Callable[..., Array] | None
) -> Arguments:
    """Take over the arguments that `functools.partial` or a default binds in `attention_fn`.

    The scores must know that a kernel is causal, or a head count would betray later tokens.
    """
    if attention_fn is None:
        return arguments
    parameters = inspect.signature(attention_fn).parameters.values()
    bound = {p.name: p.default for p in parameters if p.default is not p.empty}
    names = "bias", "query_seq_lengths", "key_value_seq_lengths"
    taken = {name: bound.get(name) for name in names if getattr(arguments, name) is None}
    window = bound.get("local_window_size")
    is_causal = bound.get("is_causal") or (isinstance(window, tuple) and window[1] == 0)
    return arguments._replace(**taken, is_causal=bool(arguments.is_causal or is_causal))


class FlatInputs(NamedTuple):
    """A call's arrays, each with one batch axis, which is of size 1 if all examples share it.

    Attributes:
        inputs: the distinct arrays among the inputs of queries, keys and values.
        masks: the masks, the bias and the lengths.
        positions: those of the queries and of the keys, if the layer has a `position_fn`.
        heads: each query's head count, or None if every query uses every head that is computed.
        row_ids: each example's place in the batch, if slices need dropout keys of their own.
    """

    inputs: tuple[Float[Array, "B _ _"], ...]
    masks: MasksAndBias
    positions: tuple[Int[Array, "#B _"], ...] | None
    heads: Int[Array, "#B #T"] | None
    row_ids: Int[Array, "B"] | None = None


class BatchAxes(NamedTuple):
    """The caller's batch axes, of which there may be any number."""

    shape: tuple[int, ...]

    def flatten(self, x: Array, rank: int) -> Array:
        """Merge the axes before the last `rank` into one, with a row for each example."""
        x = jnp.asarray(x)
        rest = ((1,) * rank + x.shape)[x.ndim :]
        return jnp.broadcast_to(x, self.shape + rest).reshape(math.prod(self.shape), *rest)

    def flatten_shared(self, x: Array, rank: int) -> Array:
        """Flatten as `flatten` does, but keep to one row if all examples share it."""
        x = jnp.asarray(x)
        if math.prod(x.shape[:-rank]) == 1:
            return x.reshape(((1,) * (rank + 1) + x.shape)[-rank - 1 :])
        return self.flatten(x, rank)

    def restore(self, x: Array) -> Array:
        """Undo `flatten`."""
        return x.reshape(self.shape + x.shape[1:])


def flat_gates(gates: Array, batch: BatchAxes, queries: int, heads: int) -> Array:
    """Return the caller's gates as [examples or 1, queries or 1, heads]."""
    gates, rank = jnp.asarray(gates), len(batch.shape)
    given, full = gates.shape, (*batch.shape, queries, heads)
    if gates.ndim in (1, rank + 1):
        gates = gates.reshape((1,) * (rank + 1 - gates.ndim) + given[:-1] + (1, given[-1]))
    fits = gates.ndim == len(full) and broadcasts(gates.shape, full)
    if not fits or given[-1] != heads:
        raise ValueError(
            f"gates must be of shape {(heads,)}, {(*batch.shape, heads)} or {full}; got {given}"
        )
    return batch.flatten_shared(gates, 2)


def flat_inputs(
    inputs: tuple[Array, ...], arguments: Arguments, batch: BatchAxes, scores: tuple[int, int, int]
) -> FlatInputs:
    """Flatten a call's arrays. `token_mask` joins the mask, and `positions` are the queries'.

    `scores` is the shape of one example's attention scores: [heads, queries, keys].
    """
    for name, rest in (("mask", scores), ("bias", scores), ("token_mask", scores[2:])):
        check_broadcasts(name, getattr(arguments, name), (*batch.shape, *rest))

    def given(x: Any, flatten: Callable[[Array, int], Array], rank: int, dtype: Any) -> Any:
        return None if x is None else flatten(jnp.asarray(x, dtype), rank)

    token_mask = given(arguments.token_mask, batch.flatten_shared, 1, bool)
    masks = MasksAndBias(
        all_of(
            given(arguments.mask, batch.flatten_shared, 3, bool),
            None if token_mask is None else token_mask[:, None, None],
        ),
        given(arguments.bias, batch.flatten_shared, 3, None),
        given(arguments.query_seq_lengths, batch.flatten, 0, jnp.int32),
        given(arguments.key_value_seq_lengths, batch.flatten, 0, jnp.int32),
    )
    flat = tuple(batch.flatten(x, 2) for x in inputs)
    heads, (examples, length, _) = arguments.heads, flat[0].shape
    if heads is not None:
        if heads.size not in (1, examples, examples * length):
            raise ValueError(
                f"heads must have one count for each example, {batch.shape}, or for each query, "
                f"{(*batch.shape, length)}; got {heads.shape}"
            )
        heads = heads.reshape(1 if heads.size == 1 else examples, -1).astype(jnp.int32)
    positions = given(arguments.positions, batch.flatten_shared, 1, None)
    return FlatInputs(flat, masks, None if positions is None else (positions, positions), heads)
