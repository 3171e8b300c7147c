"""The layer's policies: the paper's score, a user's function, and the learned router."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from dhaa_jax.algorithm import policies
from dhaa_jax.algorithm.budget import check_tiers, default_tiers, shared_head_count
from dhaa_jax.algorithm.layer.cache import Cache, update_cache
from dhaa_jax.algorithm.layer.calibration import Calibration, Scores
from dhaa_jax.algorithm.layer.inputs import Inputs
from dhaa_jax.algorithm.layer.masks import Visibility, causal_mask
from dhaa_jax.algorithm.layer.variance import (
    RunningSums,
    causal_variance,
    empty_sums,
    masked_variance,
)
from dhaa_jax.algorithm.routing import Choice, balance_loss, router_scores

# A user's function scores so many queries at once that its inputs hold about this many numbers.
_NUMBERS_AT_ONCE = 2**22


class Allocation(NamedTuple):
    """Each query's number of heads. A router also weighs the heads, and adds to the loss."""

    query_heads: Int[Array, "B #T"] | None = None
    gates: Float[Array, "B T H"] | None = None
    balance_loss: Float[Array, ""] | None = None


def _weighted(visible: Visibility, values: Array, lengths: Array | None = None) -> Scores:
    """Weigh each example's scores, so that together they count as much as its real keys."""
    seen = visible.keys.any(1, keepdims=True)
    tokens, real = seen.sum(2), visible.real
    if values.shape[1] == 1:
        real, is_uniform = real.any(1, keepdims=True), jnp.ones_like(tokens, bool)
    else:
        all_see_alike = ((visible.keys == seen).all(2) | ~real).all(1, keepdims=True)
        # A causal mask over one token looks uniform, which would reveal that no token follows.
        is_uniform = all_see_alike & (tokens > 1) & (not visible.is_causal)
        real = jnp.broadcast_to(real, values.shape)
    weights = real * (tokens / jnp.maximum(real.sum(1, keepdims=True), 1))
    return Scores(values, lengths, weights, is_uniform)


class ComplexityPolicy:
    """The paper's score. The other policies override the methods that differ."""

    def __init__(self, layer: Any) -> None:
        self.layer, self.tiers = layer, tuple(layer.tiers or default_tiers(layer.num_heads))
        check_tiers(self.tiers)
        if self.tiers[-1] != layer.num_heads:
            raise ValueError(f"tiers must end at num_heads ({layer.num_heads}), got {self.tiers}")

    def empty_cache(self, keys: Float[Array, "*B S D"]) -> dict[str, Array]:
        """Return what the policy adds to Flax's cache: running sums, or else the inputs."""
        if self.layer.cache_inputs:
            return {"cached_input": jnp.zeros_like(keys)}
        return empty_sums(keys)._asdict()

    def score(self, inputs: Inputs, visible: Visibility, params: Any) -> Scores:
        """Score each query over the keys that it sees, or each example if all see the same."""
        x = inputs.keys
        if visible.is_causal:
            variance, length, _ = causal_variance(x, visible.keys[:, 0], empty_sums(x))
        else:
            variance, length = masked_variance(x, visible.keys)
        return _weighted(visible, variance, length)

    def score_step(
        self, inputs: Inputs, visible: Visibility, params: Any, cache: Cache
    ) -> tuple[Scores, Cache, Array | None]:
        """Score new tokens in decoding. Also return the next cache, and `cache_matches_mask`."""
        if "token_count" in cache:
            before = RunningSums(*(cache[name] for name in RunningSums._fields))
            index, steps = cache["cache_index"], inputs.keys.shape[1]
            real = lax.dynamic_slice_in_dim(visible.keys, index, steps, 2).diagonal(0, 1, 2)
            variance, length, after = causal_variance(inputs.keys, real, before)
            cache_matches_mask = (length == visible.keys.sum(2)) | ~visible.queries
            cache = {**cache, **after._asdict()}
            return _weighted(visible, variance, length), cache, cache_matches_mask
        if "cached_input" in cache:
            cache = update_cache(cache, cached_input=inputs.keys)
            inputs = inputs._replace(keys=cache["cached_input"])
        if "cached_token" in cache and inputs.tokens is not None:
            cache = update_cache(cache, cached_token=inputs.tokens)
            inputs = inputs._replace(tokens=cache["cached_token"])
        return self.score(inputs, visible, params), cache, None


class FunctionPolicy(ComplexityPolicy):
    """A function of the form that `dhaa_jax.algorithm.policies` describes.

    The keys that a query does not see are zeroed, so even a function that ignores its mask learns
    nothing of later tokens.
    """

    def __init__(self, layer: Any, function: policies.Policy) -> None:
        super().__init__(layer)
        self.function = function

    def empty_cache(self, keys: Array) -> dict[str, Array]:
        tokens = jnp.zeros_like(keys[..., 0], jnp.int32)
        return {"cached_input": jnp.zeros_like(keys), "cached_token": tokens}

    def score(self, inputs: Inputs, visible: Visibility, params: Any) -> Scores:
        x, tokens = inputs.keys, inputs.tokens
        (batch, keys, _), dtype = x.shape, jnp.promote_types(x.dtype, jnp.float32)

        def score_query(query: Array | int) -> Array:
            if visible.is_causal:
                mask = visible.keys[:, 0] & causal_mask(1, keys, query)[0, 0]
            else:
                mask = visible.keys[:, query]
            ids = None if tokens is None else jnp.where(mask, tokens, 0)
            scores = self.function(ids, jnp.where(mask[:, :, None], x.astype(dtype), 0), mask)
            if (shape := jnp.shape(scores)) != (batch,):
                raise ValueError(f"a policy must give one score a row, {(batch,)}; got {shape}")
            return jnp.asarray(scores, dtype)

        queries = keys if visible.is_causal else visible.keys.shape[1]
        if queries == 1:
            return _weighted(visible, score_query(0)[:, None])
        at_once = None
        if not jax.export.is_symbolic_dim(x.size):
            at_once = min(queries, max(1, _NUMBERS_AT_ONCE // max(1, x.size)))
        return _weighted(visible, lax.map(score_query, jnp.arange(queries), batch_size=at_once).T)


class RouterPolicy(ComplexityPolicy):
    """The router of `dhaa_jax.algorithm.routing`.

    Each routed head of each example is scored as if it were an example of its own. There are two
    tiers, and a query uses the heads whose scores fall in the higher one.
    """

    def __init__(self, layer: Any) -> None:
        shared = shared_head_count(layer.num_heads, layer.shared_heads, layer.budget)
        self.layer, self.tiers = layer, (shared, layer.num_heads)
        self.routed_heads = layer.num_heads - shared

    def empty_cache(self, keys: Array) -> dict[str, Array]:
        return {}

    def score(self, inputs: Inputs, visible: Visibility, params: Any) -> Scores:
        scores = lax.stop_gradient(router_scores(inputs.queries, params["router"]["kernel"]))
        real = jnp.broadcast_to(visible.real[:, :, None], scores.shape).astype(scores.dtype)
        values, weights = (x.swapaxes(1, 2).reshape(-1, x.shape[1]) for x in (scores, real))
        return Scores(values, None, weights, jnp.zeros_like(values[:, :1], bool))

    def route(
        self, queries: Array, real: Array, params: Any, tiers: Array, calibration: Calibration
    ) -> Allocation:
        """Choose and weigh each query's heads, given the tier of each score."""
        shared, total = self.tiers
        scores = router_scores(queries, params["router"]["kernel"])
        chosen = (tiers == total).reshape(scores.swapaxes(1, 2).shape).swapaxes(1, 2)
        # Until there are quantiles, a query takes as many of its best heads as the budget allows.
        mine, other = scores[:, :, :, None], scores[:, :, None, :]
        earlier = jnp.tri(self.routed_heads, k=-1, dtype=bool)[None, None]
        rank = ((other > mine) | ((other == mine) & earlier)).sum(3)
        affordable = rank < math.floor(self.layer.budget * total + 1e-9) - shared
        choice = Choice(scores, jnp.where(calibration.is_measured, chosen, affordable))
        real = jnp.broadcast_to(real, scores.shape[:2])
        loss = balance_loss(choice, real) / jnp.maximum(real.sum(), 1)
        return Allocation(shared + choice.chosen.sum(2), choice.gates(total), loss)


def policy_of(layer: Any) -> ComplexityPolicy:
    """Return the policy that a Linen or NNX layer's attributes describe."""
    match layer.policy:
        case "dhaa":
            return ComplexityPolicy(layer)
        case "novelty":
            return FunctionPolicy(layer, policies.novelty)
        case "routed":
            return RouterPolicy(layer)
        case function if callable(function):
            return FunctionPolicy(layer, function)
        case name if policies.is_user_policy(name):
            return FunctionPolicy(layer, policies.import_policy(name))
    choices = "dhaa, novelty, routed, a function, or MODULE:FUNCTION"
    raise ValueError(f"policy must be {choices}; got {layer.policy!r}")
