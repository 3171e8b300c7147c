"""How fast this machine multiplies matrices."""

import time
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dhaa_jax.training import hosts

# Rounded products can be many times as fast, but they are only a part of a step.
_ROUNDING_GAIN = 1.3
_SECONDS = 0.5


class Machine(NamedTuple):
    """FLOPs a second in a large product, over all devices, and the faster kind of factor."""

    flops: float
    products: str


def measure_machine() -> Machine:
    """It takes about a second."""
    size = 768 if jax.default_backend() == "cpu" else 4096
    multiply = jax.jit(lambda x: jnp.matmul(x, x, preferred_element_type=jnp.float32))
    rates = []
    for dtype in (jnp.float32, jnp.bfloat16):
        x = jnp.ones((size, size), dtype)
        seconds: list[float] = []
        while sum(seconds[1:]) < _SECONDS:  # the first compiles
            started = time.perf_counter()
            multiply(x).block_until_ready()
            seconds.append(time.perf_counter() - started)
        rates.append(2 * size**3 / min(seconds) * jax.device_count())
    exact, rounded = hosts.broadcast(np.array(rates)).tolist()
    if rounded > _ROUNDING_GAIN * exact:
        return Machine(_ROUNDING_GAIN * exact, "bfloat16")
    return Machine(exact, "float32")
