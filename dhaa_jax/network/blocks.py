"""The Transformer's blocks, as pure functions of their weights.

Training, teacher forcing and the search all run `run_stack`. The first two give it rows of packed
sentences. The search gives it one token for each hypothesis, and a `Cache`.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from dhaa_jax.algorithm.attention import Heads, apply_attention
from dhaa_jax.algorithm.multi_head import (
    Matmul,
    affine,
    first_outputs,
    matmul,
    multi_head_attention,
)
from dhaa_jax.model.spec import Block, ModelSpec
from dhaa_jax.model.weights import Attention, FeedForward, Recurrence, Stack
from dhaa_jax.network.cache import Cache, attend_to_cache
from dhaa_jax.network.folded import folded_attention
from dhaa_jax.network.randomness import dropout

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": jax.nn.relu,
    "gelu": partial(jax.nn.gelu, approximate=False),
    "gelu_tanh": jax.nn.gelu,
    "swish": jax.nn.swish,
}


class PackedRows(NamedTuple):
    """Sentences end to end in rows. `segments` numbers them from 1, with 0 for padding."""

    tokens: Int[Array, "B T"]
    segments: Int[Array, "B T"]
    positions: Int[Array, "B T"]


TokenPolicy: TypeAlias = Callable[[Block, Any, Array, PackedRows], Array | None]
"""A policy for single tokens. From a block, its weights, its input and the rows, it gives each
token's factor for each head or feed-forward unit, or None to leave the block as it is."""


class Context(NamedTuple):
    """What all the blocks of a stack share in one pass.

    Attributes:
        spec: the architecture.
        rows: the tokens.
        heads: one head count for the batch, or one for each row.
        policy: gives the blocks' gates.
        memory: the encoder's output and its `segments`, for a decoder that has no cache.
        cache: the search's cache.
        seeds: one for each row in training, where they turn dropout on.
        dropout_rate: the share of each block's outputs that training drops.
        matmul: the product of activations and kernels.
    """

    spec: ModelSpec
    rows: PackedRows
    heads: Heads
    policy: TokenPolicy
    memory: tuple[Any, Any] = None, None
    cache: Cache | None = None
    seeds: Array | None = None
    dropout_rate: float = 0.0
    matmul: Matmul = matmul


class BlockOutput(NamedTuple):
    """What a block computed. The compiler drops whatever the caller does not read."""

    output: Float[Array, "B T D"]
    input: Float[Array, "B T D"]
    gates: Float[Array, "B T N"] | None = None
    attention: Float[Array, "B H T S"] | None = None
    past: Any = None  # the block's part of the next cache


Trace: TypeAlias = dict[Block, BlockOutput]


def embed(spec: ModelSpec, table: Any, tokens: Array, positions: Array, limit: int) -> Array:
    """The first layer's input, on which complexity is measured too. Positions are below `limit`."""
    scaled = jnp.asarray(table).at[tokens].get(mode="clip") * math.sqrt(spec.width)
    return scaled + jnp.asarray(spec.position_table(limit)).at[positions].get(mode="clip")


def normalise(spec: ModelSpec, x: Float[Array, "... D"], scale: Any) -> Float[Array, "... D"]:
    """scale * x / sqrt(mean(x^2) + epsilon), in float32. A layer norm also centres and shifts."""
    y, layer = x.astype(jnp.float32), spec.norm.kind == "layer"
    y = y - y.mean(-1, keepdims=True) if layer else y
    y = y * lax.rsqrt(jnp.square(y).mean(-1, keepdims=True) + spec.norm.epsilon)
    y = y * jnp.broadcast_to(scale[0] if layer else scale, y.shape)
    return (y + jnp.broadcast_to(scale[1], y.shape) if layer else y).astype(x.dtype)


def same_sentence(queries: Int[Array, "B T"], keys: Int[Array, "B S"]) -> Bool[Array, "B 1 T S"]:
    """Which pairs of positions belong to one sentence."""
    return queries[:, None, :, None] == keys[:, None, None, :]


def _position_bias(context: Context, block: Block, table: Any) -> Float[Array, "1 H #T S"]:
    """T5's bias for each key's distance, which packing does not change within a sentence."""
    bucket = partial(context.spec.positions.bucket, causal=block.stack == "decoder")
    if cache := context.cache:
        places = np.arange(cache.backpointers.shape[2])
        buckets = jnp.asarray(bucket(-places))[(cache.cursor - places) % len(places)][None]
    else:
        places = np.arange(context.rows.tokens.shape[1])
        buckets = jnp.asarray(bucket(places[None] - places[:, None]))
    # The table is frozen so that it stays equal in all layers, which other runtimes require.
    return lax.stop_gradient(jnp.asarray(table)).T[None, :, buckets]


def attention(context: Context, block: Block, weights: Attention, x: Array) -> BlockOutput:
    """Self-attention, or cross-attention to the encoder's output."""
    spec, cache, segments = context.spec, context.cache, context.rows.segments
    heads, gates = (
        spec.block_width(block, context.heads),
        context.policy(block, weights, x, context.rows),
    )
    bias = None if weights.relative is None else _position_bias(context, block, weights.relative)
    keys, key_segments = (x, segments) if block.kind == "self" else context.memory
    found: dict[str, Any] = {}

    def mask() -> Array:
        causal = (block.stack, block.kind) == ("decoder", "self")
        visible = same_sentence(segments, key_segments)
        return visible & jnp.tri(x.shape[1], dtype=bool)[None, None] if causal else visible

    def attend_to_rows(query: Array, key: Array, value: Array) -> Array:
        record: Any = partial(found.setdefault, "attention")
        return apply_attention(query, key, value, query.shape[2], mask(), dropout=record, bias=bias)

    def attend_in_search(query: Array, key: Array, value: Array) -> Array:
        assert cache
        cached, entries = cache.memory[block.layer], cache.in_source
        if block.kind == "self":
            cached = found["past"] = cache.with_step(block.layer, key, value)
            entries = cache.backpointers
        attended, found["attention"] = attend_to_cache(query, cached, entries, bias)
        return attended

    is_wide = spec.head_width >= spec.width and bias is None and gates is None
    if is_wide and context.seeds is not None:
        return BlockOutput(folded_attention(weights, x, keys, mask(), heads, spec.head_width), x)
    y = multi_head_attention(
        (weights.query, weights.key, weights.value, weights.out),
        (x, keys, keys),
        heads,
        attend_in_search if cache else attend_to_rows,
        spec.head_width,
        context.matmul,
        gates,
        fuse=not cache,
    )
    return BlockOutput(y, x, gates, **found)


def recurrence(context: Context, block: Block, weights: Recurrence, x: Array) -> BlockOutput:
    """The Simpler Simple Recurrent Unit of Kim et al. (2019), which uses no heads.

    g_t = sigmoid(forget(x_t));  c_t = g_t c_(t-1) + (1 - g_t) candidate(x_t);  y_t = relu(c_t)
    """
    candidate, forget = (
        affine(x, linear, context.matmul).astype(jnp.float32)
        for linear in (weights.candidate, weights.forget)
    )
    kept = jax.nn.sigmoid(forget)

    def compose(earlier: Any, later: Any) -> tuple[Array, Array]:
        """Join two steps of the form c -> a c + b into one."""
        return earlier[0] * later[0], earlier[1] * later[0] + later[1]

    if context.cache:
        states = kept * context.cache.parent_states(block.layer) + (1 - kept) * candidate
    else:
        continues = jnp.diff(context.rows.segments, prepend=-1) == 0
        steps = jnp.where(continues[:, :, None], kept, 0), (1 - kept) * candidate
        states = lax.associative_scan(compose, steps, axis=1)[1]
    return BlockOutput(jax.nn.relu(states).astype(x.dtype), x, past=states)


def feed_forward(context: Context, block: Block, weights: FeedForward, x: Array) -> BlockOutput:
    """The position-wise network. Like heads, its units are sliced by an int, or else masked."""
    spec, gates = context.spec, context.policy(block, weights, x, context.rows)
    used = spec.block_width(block, context.heads)
    computed = used if isinstance(used, int) else spec.ff_width
    y = ACTIVATIONS[spec.activation](affine(x, first_outputs(weights.up, computed), context.matmul))
    if weights.gate:
        y = y * affine(x, first_outputs(weights.gate, computed), context.matmul)
    if gates is not None:
        y = y * gates
    if not isinstance(used, int):
        y = jnp.where(jnp.arange(computed)[None, None] < jnp.reshape(used, (-1, 1, 1)), y, 0)
    y = affine(y, (weights.down.kernel[:computed], weights.down.bias), context.matmul)
    return BlockOutput(y, x, gates)


_BRANCHES: dict[type, Callable[..., BlockOutput]] = {
    Attention: attention,
    Recurrence: recurrence,
    FeedForward: feed_forward,
}


def run_stack(context: Context, name: str, stack: Stack, x: Array) -> tuple[Array, Trace]:
    """Run the "encoder" or the "decoder" on embedded tokens. Return its states and its trace."""
    spec, trace = context.spec, Trace()

    def drop(y: Array, site: str) -> Array:
        return dropout(y, context.dropout_rate, context.seeds, f"{name}/{site}")

    x = drop(x.astype(spec.dtype), "input")
    for block, weights in stack.blocks(name):
        y = x if spec.post_norm else normalise(spec, x, weights.norm)
        trace[block] = _BRANCHES[type(weights)](context, block, weights, y)
        x = x + drop(trace[block].output, block.name)
        x = normalise(spec, x, weights.norm) if spec.post_norm else x
    return (x if spec.post_norm else normalise(spec, x, stack.norm)), trace
