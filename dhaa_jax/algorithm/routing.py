"""A learned router, after Mixture-of-Head attention (MoH; Jin et al., 2024, arXiv:2410.11842).

Of H heads, the first S are shared: every token uses them. The other R are routed. For a token x,
with scores s = x W, the output is sum_i g_i head_i W_i^O, where

    g_i = 1                  for a shared head
    g_i = 2 sigmoid(s_i)     for a routed head whose score reaches the threshold, and otherwise 0

MoH takes each token's K highest scores. A threshold that all tokens share lets the number vary, and
is set so that its mean meets the budget. MoH's gates are softmaxes, and another softmax weighs the
shared heads against the routed ones. Under a threshold, such gates move most weight to the shared
heads, and learn more slowly.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float


class Choice(NamedTuple):
    """A router's scores for each token's routed heads, and which of those heads were chosen."""

    scores: Float[Array, "B T R"]
    chosen: Bool[Array, "B T R"]

    def gates(self, heads: int) -> Float[Array, "B T H"]:
        """Return the gate of each of all `heads`, with the shared heads first."""
        routed = jnp.where(self.chosen, 2 * jax.nn.sigmoid(self.scores), 0)
        return jnp.pad(routed, ((0, 0), (0, 0), (heads - routed.shape[2], 0)), constant_values=1)


def router_scores(x: Float[Array, "B T D"], kernel: Float[Array, "D R"]) -> Float[Array, "B T R"]:
    """s = x W, in full precision, since a rounding error could change the choice."""
    dtype = jnp.promote_types(x.dtype, jnp.float32)
    return jnp.matmul(x.astype(dtype), kernel.astype(dtype), precision="highest")


def balance_loss(choice: Choice, real: Bool[Array, "B T"]) -> Float[Array, ""]:
    """MoH's sum_i f_i P_i in each row, times the row's real tokens, and summed over the rows.

    f_i is the share of a row's tokens that chose routed head i, and P_i their mean softmax(s)_i.
    Taking them by row makes the loss the same however a batch is split between devices.
    """
    counts = (choice.chosen & real[:, :, None]).sum(1)
    mass = jnp.where(real[:, :, None], jax.nn.softmax(choice.scores), 0).sum(1)
    return ((counts * mass).sum(1) / jnp.maximum(real.sum(1), 1)).sum()
