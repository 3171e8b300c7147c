"""The arguments of one call of the layer, checked and brought to one batch axis."""

import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from dhaa_jax.algorithm.attention import broadcasts, check_broadcasts


class Call(NamedTuple):
    """The arguments of a call that are fixed when it is compiled.

    Attributes:
        layer: the Linen or NNX module, for the attributes that both have.
        attention_fn: the user's kernel, or None for our own.
        kernel_options: the keywords that only this kind of Flax module passes to its kernel.
        is_causal: whether a query sees no later key, whatever the masks say.
        calibrate: whether to update the calibration, and to allocate by rank.
        sow_weights: whether to return the attention weights.
        fixed_heads: the argument `heads`, if it is a Python int.
    """

    layer: Any
    attention_fn: Callable[..., Array] | None
    kernel_options: Mapping[str, Any]
    is_causal: bool
    calibrate: bool
    sow_weights: bool
    fixed_heads: int | None = None


class Inputs(NamedTuple):
    """The arrays of a call, as `DynamicHeadAttention.__call__` documents them.

    Only the queries are required. The layer fills in the last two fields itself: `dropout_mask` is
    true at the attention weights that our kernel keeps, and `row_ids` numbers the examples, so
    that each slice of the fast path can give the user's kernel a dropout key of its own.
    """

    queries: Any
    keys: Any = None
    values: Any = None
    mask: Any = None
    token_mask: Any = None
    bias: Any = None
    query_seq_lengths: Any = None
    key_value_seq_lengths: Any = None
    positions: Any = None
    heads: Any = None
    gates: Any = None
    tokens: Any = None
    dropout_mask: Any = None
    row_ids: Any = None

    @property
    def qkv(self) -> tuple[Array, Array, Array]:
        """The queries, keys and values. Missing keys are the queries, and values the keys."""
        keys = self.queries if self.keys is None else self.keys
        return self.queries, keys, keys if self.values is None else self.values

    @property
    def is_unmasked(self) -> bool:
        """Whether flat inputs have no mask, bias or length."""
        limits = self.mask, self.bias, self.query_seq_lengths, self.key_value_seq_lengths
        return all(x is None for x in limits)


def with_bound_arguments(call: Call, inputs: Inputs) -> tuple[Call, Inputs]:
    """Take over the arguments that `functools.partial` or a default binds in `attention_fn`.

    The scores must know that a kernel is causal, or a head count would reveal later tokens.
    """
    if call.attention_fn is None:
        return call, inputs
    parameters = inspect.signature(call.attention_fn).parameters.values()
    bound = {p.name: p.default for p in parameters if p.default is not p.empty}
    window = bound.get("local_window_size")
    if bound.get("is_causal") or (isinstance(window, tuple) and window[1] == 0):
        call = call._replace(is_causal=True)
    names = "bias", "query_seq_lengths", "key_value_seq_lengths"
    taken = {name: bound.get(name) for name in names if getattr(inputs, name) is None}
    return call, inputs._replace(**taken)


def flatten(x: Any, batch: tuple[int, ...], rank: int, dtype: Any = None) -> Any:
    """Merge the `batch` axes, which precede the last `rank` axes, into one. None stays None."""
    if x is None:
        return None
    x = jnp.asarray(x, dtype)
    rest = ((1,) * rank + x.shape)[x.ndim :]
    return jnp.broadcast_to(x, batch + rest).reshape(math.prod(batch), *rest)


def _flatten_shared(x: Any, batch: tuple[int, ...], rank: int, dtype: Any = None) -> Any:
    """Flatten as `flatten` does, but keep a single row if all examples share it."""
    if x is None:
        return None
    x = jnp.asarray(x, dtype)
    is_shared = math.prod(x.shape[:-rank]) == 1
    return flatten(x, x.shape[:-rank] if is_shared else batch, rank)


def _flat_heads(heads: Any, batch: tuple[int, ...], queries: int) -> Array:
    """Return the caller's head counts as [examples or 1, queries or 1]."""
    examples = math.prod(batch)
    if heads.size not in (1, examples, examples * queries):
        raise ValueError(
            f"heads must have one count for each example, {batch}, or for each query, "
            f"{(*batch, queries)}; got {heads.shape}"
        )
    return heads.reshape(1 if heads.size == 1 else examples, -1).astype(jnp.int32)


def _flat_gates(gates: Array, batch: tuple[int, ...], queries: int, heads: int) -> Array:
    """Return the caller's gates as [examples or 1, queries or 1, heads]."""
    given, full = gates.shape, (*batch, queries, heads)
    if gates.ndim in (1, len(batch) + 1):  # These have no axis of queries.
        gates = gates.reshape((1,) * (len(batch) + 1 - gates.ndim) + given[:-1] + (1, given[-1]))
    if gates.ndim != len(full) or not broadcasts(gates.shape, full) or given[-1] != heads:
        raise ValueError(
            f"gates must be of shape {(heads,)}, {(*batch, heads)} or {full}; got {given}"
        )
    return _flatten_shared(gates, batch, 2)


def flat_inputs(inputs: Inputs, heads: int, key_count: int) -> Inputs:
    """Give each array one batch axis, and merge `token_mask` into `mask`."""
    batch, queries = inputs.queries.shape[:-2], inputs.queries.shape[-2]
    check_broadcasts("mask", inputs.mask, (*batch, heads, queries, key_count))
    check_broadcasts("bias", inputs.bias, (*batch, heads, queries, key_count))
    check_broadcasts("token_mask", inputs.token_mask, (*batch, key_count))
    mask, counts, gates = _flatten_shared(inputs.mask, batch, 3, bool), inputs.heads, inputs.gates
    if inputs.token_mask is not None:
        real = _flatten_shared(inputs.token_mask, batch, 1, bool)[:, None, None]
        mask = real if mask is None else mask & real
    return Inputs(
        queries=flatten(inputs.queries, batch, 2),
        keys=flatten(inputs.keys, batch, 2),
        values=flatten(inputs.values, batch, 2),
        mask=mask,
        bias=_flatten_shared(inputs.bias, batch, 3),
        query_seq_lengths=flatten(inputs.query_seq_lengths, batch, 0, jnp.int32),
        key_value_seq_lengths=flatten(inputs.key_value_seq_lengths, batch, 0, jnp.int32),
        positions=_flatten_shared(inputs.positions, batch, 1),
        heads=None if counts is None else _flat_heads(counts, batch, queries),
        gates=None if gates is None else _flat_gates(jnp.asarray(gates), batch, queries, heads),
        tokens=flatten(inputs.tokens, batch, 1),
    )
