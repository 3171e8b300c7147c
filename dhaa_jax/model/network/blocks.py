"""The Transformer's blocks, as pure functions of their weights.

Training, teacher forcing and the search all call `run_stack`. The first two give it rows of packed
sentences, and the search gives it a `Cache` and one token for each hypothesis. Each kind of block
returns its output, and the fields that it adds to its `BlockTrace`.

Between blocks the tokens of all rows form one axis, [N, features]. On an accelerator they are
ordered by position first. The rows and the heads of a projection are then adjacent axes, which
attention's batched products read with no transposed copy.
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

from dhaa_jax.algorithm.attention import Heads, attend_all_heads, computed_heads
from dhaa_jax.algorithm.projections import (
    Project,
    affine,
    combine_heads,
    first_outputs,
    project_heads,
)
from dhaa_jax.model.network.cache import Cache, attend_to_cache
from dhaa_jax.model.network.folded import folded_attention
from dhaa_jax.model.network.fused import fused_attention
from dhaa_jax.model.network.randomness import dropout
from dhaa_jax.model.spec import Block, ModelSpec
from dhaa_jax.model.weights import Attention, FeedForward, Recurrence, Stack


@jax.custom_jvp
def _relu(x: Array) -> Array:
    """Its gradient reads the output, so a GPU's matrix product can apply it and drop the input."""
    return jnp.maximum(x, 0)


_relu.defjvps(lambda tangent, y, _: jnp.where(y == 0, 0, tangent))

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": _relu,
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
"""A function of a block, its weights, its input and the rows. It returns the block's gates, which
are each token's factor for each head or feed-forward unit, or None to leave the block as it is."""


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
        project: applies a kernel and its bias.
        fused: whether attention is cuDNN's, which wants the tokens by row and shows no weights.
    """

    spec: ModelSpec
    rows: PackedRows
    heads: Heads
    policy: TokenPolicy
    memory: tuple[Any, Any] = None, None
    cache: Cache | None = None
    seeds: Array | None = None
    dropout_rate: float = 0.0
    project: Project = affine
    fused: bool = False

    @property
    def by_position(self) -> bool:
        """Whether the tokens are ordered by position first, and not by row."""
        return jax.default_backend() != "cpu" and not (self.cache or self.fused)

    def flat(self, x: Array) -> Float[Array, "N ..."]:
        """Merge the first two axes, of rows and positions."""
        return (x.swapaxes(0, 1) if self.by_position else x).reshape(-1, *x.shape[2:])

    def in_rows(self, x: Array) -> Float[Array, "B T ..."]:
        """Undo `flat`."""
        rows = len(self.rows.tokens)
        if self.by_position:
            return x.reshape(-1, rows, *x.shape[1:]).swapaxes(0, 1)
        return x.reshape(rows, -1, *x.shape[1:])

    def by_token(self, x: Int[Array, "#B #T"]) -> Int[Array, "N"]:
        """Give each token its entry of `x`."""
        return self.flat(jnp.broadcast_to(x, self.rows.tokens.shape))

    def width(self, block: Block) -> Heads:
        """The heads or units that a block uses: an int, or a count for each token."""
        used = self.spec.block_width(block, self.heads)
        if isinstance(used, int):
            return used
        return self.by_token(jnp.reshape(used, (-1, 1)))


class BlockTrace(NamedTuple):
    """What a block saw and computed. The compiler drops whatever the caller does not read."""

    input: Float[Array, "B T D"]
    gates: Float[Array, "B T N"] | None
    attention: Float[Array, "B H T S"] | None = None
    past: Any = None  # the block's part of the next cache


Trace: TypeAlias = dict[Block, BlockTrace]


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


def _attend_to_rows(
    context: Context, block: Block, qkv: list[Array], bias: Array | None
) -> tuple[Array, dict[str, Any]]:
    """Attend within each sentence of the packed rows."""
    (query, key, value), segments = qkv, context.rows.segments
    mask = same_sentence(segments, segments if block.kind == "self" else context.memory[1])
    if (block.stack, block.kind) == ("decoder", "self"):
        mask &= jnp.tri(segments.shape[1], dtype=bool)[None, None]
    if context.fused:
        return fused_attention(query, key, value, mask), {}
    if key.shape[2] < (used := query.shape[2]):  # Folded heads share keys, so are more queries.
        queries = query.reshape(len(query), -1, 1, query.shape[3])
        attended, _ = attend_all_heads(queries, key, value, mask.repeat(used, 2))
        return attended.reshape(query.shape), {}
    bias = None if bias is None else bias[:, :used]
    attended, weights = attend_all_heads(query, key, value, mask, bias)
    return attended, {"attention": weights}


def _attend_in_search(
    cache: Cache, block: Block, qkv: list[Array], bias: Array | None
) -> tuple[Array, dict[str, Any]]:
    """Attend to the cached source, or to each hypothesis's past with this step written in."""
    if block.kind == "cross":
        attended, weights = attend_to_cache(qkv[0], cache.memory[block.layer], cache.in_source)
        return attended, {"attention": weights}
    past = cache.with_step(block.layer, *qkv[1:])
    attended, weights = attend_to_cache(qkv[0], past, cache.backpointers, bias)
    return attended, {"attention": weights, "past": past}


def attention(
    context: Context, block: Block, weights: Attention, x: Array, gates: Array | None
) -> tuple[Array, dict[str, Any]]:
    """Self-attention, or cross-attention to the encoder's output."""
    spec, cache, heads = context.spec, context.cache, context.width(block)
    bias = None if weights.relative is None else _position_bias(context, block, weights.relative)
    memory = x if block.kind == "self" else context.memory[0]

    def attend(*qkv: Array) -> tuple[Array, dict[str, Any]]:
        in_rows = [context.in_rows(y) for y in qkv]
        if cache:
            attended, found = _attend_in_search(cache, block, in_rows, bias)
        else:
            attended, found = _attend_to_rows(context, block, in_rows, bias)
        return context.flat(attended), found

    is_training = context.seeds is not None
    if is_training and spec.head_width >= spec.width and bias is None and gates is None:
        return folded_attention(weights, x, memory, heads, attend, spec.head_width), {}
    inputs = x, memory, memory
    if jax.default_backend() != "cpu" and not cache:
        # XLA would merge the three products, and then copy their parts out.
        inputs = lax.optimization_barrier(inputs)
    # The key bias adds the same to all of a query's scores, so it has no effect and no gradient.
    projections = weights.query, (weights.key.kernel, None), weights.value
    width = computed_heads(heads, len(weights.out.kernel) // spec.head_width) * spec.head_width
    qkv = [
        project_heads(y, [first_outputs(projection, width)], spec.head_width, context.project)[0]
        for y, projection in zip(inputs, projections, strict=True)
        if y is not None  # The search has cached the source's keys and values.
    ]
    attended, found = attend(*qkv)
    return combine_heads(attended, weights.out, heads, gates, context.project), found


def recurrence(
    context: Context, block: Block, weights: Recurrence, x: Array, gates: None
) -> tuple[Array, dict[str, Any]]:
    """The Simpler Simple Recurrent Unit of Kim et al. (2019), which uses no heads.

    g_t = sigmoid(forget(x_t));  c_t = g_t c_(t-1) + (1 - g_t) candidate(x_t);  y_t = relu(c_t)
    """
    candidate, forget = (
        context.in_rows(context.project(x, linear)).astype(jnp.float32)
        for linear in (weights.candidate, weights.forget)
    )
    share = jax.nn.sigmoid(forget)

    def compose(earlier: Any, later: Any) -> tuple[Array, Array]:
        """Join two steps of the form c -> a c + b into one."""
        return earlier[0] * later[0], earlier[1] * later[0] + later[1]

    if context.cache:
        states = share * context.cache.parent_states(block.layer) + (1 - share) * candidate
    else:
        continues = jnp.diff(context.rows.segments, prepend=-1) == 0
        steps = jnp.where(continues[:, :, None], share, 0), (1 - share) * candidate
        states = lax.associative_scan(compose, steps, axis=1)[1]
    return context.flat(jax.nn.relu(states)).astype(x.dtype), {"past": states}


def feed_forward(
    context: Context, block: Block, weights: FeedForward, x: Array, gates: Array | None
) -> tuple[Array, dict[str, Any]]:
    """The position-wise network. Like heads, its units are sliced by an int, or else masked."""
    spec, used = context.spec, context.width(block)
    computed = used if isinstance(used, int) else spec.ff_width
    y = ACTIVATIONS[spec.activation](context.project(x, first_outputs(weights.up, computed)))
    if weights.gate:
        y = y * context.project(x, first_outputs(weights.gate, computed))
    if gates is not None:
        y = y * gates
    if not isinstance(used, int):
        y = jnp.where(jnp.arange(computed)[None] < used[:, None], y, 0)
    return context.project(y, (weights.down.kernel[:computed], weights.down.bias)), {}


BRANCHES: dict[type, Callable[..., tuple[Array, dict[str, Any]]]] = {
    Attention: attention,
    Recurrence: recurrence,
    FeedForward: feed_forward,
}


def run_stack(
    context: Context, name: str, stack: Stack, table: Any, limit: int
) -> tuple[Float[Array, "N D"], Trace]:
    """Embed the tokens, whose positions are below `limit`, and run the "encoder" or "decoder"."""
    spec, rows, trace = context.spec, context.rows, Trace()
    seeds = None if context.seeds is None else context.by_token(context.seeds[:, None])
    places = context.by_token(jnp.arange(rows.tokens.shape[1])[None])

    def drop(y: Array, site: str) -> Array:
        return dropout(y, context.dropout_rate, seeds, places, f"{name}/{site}")

    tokens, positions = map(context.by_token, (rows.tokens, rows.positions))
    x = drop(embed(spec, table, tokens, positions, limit).astype(spec.dtype), "input")
    for block, weights in stack.blocks(name):
        y = x if spec.post_norm else normalise(spec, x, weights.norm)
        seen, gates = context.in_rows(y), None
        if not isinstance(weights, Recurrence):
            gates = context.policy(block, weights, seen, rows)
        flat_gates = None if gates is None else context.flat(gates)
        y, found = BRANCHES[type(weights)](context, block, weights, y, flat_gates)
        trace[block] = BlockTrace(seen, gates, **found)
        x = x + drop(y, block.name)
        x = normalise(spec, x, weights.norm) if spec.post_norm else x
    return (x if spec.post_norm else normalise(spec, x, stack.norm)), trace
