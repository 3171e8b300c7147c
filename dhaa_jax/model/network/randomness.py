"""Randomness with no state: dropout is a hash of a row's seed, a name and a position."""

import zlib
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, UInt32

_STRIDE = np.uint32(0x9E3779B9)


def mix(x: Array) -> Array:
    """Hash each unsigned integer, with MurmurHash3's finaliser."""
    x = (x ^ (x >> 16)) * jnp.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * jnp.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


def random_bits(seeds: UInt32[Array, "*B"], site: str, count: int, first: Any = 0) -> Array:
    """Return `count` random integers for each seed and `site`, from number `first` on."""
    start = mix(seeds ^ jnp.uint32(zlib.crc32(site.encode()))) + jnp.uint32(first) * _STRIDE
    places = jnp.arange(count, dtype=jnp.uint32).reshape(*[1] * seeds.ndim, count)
    return mix(start[..., None] + places * _STRIDE)


def dropout(
    x: Float[Array, "N D"], rate: float, seeds: UInt32[Array, "N"] | None, places: Array, site: str
) -> Float[Array, "N D"]:
    """Zero each element with probability `rate`; without seeds, do nothing.

    A token has its row's seed and its place in the row, so it gets the same mask on any number of
    devices. The hash fuses into the neighbouring arithmetic, where a counter-based generator would
    be a kernel of its own.
    """
    if seeds is None or rate == 0:
        return x
    bits = random_bits(seeds, site, x.shape[1], places * x.shape[1])
    return jnp.where(bits >= jnp.uint32(int(rate * 2**32)), x * (1 / (1 - rate)), 0)
