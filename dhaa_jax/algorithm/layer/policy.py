"""The layer's policies: how each scores the queries, and what it makes of their tiers."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from dhaa_jax.algorithm import policies
from dhaa_jax.algorithm.budget import check_tiers, default_tiers
from dhaa_jax.algorithm.layer.calibration import Calibration, Scores
from dhaa_jax.algorithm.layer.kernel import causal_mask
from dhaa_jax.algorithm.layer.scoring import (
    RunningSums,
    causal_variance,
    empty_sums,
    masked_variance,
)
from dhaa_jax.algorithm.layer.visibility import Visibility

# A function scores so many queries at once that its inputs hold about this many numbers.
_NUMBERS_AT_ONCE = 2**22


class PolicyInputs(NamedTuple):
    """What a policy may read: the layer's inputs, the keys' ids, and the parameters."""

    queries: Float[Array, "B T _"]
    keys: Float[Array, "B S D"]
    tokens: Int[Array, "B S"] | None
    visible: Visibility
    params: Any


class Allocation(NamedTuple):
    """Each query's number of heads. A policy may also weigh the heads, and add to the loss."""

    query_heads: Int[Array, "B #T"] | None = None
    gates: Float[Array, "B T H"] | None = None
    balance_loss: Float[Array, ""] | None = None


class LayerPolicy:
    """The paper's score, and the interface of the other policies."""

    def __init__(self, layer: Any) -> None:
        self.layer, self.tiers = layer, tuple(layer.tiers or default_tiers(layer.num_heads))
        check_tiers(self.tiers)
        if self.tiers[-1] != layer.num_heads:
            raise ValueError(f"tiers must end at num_heads ({layer.num_heads}), got {self.tiers}")

    def kernel_shapes(self, features: int) -> dict[str, tuple[int, int]]:
        """Return the matrices that the policy learns, by name."""
        return {}

    def empty_cache(self, keys: Float[Array, "*B S D"]) -> dict[str, Array]:
        """Return what the policy adds to Flax's cache: running sums, or else the inputs."""
        if self.layer.cache_inputs:
            return {"cached_input": jnp.zeros_like(keys)}
        return empty_sums(keys)._asdict()

    def score(self, inputs: PolicyInputs) -> Scores:
        """Score each query over the keys that it sees, or each example if all see alike."""
        x, visible = inputs.keys, inputs.visible
        if visible.is_causal:
            return visible.weighted(*causal_variance(x, visible.keys[:, 0], empty_sums(x))[:2])
        return visible.weighted(*masked_variance(x, visible.keys))

    def score_step(self, inputs: PolicyInputs, cache: Any) -> tuple[Scores, dict[str, Array], Any]:
        """Score new tokens in decoding. Also return the cache's new arrays, and a check or None.

        The check is false where running sums cover other keys than those that a query sees.
        """
        x, visible, index = inputs.keys, inputs.visible, cache["cache_index"]
        if "token_count" not in cache:
            new = {
                name: lax.dynamic_update_slice_in_dim(
                    cache[name], y.astype(cache[name].dtype), index, 1
                )
                for name, y in (("cached_input", x), ("cached_token", inputs.tokens))
                if name in cache and y is not None
            }
            whole = inputs._replace(keys=new.get("cached_input", x), tokens=new.get("cached_token"))
            return self.score(whole), new, None
        before = RunningSums(*(cache[name] for name in RunningSums._fields))
        real = lax.dynamic_slice_in_dim(visible.keys, index, x.shape[1], 2).diagonal(0, 1, 2)
        variance, length, after = causal_variance(x, real, before)
        matches_mask = (length == visible.keys.sum(2)) | ~visible.queries
        return visible.weighted(variance, length), after._asdict(), matches_mask

    def allocation(
        self, inputs: PolicyInputs, tiers: Array, calibration: Calibration
    ) -> Allocation:
        """Return what follows from the tier of each score."""
        return Allocation(tiers)


class FunctionPolicy(LayerPolicy):
    """A function of `policies.Policy`'s form.

    The keys that a query does not see are zeroed, so even a function that ignores its mask learns
    nothing of later tokens.
    """

    def __init__(self, layer: Any, function: policies.Policy) -> None:
        super().__init__(layer)
        self.function = function

    def empty_cache(self, keys: Array) -> dict[str, Array]:
        tokens = jnp.zeros_like(keys[..., 0], jnp.int32)
        return {"cached_input": jnp.zeros_like(keys), "cached_token": tokens}

    def score(self, inputs: PolicyInputs) -> Scores:
        _, x, tokens, visible, _ = inputs
        (batch, keys, _), dtype = x.shape, jnp.promote_types(x.dtype, jnp.float32)

        def score_query(query: Array | int) -> Array:
            mask: Bool[Array, "B S"] = visible.keys[:, 0 if visible.is_causal else query]
            mask = mask & causal_mask(1, keys, query)[0, 0] if visible.is_causal else mask
            ids = None if tokens is None else jnp.where(mask, tokens, 0)
            scores = self.function(ids, jnp.where(mask[:, :, None], x.astype(dtype), 0), mask)
            if (shape := jnp.shape(scores)) != (batch,):
                raise ValueError(f"a policy must give one score a row, {(batch,)}; got {shape}")
            return jnp.asarray(scores, dtype)

        queries = keys if visible.is_causal else visible.keys.shape[1]
        if queries == 1:
            return visible.weighted(score_query(0)[:, None])
        at_once = None
        if not jax.export.is_symbolic_dim(x.size):
            at_once = min(queries, max(1, _NUMBERS_AT_ONCE // max(1, x.size)))
        return visible.weighted(lax.map(score_query, jnp.arange(queries), batch_size=at_once).T)
