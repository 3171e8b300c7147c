"""Attention over projected heads, by the user's `attention_fn` or by `apply_attention`."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import reduce
from types import SimpleNamespace
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from dhaa_jax.algorithm.attention import apply_attention


class Conditions(NamedTuple):
    """The optional arrays that say how each query attends to each key.

    They are named as in `jax.nn.dot_product_attention`. `dropout_mask` is true at the weights that
    `apply_attention` keeps; an `attention_fn` makes its own.
    """

    mask: Bool[Array, "#B #H #T S"] | None = None
    bias: Float[Array, "#B #H #T S"] | None = None
    query_seq_lengths: Int[Array, "B"] | None = None
    key_value_seq_lengths: Int[Array, "B"] | None = None
    dropout_mask: Bool[Array, "#B #H T S"] | None = None


def all_of(*masks: Array | None) -> Array | None:
    """Return the conjunction of the masks that are given, or None if none is."""
    given = [mask for mask in masks if mask is not None]
    return reduce(jnp.logical_and, given) if given else None


def length_mask(lengths: Int[Array, "B"] | None, size: int) -> Bool[Array, "B 1 1 S"] | None:
    """Return a mask that is true at the first `lengths` of `size` positions."""
    return None if lengths is None else (jnp.arange(size)[None] < lengths[:, None])[:, None, None]


def causal_mask(queries: int, keys: int, offset: Array | int = 0) -> Bool[Array, "1 1 T S"]:
    """Return a mask under which query t sees the keys up to t + offset."""
    return (jnp.arange(keys)[None] <= jnp.arange(queries)[:, None] + offset)[None, None]


@dataclass(frozen=True)
class Kernel:
    """How one call of the layer attends.

    Attributes:
        attention_fn: the user's function, or None for `apply_attention`.
        is_causal: whether a query sees no later key, whatever the masks say.
        options: the keywords that Flax's layer passes to its `attention_fn`, but for the mask.
    """

    attention_fn: Callable[..., Array] | None
    is_causal: bool
    options: Mapping[str, Any]

    def __call__(
        self,
        query: Array,
        key: Array,
        value: Array,
        conditions: Conditions,
        dropout_rng: Array | None,
        on_weights: Callable[[Array], None] | None = None,
    ) -> Float[Array, "B T H E"]:
        """Attend with every head that is given, and show `on_weights` the attention weights."""
        if self.attention_fn is not None:
            keywords = self._keywords(query, key, conditions, dropout_rng, on_weights)
            return self.attention_fn(query, key, value, **keywords)

        def dropout(weights: Array) -> Array:
            if on_weights:
                on_weights(weights)
            if conditions.dropout_mask is None:
                return weights
            scale = 1 / max(1 - self.options["dropout_rate"], 1e-9)
            return jnp.where(conditions.dropout_mask, weights * scale, 0)

        mask = self._mask(query, key, conditions, supported=set())
        options = {"bias": conditions.bias, "precision": self.options["precision"]}
        return apply_attention(query, key, value, query.shape[2], mask, dropout=dropout, **options)

    def _mask(
        self, query: Array, key: Array, conditions: Conditions, supported: set[str]
    ) -> Array | None:
        """Return the mask, narrowed by whatever the kernel has no argument for."""
        masks, keys = [conditions.mask], key.shape[1]
        if "key_value_seq_lengths" not in supported:
            masks.append(length_mask(conditions.key_value_seq_lengths, keys))
        if self.is_causal and "is_causal" not in supported:
            masks.append(causal_mask(query.shape[1], keys))
        return all_of(*masks)

    def _keywords(
        self,
        query: Array,
        key: Array,
        conditions: Conditions,
        dropout_rng: Array | None,
        on_weights: Callable[[Array], None] | None,
    ) -> dict[str, Any]:
        """Return the keywords that `attention_fn` takes. Refuse to drop one that matters."""
        assert self.attention_fn is not None
        parameters = inspect.signature(self.attention_fn).parameters
        named = set(parameters)
        takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        keywords = {**self.options, "dropout_rng": dropout_rng}
        keywords["mask"] = self._mask(query, key, conditions, named)
        if self.is_causal or "is_causal" in named:
            keywords["is_causal"] = self.is_causal
        if conditions.bias is not None:
            keywords["bias"] = conditions.bias
        for name in named & {"query_seq_lengths", "key_value_seq_lengths"}:
            # The layer zeroes the output of an empty example, which a fused kernel may not accept.
            lengths = getattr(conditions, name)
            keywords[name] = None if lengths is None else jnp.maximum(lengths, 1)
        if on_weights:  # Flax's functions sow the weights in the module that they are given.
            keywords["module"] = SimpleNamespace(sow=lambda _, __, weights: on_weights(weights))
        if takes_any:
            return keywords
        for name in ("mask", "bias", "dropout_rng"):
            if keywords.get(name) is not None and name not in named:
                raise TypeError(f"this call needs an attention_fn with the argument `{name}`")
        return {name: value for name, value in keywords.items() if name in named}
