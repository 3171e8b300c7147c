"""The decoder one token at a time, with a key/value cache and fused projections.

This is the tuned twin of `Transformer.__call__`: it reads the same weights, and the tests hold
its logits to that module's.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from dhaa_jax.config import ModelConfig
from dhaa_jax.core.attention import MASKED, Heads, computed_heads, silence_heads
from dhaa_jax.core.embedding import embed
from dhaa_jax.core.projections import affine
from dhaa_jax.core.search import Scorer, Tick
from dhaa_jax.core.transformer import Params, normalise

KeysValues = list[tuple[Float[Array, "B H S E"], Float[Array, "B H S E"]]]
"""One pair for each decoder layer."""


class Sources(NamedTuple):
    """Encoded rows of packed sentences, and the row and span of each sentence."""

    memory: KeysValues
    rows: Int[Array, "N"]
    starts: Int[Array, "N"]
    lengths: Int[Array, "N"]


def _fuse(block: Params, names: tuple[str, ...], used: int) -> tuple[Array, Array]:
    """One kernel and bias for the first `used` heads of several projections."""
    kernel = jnp.stack([block[name]["kernel"][:, :used] for name in names], 1)
    bias = jnp.stack([block[name]["bias"][:used] for name in names])
    return kernel.reshape(len(kernel), -1), bias.reshape(-1)


def _split(x: Float[Array, "B T _"], used: int, head_width: int) -> Float[Array, "_ B H T E"]:
    return x.reshape(*x.shape[:2], -1, used, head_width).transpose(2, 0, 3, 1, 4)


def project_memory(
    params: Params, config: ModelConfig, encoded: Float[Array, "B S D"], heads: Heads
) -> KeysValues:
    """The cross-attention keys and values, which are the same at every step."""
    used = computed_heads(heads, config.heads)
    memory = []
    for i in range(config.decoder_layers):
        weights = _fuse(params["decoder"][f"cross_{i}"], ("key", "value"), used)
        key, value = _split(affine(encoded, *weights), used, config.head_width)
        memory.append((key, value))
    return memory


def empty_keys_values(config: ModelConfig, heads: Heads, rows: int, length: int) -> KeysValues:
    """Room for `length` positions in each of `rows` rows."""
    shape = rows, computed_heads(heads, config.heads), length, config.head_width
    return [
        (jnp.zeros(shape, config.dtype), jnp.zeros(shape, config.dtype))
        for _ in range(config.decoder_layers)
    ]


def _attend(
    query: Float[Array, "B H K E"], key: Array, value: Array, mask: Bool[Array, "B #K S"]
) -> Float[Array, "B K H E"]:
    query = query * (1 / math.sqrt(query.shape[-1]))
    scores = jnp.einsum("bhke,bhse->bhks", query, key, preferred_element_type=jnp.float32)
    weights = jax.nn.softmax(jnp.where(mask[:, None], scores, MASKED)).astype(value.dtype)
    return jnp.einsum("bhks,bhse->bhke", weights, value).swapaxes(1, 2)


def make_scorer(params: Params, config: ModelConfig, sources: Sources, heads: Heads) -> Scorer:
    """The step function for `search`. Its cache holds T * K positions in each slot.

    `heads` is one count for all sentences, as an int or, for the masked form, a scalar array.
    """
    used = computed_heads(heads, config.heads)
    decoder = params["decoder"]

    def weights(name: str, inputs: tuple[str, ...]) -> Params:
        block = decoder[name]
        kernel = block["out"]["kernel"][:used].reshape(-1, config.width)
        return {"in": _fuse(block, inputs, used), "out": (kernel, block["out"]["bias"])}

    # Built here, outside the search loop, so that slicing and casting happen once.
    blocks = {}
    for i in range(config.decoder_layers):
        up, down = (decoder[f"feed_{i}"][name] for name in ("up", "down"))
        blocks[f"self_{i}"] = weights(f"self_{i}", ("query", "key", "value"))
        blocks[f"cross_{i}"] = weights(f"cross_{i}", ("query",))
        blocks[f"feed_{i}"] = {
            "in": (up["kernel"], up["bias"]),
            "out": (down["kernel"], down["bias"]),
        }
    blocks, output = jax.tree.map(lambda w: w.astype(config.dtype), (blocks, params["embedding"].T))

    def enter(name: str, x: Array) -> Array:
        return affine(normalise(x, decoder[name]["norm"]["scale"]), *blocks[name]["in"])

    def leave(name: str, attended: Array) -> Array:
        attended = silence_heads(attended, heads)
        return affine(attended.reshape(*attended.shape[:2], -1), *blocks[name]["out"])

    def scorer(cache: KeysValues, tick: Tick) -> tuple[Float[Array, "B K V"], KeysValues]:
        slots, beam, steps = tick.lineage.shape
        past = (tick.lineage[..., None] == jnp.arange(beam)[None, None, None]).reshape(
            slots, beam, -1
        )
        row, start, length = (x[tick.sentence] for x in sources[1:])
        place = jnp.arange(sources.memory[0][0].shape[2])[None] - start[:, None]
        own_source = ((place >= 0) & (place < length[:, None]))[:, None]
        x = embed(params["embedding"], tick.tokens, tick.position[:, None], steps)
        x = x.astype(config.dtype)
        cache = list(cache)
        for i, memory in enumerate(sources.memory):
            query, *new = _split(enter(f"self_{i}", x), used, config.head_width)
            key, value = (
                lax.dynamic_update_slice_in_dim(old, entry, tick.index * beam, 2)
                for old, entry in zip(cache[i], new, strict=True)
            )
            cache[i] = key, value
            x += leave(f"self_{i}", _attend(query, key, value, past))
            (query,) = _split(enter(f"cross_{i}", x), used, config.head_width)
            key, value = (side.at[row].get(mode="clip") for side in memory)
            x += leave(f"cross_{i}", _attend(query, key, value, own_source))
            x += affine(jax.nn.relu(enter(f"feed_{i}", x)), *blocks[f"feed_{i}"]["out"])
        states = normalise(x, decoder["norm"]["scale"]).reshape(slots * beam, -1)
        logits = jnp.matmul(states, output, preferred_element_type=jnp.float32)
        return logits.reshape(slots, beam, -1), cache

    return scorer
