"""Randomness with no state: dropout is a hash of a row's seed, a name and a position."""

import math
import zlib

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, UInt32


def mix(x: Array) -> Array:
    """Hash each unsigned integer, with MurmurHash3's finaliser."""
    x = (x ^ (x >> 16)) * jnp.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * jnp.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


def random_bits(seeds: UInt32[Array, "*B"], site: str, count: int) -> UInt32[Array, "*B N"]:
    """Return `count` random integers for each seed, which differ from one `site` to another."""
    start = mix(seeds ^ jnp.uint32(zlib.crc32(site.encode())))[..., None]
    places = jnp.arange(count, dtype=jnp.uint32).reshape(*[1] * seeds.ndim, count)
    return mix(start + places * jnp.uint32(0x9E3779B9))


def dropout(
    x: Float[Array, "B ..."], rate: float, seeds: UInt32[Array, "B"] | None, site: str
) -> Float[Array, "B ..."]:
    """Zero each element with probability `rate`; without seeds, do nothing.

    A row gets the same mask on any number of devices. The hash fuses into the neighbouring
    arithmetic, where a counter-based generator would be a kernel of its own.
    """
    if seeds is None or rate == 0:
        return x
    bits = random_bits(seeds, site, math.prod(x.shape[1:])).reshape(x.shape)
    return jnp.where(bits >= jnp.uint32(int(rate * 2**32)), x * (1 / (1 - rate)), 0)
