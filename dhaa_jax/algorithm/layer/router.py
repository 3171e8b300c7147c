"""The router of `routing.py` as a policy of the layer. Each routed head has a score of its own."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from dhaa_jax.algorithm.budget import shared_head_count
from dhaa_jax.algorithm.layer.calibration import Calibration, Scores
from dhaa_jax.algorithm.layer.policy import Allocation, LayerPolicy, PolicyInputs
from dhaa_jax.algorithm.routing import Choice, balance_loss, router_scores


class RouterPolicy(LayerPolicy):
    """Chooses the heads whose scores fall in the higher of two tiers, and weighs them."""

    def __init__(self, layer: Any) -> None:
        shared = shared_head_count(layer.num_heads, layer.shared_heads, layer.budget)
        self.layer, self.tiers = layer, (shared, layer.num_heads)

    def kernel_shapes(self, features: int) -> dict[str, tuple[int, int]]:
        return {"router": (features, self.tiers[1] - self.tiers[0])}

    def empty_cache(self, keys: Array) -> dict[str, Array]:
        return {}

    def score(self, inputs: PolicyInputs) -> Scores:
        scores = lax.stop_gradient(router_scores(inputs.queries, inputs.params["router"]["kernel"]))
        real = jnp.broadcast_to(inputs.visible.real[:, :, None], scores.shape).astype(scores.dtype)
        values, weights = (x.swapaxes(1, 2).reshape(-1, x.shape[1]) for x in (scores, real))
        return Scores(values, None, weights, jnp.zeros_like(values[:, :1], bool))

    def allocation(
        self, inputs: PolicyInputs, tiers: Array, calibration: Calibration
    ) -> Allocation:
        (shared, total), visible = self.tiers, inputs.visible
        scores = router_scores(inputs.queries, inputs.params["router"]["kernel"])
        chosen = (tiers == total).reshape(scores.swapaxes(1, 2).shape).swapaxes(1, 2)
        # Until there are quantiles, a query takes as many of its best heads as the budget allows.
        mine, other = scores[:, :, :, None], scores[:, :, None, :]
        earlier = jnp.tri(total - shared, k=-1, dtype=bool)[None, None]
        rank = ((other > mine) | ((other == mine) & earlier)).sum(3)
        affordable = rank < math.floor(self.layer.budget * total + 1e-9) - shared
        choice = Choice(scores, jnp.where(calibration.is_measured, chosen, affordable))
        real = jnp.broadcast_to(visible.real, scores.shape[:2])
        loss = balance_loss(choice, real) / jnp.maximum(real.sum(), 1)
        return Allocation(shared + choice.chosen.sum(2), choice.gates(total), loss)
