"""Which keys each query sees, with no array of queries by keys unless the caller gave one."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from dhaa_jax.algorithm.layer.calibration import Scores
from dhaa_jax.algorithm.layer.kernel import MasksAndBias, all_of, causal_mask, length_mask

# Models that mask by adding a bias use -10,000 or less.
_HIDING_BIAS = -5000


class Visibility(NamedTuple):
    """The keys that each query sees in at least one head.

    Attributes:
        keys: the keys seen. The queries' axis is of size 1 unless there is a dense mask or bias.
        is_causal: whether later keys are hidden too. If `keys` is dense, it says so instead.
        queries: which queries are within their example's length, and see a key.
        real: those of them that are no padding. In self-attention, no query sees padding.
    """

    keys: Bool[Array, "B #T S"]
    is_causal: bool
    queries: Bool[Array, "B #T"]
    real: Bool[Array, "B #T"]

    def weighted(self, values: Float[Array, "B #T"], lengths: Array | None = None) -> Scores:
        """Weigh each example's scores, so that together they count as its real keys do."""
        seen = self.keys.any(1, keepdims=True)
        tokens, real = seen.sum(2), self.real
        if values.shape[1] == 1:
            real, is_whole = real.any(1, keepdims=True), jnp.ones_like(tokens, bool)
        else:
            sees_all = ((self.keys == seen).all(2) | ~real).all(1, keepdims=True)
            # With one token, a causal mask would look whole, and so betray that none follows.
            is_whole = sees_all & (tokens > 1) & (not self.is_causal)
            real = jnp.broadcast_to(real, values.shape)
        weights = real * (tokens / jnp.maximum(real.sum(1, keepdims=True), 1))
        return Scores(values, lengths, weights, is_whole)


def visibility(
    masks: MasksAndBias, is_causal: bool, shape: tuple[int, int, int], is_self: bool = False
) -> Visibility:
    """Combine the masks, the bias and the lengths, for `shape` of [batch, queries, keys]."""
    batch, queries, keys = shape
    mask = all_of(
        jnp.ones((batch, 1, 1, keys), bool),
        masks.mask,
        None if masks.bias is None else masks.bias > _HIDING_BIAS,
        length_mask(masks.key_value_seq_lengths, keys),
    )
    assert mask is not None
    visible = mask.any(1)
    if is_causal and (visible.shape[1] != 1 or queries != keys):
        visible, is_causal = visible & causal_mask(queries, keys)[0], False
    seeing = visible.any(2)
    if is_causal:
        seeing = seeing & (jnp.arange(queries)[None] >= visible.argmax(2))
    if (real := length_mask(masks.query_seq_lengths, queries)) is not None:
        seeing = seeing & real[:, 0, 0]
    return Visibility(visible, is_causal, seeing, seeing & visible.any(1) if is_self else seeing)
