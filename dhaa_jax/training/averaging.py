"""The mean of the weights over a run's last steps."""

import jax
from jax import Array

from dhaa_jax.network.transformer import Params


@jax.jit
def running_mean(mean: Params, params: Params, count: Array) -> Params:
    """The mean of `count` sets of weights, from that of all but the last, `params`."""
    return dict(jax.tree.map(lambda old, new: old + (new - old) / count, mean, params))
