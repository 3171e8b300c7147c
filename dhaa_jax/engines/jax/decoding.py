"""The decoder one token at a time, with a key/value cache and fused projections.

This is a faster form of `Transformer.__call__`: it reads the same weights, and the tests hold
its logits to that module's.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from dhaa_jax.algorithm.attention import MASKED, Heads, mask_heads
from dhaa_jax.algorithm.multi_head import affine
from dhaa_jax.engines.jax.search import DecodeStep, Scorer
from dhaa_jax.engines.protocol import alignment_layer
from dhaa_jax.model.spec import Block, ModelSpec
from dhaa_jax.model.weights import Linear, Weights, fuse_linears, truncate_to_heads
from dhaa_jax.network.blocks import ACTIVATIONS, embed, mask_units, normalise


class KeyValue(NamedTuple):
    """One attention block's cache."""

    key: Float[Array, "B H S E"]
    value: Float[Array, "B H S E"]


class DecoderLayer(NamedTuple):
    """A `Layer` in which the projections of one input are fused."""

    self_norm: np.ndarray
    query_key_value: Linear
    self_out: Linear
    cross_norm: np.ndarray
    cross_query: Linear
    cross_key_value: Linear
    cross_out: Linear
    feed_norm: np.ndarray
    up: Linear
    down: Linear
    relative: np.ndarray | None


class DecoderWeights(NamedTuple):
    """The decoder at one head count. `output` is [width, vocabulary]."""

    layers: list[DecoderLayer]
    norm: np.ndarray | None
    output: np.ndarray
    output_bias: np.ndarray | None


class Sources(NamedTuple):
    """Encoded rows of packed sentences, and the row and span of each sentence."""

    memory: list[KeyValue]
    rows: Int[Array, "N"]
    starts: Int[Array, "N"]
    lengths: Int[Array, "N"]


def decoder_weights(spec: ModelSpec, weights: Weights, used: int) -> DecoderWeights:
    """Slice the decoder's weights to `used` heads, and fuse and cast them once for all calls."""

    def cast(arrays: Any) -> Any:
        return jax.tree.map(lambda w: np.ascontiguousarray(w, jnp.dtype(spec.dtype)), arrays)

    layers = []
    for self_, cross, feed in truncate_to_heads(weights.decoder, spec, used).layers:
        assert cross
        layers.append(
            DecoderLayer(
                self_norm=self_.norm,
                query_key_value=cast(fuse_linears(self_.query, self_.key, self_.value)),
                self_out=cast(self_.out),
                cross_norm=cross.norm,
                cross_query=cast(cross.query),
                cross_key_value=cast(fuse_linears(cross.key, cross.value)),
                cross_out=cast(cross.out),
                feed_norm=feed.norm,
                up=cast(fuse_linears(feed.up, feed.gate) if feed.gate else feed.up),
                down=cast(feed.down),
                relative=self_.relative,
            )
        )
    return DecoderWeights(layers, weights.decoder.norm, cast(weights.table.T), weights.output_bias)


def _split(x: Float[Array, "B T _"], parts: int, head_width: int) -> Float[Array, "_ B H T E"]:
    return x.reshape(*x.shape[:2], parts, -1, head_width).transpose(2, 0, 3, 1, 4)


def _apply(linear: Any, x: Array) -> Array:
    return affine(x, linear.kernel, linear.bias)


def project_memory(
    spec: ModelSpec, weights: DecoderWeights, encoded: Float[Array, "B S D"]
) -> list[KeyValue]:
    """Each layer's cross-attention keys and values, which are the same at every step."""
    projected = (_apply(layer.cross_key_value, encoded) for layer in weights.layers)
    return [KeyValue(*_split(x, 2, spec.head_width)) for x in projected]


def empty_cache(
    spec: ModelSpec, heads: int, rows: int, places: int, kind: str = "cross"
) -> list[KeyValue]:
    """Zeroed keys and values for each layer's attention of one kind: `rows` rows of `places`."""
    used = (spec.block_width(Block("decoder", kind, i), heads) for i in range(spec.decoder_layers))
    shapes = ((rows, count, places, spec.head_width) for count in used)
    return [KeyValue(jnp.zeros(s, spec.dtype), jnp.zeros(s, spec.dtype)) for s in shapes]


def _attend(
    query: Float[Array, "B H K E"],
    key: Float[Array, "B H J*S E"],
    value: Float[Array, "B H J*S E"],
    entry_index: Int[Array, "B #K S"],
    bias: Float[Array, "S H"] | None = None,
) -> tuple[Float[Array, "B K H E"], Float[Array, "B K H S"]]:
    """Attend at each place to the one of its J entries that `entry_index` names, or to none.

    The attention weights come second in the result.
    """
    places, width = entry_index.shape[-1], query.shape[-1]
    entries = key.shape[2] // places
    query = query * (1 / math.sqrt(width))
    all_scores = jnp.einsum("bhke,bhse->bhks", query, key, preferred_element_type=jnp.float32)
    selected = [entry_index[:, None] == j for j in range(entries)]
    scores = jnp.full((*query.shape[:3], places), MASKED, jnp.float32)
    for mask, part in zip(selected, jnp.split(all_scores, entries, axis=-1), strict=True):
        scores = jnp.where(mask, part, scores)
    if bias is not None:
        scores += bias.T[None, :, None]
    weights = jnp.exp(scores - scores.max(-1, keepdims=True))
    spread = jnp.concatenate([jnp.where(mask, weights, 0) for mask in selected], -1).astype(
        value.dtype
    )
    out = jnp.einsum("bhks,bhse->bhke", spread, value, preferred_element_type=jnp.float32)
    total = weights.sum(-1, keepdims=True)
    return (out / total).astype(value.dtype).swapaxes(1, 2), (weights / total).swapaxes(1, 2)


def _write(
    ring: Float[Array, "B H K*T E"], entries: Float[Array, "B H K E"], index: Array
) -> Float[Array, "B H K*T E"]:
    """Write a step's entries beam by beam: reshaped for one update, the ring would be copied."""
    beams = entries.shape[2]
    for k in range(beams):
        place = k * ring.shape[2] // beams + index
        ring = lax.dynamic_update_index_in_dim(ring, entries[:, :, k], place, 2)
    return ring


def make_scorer(
    spec: ModelSpec, weights: DecoderWeights, table: Array, sources: Sources, heads: Heads
) -> Scorer:
    """The step function for `search`, whose cache is an `empty_cache` of K * T places.

    `heads` is one count for all sentences: an int, for which `weights` must have been sliced,
    or a scalar array for the masked form.
    """

    def pre_norm(x: Array, norm: Any) -> Array:
        return x if spec.post_norm else normalise(spec, x, norm)

    def post_norm(x: Array, norm: Any) -> Array:
        return normalise(spec, x, norm) if spec.post_norm else x

    def merge_heads(out: Linear, attended: Array, block: Block) -> Array:
        attended = mask_heads(attended, spec.block_width(block, heads))
        return _apply(out, attended.reshape(*attended.shape[:2], -1))

    def feed_forward(layer: DecoderLayer, x: Array, block: Block) -> Array:
        hidden, *gate = jnp.split(_apply(layer.up, x), 1 + spec.gated, -1)
        hidden = ACTIVATIONS[spec.activation](hidden)
        hidden = hidden * gate[0] if gate else hidden
        return _apply(layer.down, mask_units(hidden, spec.block_width(block, heads)))

    def scorer(
        cache: list[KeyValue], step: DecodeStep
    ) -> tuple[Float[Array, "B K V"], Float[Array, "B K S"], list[KeyValue]]:
        slots, beam, steps = step.backpointers.shape
        row, start, length = (x[step.sentence] for x in sources[1:])
        place = jnp.arange(sources.memory[0].key.shape[2])[None] - start[:, None]
        in_source = jnp.where((place >= 0) & (place < length[:, None]), 0, -1)[:, None]
        x = embed(spec, table, step.tokens, step.position[:, None], steps).astype(spec.dtype)
        behind = (step.cursor - jnp.arange(steps)) % steps
        buckets = jnp.asarray(spec.positions.bucket(-np.arange(steps), causal=True))[behind]
        updated = []
        for i, (layer, past) in enumerate(zip(weights.layers, cache, strict=True)):
            projected = _apply(layer.query_key_value, pre_norm(x, layer.self_norm))
            query, key, value = _split(projected, 3, spec.head_width)
            key, value = _write(past.key, key, step.cursor), _write(past.value, value, step.cursor)
            updated.append(KeyValue(key, value))
            bias = None if layer.relative is None else jnp.asarray(layer.relative)[buckets]
            attended, _ = _attend(query, key, value, step.backpointers, bias)
            x = post_norm(
                x + merge_heads(layer.self_out, attended, Block("decoder", "self", i)),
                layer.self_norm,
            )

            projected = _apply(layer.cross_query, pre_norm(x, layer.cross_norm))
            (query,) = _split(projected, 1, spec.head_width)
            key, value = (side.at[row].get(mode="clip") for side in sources.memory[i])
            attended, per_head = _attend(query, key, value, in_source)
            if i == alignment_layer(spec):
                used = spec.block_width(Block("decoder", "cross", i), heads)
                attention = mask_heads(per_head, used).sum(2) / used
            x = post_norm(
                x + merge_heads(layer.cross_out, attended, Block("decoder", "cross", i)),
                layer.cross_norm,
            )

            x += feed_forward(layer, pre_norm(x, layer.feed_norm), Block("decoder", "feed", i))
            x = post_norm(x, layer.feed_norm)
        states = pre_norm(x, weights.norm).reshape(slots * beam, -1)
        logits = jnp.matmul(states, weights.output, preferred_element_type=jnp.float32)
        if weights.output_bias is not None:
            logits += weights.output_bias[None]
        return logits.reshape(slots, beam, -1), attention, updated

    return scorer
