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


class MasksAndBias(NamedTuple):
    """The optional arrays that say how each query attends to each key.

    They are named as in `jax.nn.dot_product_attention`. `dropout_mask` is true at the weights that
    `apply_attention` keeps; an `attention_fn` makes its own.
    """

    mask: Bool[Array, "#B #H #T S"] | None = None
    bias: Float[Array, "#B #H #T S"] | None = None
    query_seq_lengths: Int[Array, "B"] | None = None
    key_value_seq_lengths: Int[Array, "B"] | None = None
    dropout_mask: Bool[Array, "#B #H T S"] | None = None

    @property
    def hide_nothing(self) -> bool:
        """Whether there is no mask, bias or length."""
        return all(x is None for x in self._replace(dropout_mask=None))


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
        given: MasksAndBias,
        dropout_rng: Array | None,
        weights_hook: Callable[[Array], None] | None = None,
    ) -> Float[Array, "B T H E"]:
        """Attend with every head that is given, and show `weights_hook` the attention weights."""
        if self.attention_fn is not None:
            keywords = self._keywords(query, key, given, dropout_rng, weights_hook)
            attended = self.attention_fn(query, key, value, **keywords)
            if attended.shape[:3] != query.shape[:3]:
                raise ValueError("attention_fn changed the number of examples, queries or heads")
            return attended

        def dropout(weights: Array) -> Array:
            if weights_hook:
                weights_hook(weights)
            if given.dropout_mask is None:
                return weights
            scale = 1 / max(1 - self.options["dropout_rate"], 1e-9)
            return jnp.where(given.dropout_mask, weights * scale, 0)

        mask = self._mask(query, key, given, supported=set())
        options = {"bias": given.bias, "precision": self.options["precision"]}
        return apply_attention(query, key, value, query.shape[2], mask, dropout=dropout, **options)

    def _mask(
        self, query: Array, key: Array, given: MasksAndBias, supported: set[str]
    ) -> Array | None:
        """Return the mask, narrowed by whatever the kernel has no argument for."""
        masks, keys = [given.mask], key.shape[1]
        if "key_value_seq_lengths" not in supported:
            masks.append(length_mask(given.key_value_seq_lengths, keys))
        if self.is_causal and "is_causal" not in supported:
            masks.append(causal_mask(query.shape[1], keys))
        return all_of(*masks)

    def _keywords(
        self,
        query: Array,
        key: Array,
        given: MasksAndBias,
        dropout_rng: Array | None,
        weights_hook: Callable[[Array], None] | None,
    ) -> dict[str, Any]:
        """Return the keywords that `attention_fn` takes. Refuse to drop one that matters."""
        assert self.attention_fn is not None
        parameters = inspect.signature(self.attention_fn).parameters
        named = set(parameters)
        takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        keywords = {**self.options, "dropout_rng": dropout_rng}

        def dense(x: Array | None) -> Array | None:
            """cuDNN takes no mask or bias that is to be broadcast over the queries or the keys."""
            lengths = query.shape[1], key.shape[1]
            return None if x is None else jnp.broadcast_to(x, (*x.shape[:2], *lengths))

        keywords["mask"] = dense(self._mask(query, key, given, named))
        if self.is_causal or "is_causal" in named:
            keywords["is_causal"] = self.is_causal
        if given.bias is not None:
            keywords["bias"] = dense(given.bias)
        for name in named & {"query_seq_lengths", "key_value_seq_lengths"}:
            # The layer zeroes the output of an empty example, which a fused kernel may not accept.
            lengths = getattr(given, name)
            keywords[name] = None if lengths is None else jnp.maximum(lengths, 1)
        if weights_hook:  # Flax's functions sow the weights in the module that they are given.
            keywords["module"] = SimpleNamespace(sow=lambda _, __, weights: weights_hook(weights))
        if takes_any:
            return keywords
        for name in ("mask", "bias", "dropout_rng"):
            if keywords.get(name) is not None and name not in named:
                raise TypeError(f"this call needs an attention_fn with the argument `{name}`")
        return {name: value for name, value in keywords.items() if name in named}
